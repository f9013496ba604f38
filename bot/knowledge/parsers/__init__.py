"""Converts a file's bytes to Markdown. Parsing blocks, so async code calls it in a thread."""

from dataclasses import replace
from email.message import Message
from pathlib import PurePosixPath

from bot.knowledge.chunking import find_title
from bot.knowledge.parsers.common import ParsedFile, ParseError, decode_text

__all__ = ["MAX_FILE_BYTES", "MAX_TEXT_BYTES", "ParseError", "ParsedFile", "detect_format", "parse_file"]

MAX_FILE_BYTES = 100_000_000
MAX_TEXT_BYTES = 20_000_000  # Applies to a text file, and to the text extracted from any other.

OFFICE_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument"
FORMATS_BY_EXTENSION = {
    **{f".{name}": name for name in ("md", "mdx", "txt", "html", "pdf", "docx", "pptx", "xlsx", "csv")},
    ".markdown": "md",
    ".htm": "html",
}
FORMATS_BY_MEDIA_TYPE = {
    "text/markdown": "md",
    "text/plain": "txt",
    "text/html": "html",
    "application/xhtml+xml": "html",
    "text/csv": "csv",
    "application/pdf": "pdf",
    f"{OFFICE_MEDIA_TYPE}.wordprocessingml.document": "docx",
    f"{OFFICE_MEDIA_TYPE}.presentationml.presentation": "pptx",
    f"{OFFICE_MEDIA_TYPE}.spreadsheetml.sheet": "xlsx",
}


def detect_format(file_name: str, media_type: str = "") -> str | None:
    """A specific `media_type` takes precedence over the extension. Servers send text/plain for Markdown and CSV."""
    declared_format = FORMATS_BY_MEDIA_TYPE.get(media_type.partition(";")[0].strip().lower())
    extension_format = FORMATS_BY_EXTENSION.get(PurePosixPath(file_name).suffix.lower())
    return extension_format or declared_format if declared_format in (None, "txt") else declared_format


def parse_file(
    data: bytes, file_name: str = "", media_type: str = "", base_url: str = "", needed_length: int = MAX_TEXT_BYTES
) -> ParsedFile:
    """Raise ParseError if the file is unsupported, too large, corrupt or without text.

    `media_type` may have a charset parameter. `base_url` resolves the relative links of an HTML page. A PDF is
    read only until its text exceeds `needed_length`.
    """
    file_format = detect_format(file_name, media_type)
    if file_format is None:
        raise ParseError(f"has an unsupported file type. Save it as one of: {', '.join(FORMATS_BY_EXTENSION)}.")
    max_bytes = MAX_FILE_BYTES if file_format in ("pdf", "docx", "pptx", "xlsx") else MAX_TEXT_BYTES
    if len(data) > max_bytes:
        raise ParseError(f"is over the limit of {max_bytes // 1_000_000} MB. Split it into smaller files.")
    headers = Message()
    headers["Content-Type"] = media_type
    try:
        parsed = _parse_format(data, file_format, headers.get_content_charset(), base_url, needed_length)
    except ParseError:
        raise
    except Exception as error:  # The libraries raise many types for a corrupt file, and may quote its content.
        raise ParseError(f"cannot be read ({type(error).__name__}). Save it again, or remove it.") from error
    if len(parsed.text) > MAX_TEXT_BYTES:
        raise ParseError(f"has text over the limit of {MAX_TEXT_BYTES:,} characters. Split it into smaller files.")
    if not parsed.text.strip():
        raise ParseError(parsed.warnings[0] if parsed.warnings else "has no text. Add some, or remove it.")
    return replace(parsed, title=parsed.title or find_title(parsed.text) or PurePosixPath(file_name).stem)


def _parse_format(data: bytes, file_format: str, charset: str | None, base_url: str, needed_length: int) -> ParsedFile:
    # Each parser is imported on first use, which keeps startup fast.
    match file_format:
        case "html":
            from bot.knowledge.parsers.html import parse_html

            return parse_html(decode_text(data, charset, is_html=True), base_url)
        case "pdf":
            from bot.knowledge.parsers.pdf import parse_pdf

            return parse_pdf(data, needed_length)
        case "docx" | "pptx" | "xlsx":
            from bot.knowledge.parsers.office import parse_office_file

            return parse_office_file(data)
        case "csv":
            from bot.knowledge.parsers.office import parse_csv

            return parse_csv(decode_text(data, charset))
        case _:
            from bot.knowledge.parsers.markdown import parse_markdown

            return parse_markdown(decode_text(data, charset), is_mdx=file_format == "mdx")

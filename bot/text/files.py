"""Reads text files in the encodings that editors and spreadsheets save."""

import re
from codecs import BOM_UTF16_LE
from pathlib import Path

from bot.errors import SetupError

MAX_TEXT_MEGABYTES = 20
TEXT_MEDIA_TYPES = ("text/", "application/json", "application/xml", "application/yaml", "application/x-yaml")
# Four different non-ASCII bytes in a row: normal in GBK, Shift JIS or windows-1251, and not in windows-1252.
NON_WESTERN_BYTES = re.compile(rb"([\x80-\xff])(?!\1)([\x80-\xff])(?!\2)[\x80-\xff]{2}")


def read_text(path: Path, max_megabytes: int = MAX_TEXT_MEGABYTES) -> str:
    try:
        if path.stat().st_size > max_megabytes * 1_000_000:
            raise SetupError(f"{path} is over the limit of {max_megabytes} MB. Split it into smaller files.")
        text = decode_bytes(path.read_bytes())
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Check its name and permissions.") from error
    if text is None:
        raise SetupError(f"{path} is not plain text in a known encoding. Save it as UTF-8 text.")
    return text


def decode_bytes(data: bytes, charset: str | None = None, is_html: bool = False) -> str | None:
    """Decode by byte order mark, `charset` or the HTML declaration; otherwise as UTF-8, then windows-1252.

    Newlines and no-break spaces are normalized. Returns None if `data` is not text in one of these encodings.
    """
    from bs4.dammit import EncodingDetector, UnicodeDammit

    if data == BOM_UTF16_LE:  # An empty file from Notepad, too short for the library to detect.
        return ""
    declared = charset or EncodingDetector.find_declared_encoding(data, is_html)
    # A fixed order, because statistical detection misreads short files.
    result = UnicodeDammit(data, user_encodings=[*filter(None, [declared]), "utf-8", "windows-1252"])
    text, encoding = result.unicode_markup, result.original_encoding or ""
    is_assumed = encoding != declared and not encoding.startswith("utf")
    if text is None or "\0" in text or (is_assumed and NON_WESTERN_BYTES.search(data)):
        return None
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def read_examples(path: Path) -> list[str]:
    """Return the file's non-blank lines, with whitespace collapsed."""
    return [" ".join(words) for line in read_text(path).split("\n") if (words := line.split())]


def resolve_path(directory: Path, configured_path: str) -> Path:
    """Resolve a path from desk.yml, which may use backslashes or start with ~."""
    return directory / Path(configured_path.replace("\\", "/")).expanduser()

"""Extracts the text of a PDF, with one section for each page."""

import re
from io import BytesIO

from pypdf import PdfReader
from pypdf.errors import FileNotDecryptedError

from bot.knowledge.parsers.common import ParsedFile, ParseError

MAX_PAGE_COUNT = 5_000
MARKDOWN_STRUCTURE = re.compile(r"^(?= {0,3}(?:#{1,6}\s|```|~~~|[=-]+ *$))", re.MULTILINE)


def parse_pdf(data: bytes, needed_length: int) -> ParsedFile:
    try:
        pages = PdfReader(BytesIO(data)).pages
        page_count = len(pages)
    except FileNotDecryptedError:
        raise ParseError("is password-protected. Save a copy without the password.") from None
    if page_count > MAX_PAGE_COUNT:
        raise ParseError(f"is over the limit of {MAX_PAGE_COUNT:,} pages. Split it into smaller files.")
    text = ""
    scanned_pages = []
    for number, page in enumerate(pages, 1):
        if page_text := page.extract_text().strip():
            text += f"## page {number}\n\n" + MARKDOWN_STRUCTURE.sub(r"\\", page_text) + "\n\n"
        elif page.images:
            scanned_pages.append(number)
        if len(text) > needed_length:
            break
    if not scanned_pages:
        return ParsedFile(text)
    warning = (
        f"has {len(scanned_pages)} scanned page(s) with no text, the first being page {scanned_pages[0]}. "
        "Run it through text recognition (OCR)."
    )
    return ParsedFile(text, warnings=(warning,))

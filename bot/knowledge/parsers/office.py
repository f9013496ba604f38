"""Word, PowerPoint, Excel and CSV files."""

import csv
from io import BytesIO, StringIO
from posixpath import split
from zipfile import ZipFile

import anydoc
from defusedxml.ElementTree import iterparse

from bot.knowledge.parsers.common import ParsedFile, ParseError
from bot.knowledge.parsers.table_headers import promote_header_rows

MAX_UNCOMPRESSED_BYTES = 300_000_000
MAX_ARCHIVE_ENTRY_COUNT = 10_000
MAX_CSV_CELL_COUNT = 5_000_000
CSV_DELIMITERS = ",;\t|"
EMPTY_SLIDE = '<sld xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"><cSld><spTree/></cSld></sld>'
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # The container of encrypted files, and of .doc, .ppt and .xls.


def parse_office_file(data: bytes) -> ParsedFile:
    if data.startswith(OLE_SIGNATURE):
        raise ParseError("is password-protected or in a pre-2007 format. Save a current copy without a password.")
    with ZipFile(BytesIO(data)) as archive:
        entries = archive.infolist()
    if len(entries) > MAX_ARCHIVE_ENTRY_COUNT or sum(entry.file_size for entry in entries) > MAX_UNCOMPRESSED_BYTES:
        raise ParseError(
            f"is over the limit of {MAX_UNCOMPRESSED_BYTES // 1_000_000} MB or {MAX_ARCHIVE_ENTRY_COUNT:,} entries "
            "when decompressed. Split it into smaller files."
        )
    return _convert_to_markdown(_remove_hidden_slides(data), None)


def parse_csv(text: str) -> ParsedFile:
    # The converter pads every row to the widest one, with no limit, and selects the delimiter itself.
    for delimiter in CSV_DELIMITERS:
        widths = [len(row) for row in csv.reader(StringIO(text), delimiter=delimiter)]
        if len(widths) * max(widths, default=0) > MAX_CSV_CELL_COUNT:
            raise ParseError(f"is over the limit of {MAX_CSV_CELL_COUNT:,} cells. Split it into smaller files.")
    return _convert_to_markdown(text.encode(), "csv")


def _remove_hidden_slides(data: bytes) -> bytes:
    """Replace each hidden slide by an empty one, and drop its relationships, which lead to its speaker notes."""
    with ZipFile(BytesIO(data)) as archive:
        names = dict.fromkeys(archive.namelist())
        hidden_names = {name for name in names if name.startswith("ppt/") and _is_hidden_slide(archive, name)}
        if not hidden_names:
            return data
        relationship_names = {"{}/_rels/{}.rels".format(*split(name)) for name in hidden_names}
        with ZipFile(output := BytesIO(), "w") as copy:
            for name in names.keys() - relationship_names:
                copy.writestr(name, EMPTY_SLIDE if name in hidden_names else archive.read(name))
    return output.getvalue()


def _is_hidden_slide(archive: ZipFile, name: str) -> bool:
    if not name.endswith(".xml"):
        return False
    with archive.open(name) as file:
        _, root = next(iterparse(file, events=["start"]))
    return root.tag.endswith("}sld") and root.get("show") in ("0", "false")


def _convert_to_markdown(data: bytes, file_format: anydoc.Format | None) -> ParsedFile:
    try:
        # ocr="hosted" would upload the file to a third party.
        return ParsedFile(promote_header_rows(anydoc.to_markdown_bytes(data, file_format, ocr="reject")))
    except anydoc.ResourceLimitError:
        raise ParseError("is over the converter's limit on size or nesting. Split it into smaller files.") from None

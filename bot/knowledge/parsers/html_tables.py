"""Rewrites HTML tables as rectangular grids with one header row, which is all that Markdown can express."""

from bs4 import Tag
from markdownify import markdownify

from bot.knowledge.parsers.common import ParseError

MAX_CELL_COUNT = 500_000  # For one page, after merged cells are expanded.
MAX_TABLE_TEXT_LENGTH = 20_000_000
MAX_COLUMN_SPAN = 1_000  # The limit in the HTML standard.


def normalize_tables(content: Tag) -> None:
    cell_count = text_length = 0
    for table in content("table"):
        rows = [row for row in table("tr") if row.find_parent("table") is table]
        if table.find(["table", "h1", "h2", "h3"]) and not table.find("th"):  # A table that is used for page layout.
            for element in [table, *rows, *(cell for row in rows for cell in row("td", recursive=False))]:
                element.name = "div"
            continue
        grid: list[dict[int, str]] = [{} for _ in rows]
        for row_index, row in enumerate(rows):
            column = 0
            for cell in row(["td", "th"], recursive=False):
                while column in grid[row_index]:
                    column += 1
                columns = range(column, column + min(_read_span(cell, "colspan") or 1, MAX_COLUMN_SPAN))
                spanned_rows = grid[row_index : row_index + (_read_span(cell, "rowspan") or len(rows))]
                text = _format_cell(cell)
                cell_count += len(columns) * len(spanned_rows)
                text_length += len(columns) * len(spanned_rows) * len(text)
                if cell_count > MAX_CELL_COUNT or text_length > MAX_TABLE_TEXT_LENGTH:
                    raise ParseError(f"has tables over the limit of {MAX_CELL_COUNT:,} cells or 20 MB. Split it.")
                for spanned_row in spanned_rows:
                    spanned_row.update(dict.fromkeys(columns, text))
        header_count = next((n for n, row in enumerate(rows) if row.td and not row.find_parent("thead")), 1)
        _replace_rows(table, grid, max(header_count, 1))


def _read_span(cell: Tag, attribute: str) -> int:
    """A rowspan of 0 extends to the last row."""
    value = str(cell.get(attribute, "")).strip()
    return int(value[:6]) if value.isdecimal() else 1


def _format_cell(cell: Tag) -> str:
    if cell.table or not cell.find(True):
        text = cell.get_text(" ")
    else:
        text = markdownify(cell.decode_contents(), escape_underscores=False, escape_asterisks=False, strip=["img"])
    return " ".join(text.split()).replace("|", "\\|")


def _replace_rows(table: Tag, grid: list[dict[int, str]], header_count: int) -> None:
    columns = range(max((max(row, default=-1) for row in grid), default=-1) + 1)
    header = [" ".join(dict.fromkeys(row.get(column, "") for row in grid[:header_count])) for column in columns]
    body = [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in grid[header_count:]]
    caption = table.caption.get_text(" ", strip=True) if table.caption else ""
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(columns), *body)] if columns else []
    table.clear()
    table.name = "div"
    for text in (caption, "\n".join(lines)):
        paragraph = Tag(name="p")
        paragraph.append(text)
        table.append(paragraph)

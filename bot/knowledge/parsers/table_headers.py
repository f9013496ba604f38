"""Finds a sheet's header row below its title rows, so that each passage of the table repeats the column names."""

import re

MAX_TITLE_ROW_COUNT = 20
TABLE_PATTERN = re.compile(r"^(\|.*\|)\n(\|[ :|-]+\|)\n((?:\|.*\|(?:\n|\Z))+)", re.MULTILINE)
CELL_SEPARATOR_PATTERN = re.compile(r"(?<!\\)\|")


def promote_header_rows(markdown: str) -> str:
    """If a table's header has at most one name, use its first full row. The rows above that become paragraphs."""
    return TABLE_PATTERN.sub(_promote_header_row, markdown)


def _promote_header_row(table: re.Match[str]) -> str:
    header, delimiter_row, body = table.groups()
    rows = [header, *body.rstrip("\n").split("\n")]
    cell_lists = [_list_filled_cells(row) for row in rows[:MAX_TITLE_ROW_COUNT]]
    cell_counts = list(map(len, cell_lists))
    header_index = cell_counts.index(max(cell_counts))
    # A header may leave its first cell empty, above a column of row labels.
    if (
        header_index
        and cell_counts[header_index - 1] == max(cell_counts) - 1
        and rows[header_index - 1].startswith("|  |")
    ):
        header_index -= 1
    if cell_counts[0] > 1 or not header_index:
        return table[0]
    titles = "".join(" ".join(cells) + "\n\n" for cells in cell_lists[:header_index] if cells)
    return titles + "\n".join([rows[header_index], delimiter_row, *rows[header_index + 1 :], ""])


def _list_filled_cells(row: str) -> list[str]:
    return [text for cell in CELL_SEPARATOR_PATTERN.split(row) if (text := cell.strip())]

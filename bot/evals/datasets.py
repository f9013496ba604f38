"""Labelled messages for `switchboard eval`, from a CSV file as a spreadsheet saves it."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path

from bot.errors import SetupError
from bot.text.files import read_text

# The first name in each list takes precedence over the others.
TEXT_COLUMN_NAMES = ("text", "message", "message text", "request", "question", "query", "utterance", "example", "input")
TEAM_COLUMN_NAMES = (
    "team",
    "expected team",
    "correct team",
    "expected",
    "label",
    "agent",
    "route",
    "category",
    "department",
)
DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 50


def read_labelled_cases(path: Path, display_names: Mapping[str, str]) -> list[tuple[str, str | None]]:
    """Each message with its agent's key, or None where the team is empty."""
    agent_keys = {_normalize_name(name): key for key, name in display_names.items()}
    agent_keys |= {_normalize_name(key): key for key in display_names}
    cases: list[tuple[str, str | None]] = []
    for line_number, text, team in read_columns(path, TEXT_COLUMN_NAMES, TEAM_COLUMN_NAMES):
        if team and _normalize_name(team) not in agent_keys:
            raise SetupError(
                f"{path}, line {line_number}: {team!r} is not a team. Choose one of {', '.join(display_names)}, "
                "or leave it empty for a message that fits none."
            )
        cases.append((text, agent_keys[_normalize_name(team)] if team else None))
    return cases


def has_columns(path: Path, first_names: Sequence[str], second_names: Sequence[str]) -> bool:
    try:
        _parse_table(path, first_names, second_names)
    except SetupError:
        return False
    return True


def read_columns(path: Path, first_names: Sequence[str], second_names: Sequence[str]) -> list[tuple[int, str, str]]:
    """Each row's line number and its cells in two columns, each found by any of its names. The first is required."""
    header, rows = _parse_table(path, first_names, second_names)
    first_index = _find_column_index(header, first_names, path)
    second_index = _find_column_index(header, second_names, path)
    values = []
    for line_number, cells in rows:
        location = f"{path}, line {line_number}"
        if any(cells[len(header) :]):
            raise SetupError(f"{location} has more cells than the header. Put its text in double quotes.")
        cells += [""] * (len(header) - len(cells))
        first, second = cells[first_index], cells[second_index]
        # Skip blank rows, and the code fences and repeated headers of pasted text.
        if not (first or second) or "".join(cells) == "```" or list(map(_normalize_name, cells)) == header:
            continue
        if not first:
            message = f"{location} has a {second_names[0]} but no {first_names[0]}. Fill it in, or delete the row."
            raise SetupError(message)
        values.append((line_number, first, second))
    if not values:
        raise SetupError(f"{path} has no messages under its header. Add one per row.")
    return values


def _parse_table(
    path: Path, first_names: Sequence[str], second_names: Sequence[str]
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header and the rows below it. The delimiter is the first one that yields a valid header."""
    content = read_text(path)
    for delimiter in DELIMITERS:
        rows = _iterate_rows(content, delimiter, path)
        with suppress(SetupError):  # With the wrong delimiter, quoted cells fail to parse.
            for _, cells in islice(rows, MAX_TITLE_ROWS):
                header = list(map(_normalize_name, cells))
                if set(header) & set(first_names) and set(header) & set(second_names):
                    return header, rows
    raise SetupError(
        f"{path} has no header row that names its columns. Start it with: {first_names[0]},{second_names[0]}"
    )


def _iterate_rows(content: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    # Without `strict`, an unclosed quote would consume the rest of the file.
    reader = csv.reader(StringIO(content), delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise SetupError(f"{path}, line {line_number} is not valid CSV: {error}. Check its double quotes.") from error


def _find_column_index(header: Sequence[str], names: Sequence[str], path: Path) -> int:
    accepted_names = names[:1] if names[0] in header else names
    matches = [column for column, name in enumerate(header) if name in accepted_names]
    if len(matches) > 1:
        column_names = " and ".join(repr(header[column]) for column in matches)
        raise SetupError(
            f"{path}: columns {column_names} could each hold the {names[0]}. Name just one of them {names[0]!r}."
        )
    return matches[0]


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()

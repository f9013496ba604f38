"""`switchboard report`."""

import csv
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from math import inf
from pathlib import Path
from typing import Literal

from bot.analytics import report_text
from bot.analytics.knowledge_gaps import Question, load_questions
from bot.analytics.periods import get_time_zone, parse_period
from bot.analytics.report import Grouping, Report, ReportRow, load_report
from bot.analytics.trace_text import escape_control_characters
from bot.cli.commands.show import load_display_desk
from bot.desk.desk import Desk
from bot.settings import load_settings
from bot.store import open_store
from bot.text.truncation import truncate_text

OutputFormat = Literal["table", "csv", "json"]
FORMULA_PATTERN = re.compile(r'(?:^|[;,])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')  # Full-width signs count too.
GAP_COLUMNS = ["people", "questions", "team", "run_id", "question"]
MAX_TABLE_QUESTION_LENGTH = 80


async def print_report(
    desk_path: Path, since: str, until: str, grouping: Grouping, output_format: OutputFormat, list_gaps: bool
) -> None:
    desk = load_display_desk(desk_path)
    async with open_store(load_settings(desk_path), upgrade_format=False) as store:
        day_indexes = parse_period(since, until, store.clock(), get_time_zone(desk.config))
        report = await load_report(store, desk.config, day_indexes, grouping)
        questions = await load_questions(store, desk, day_indexes) if list_gaps else []
    if list_gaps:
        _print_gaps(questions, report, desk, output_format)
    elif output_format == "table":
        _print_report_table(report, desk)
    else:
        records = [{grouping: name or None} | asdict(row) for name, row in report.rows.items()]
        _print_records([grouping, *(field.name for field in fields(ReportRow))], records, output_format)


def _print_report_table(report: Report, desk: Desk) -> None:
    named_rows = [(report_text.format_row_name(report, name, desk), row) for name, row in report.rows.items()]
    named_rows.append((desk.format_phrase("report_total"), report.total))
    print(report_text.format_title(report, desk))
    if findings := report_text.format_findings(report, desk):
        print("", *map(_format_terminal_text, findings), sep="\n")
    # One table of every column would be 140 characters wide.
    outcomes = [{"": name} | report_text.format_outcomes(row, desk) for name, row in named_rows]
    times = [
        {"": name} | report_text.format_times(row, desk) | report_text.format_usage(row, desk)
        for name, row in named_rows
    ]
    for records in (outcomes, times):
        print()
        _print_table(records, text_columns=[""])
    print("", *map(_format_terminal_text, report_text.format_notes(report, desk)), sep="\n")


def _print_gaps(questions: list[Question], report: Report, desk: Desk, output_format: OutputFormat) -> None:
    from bot.analytics.gap_grouping import group_questions  # numpy is slow to import.

    records = []
    for question, person_count, question_count in group_questions(questions):
        text = truncate_text(question.text, MAX_TABLE_QUESTION_LENGTH) if output_format == "table" else question.text
        values = [person_count, question_count, question.team, question.run_id, text]
        records.append(dict(zip(GAP_COLUMNS, values, strict=True)))
    if output_format != "table":
        _print_records(GAP_COLUMNS, records, output_format)
        return
    print(desk.format_phrase("digest_uncovered", count=f"{report.total.knowledge_gaps:,}"))
    if records:
        _print_table(records, text_columns=["team", "run_id", "question"])
    if (omitted_count := report.total.knowledge_gaps - len(questions)) > 0:
        print(desk.format_phrase("digest_gaps_omitted", count=f"{omitted_count:,}"))


def _print_table(records: Sequence[Mapping[str, object]], text_columns: list[str]) -> None:
    """Each header is wrapped at its last space, which keeps the columns narrow."""
    columns = []
    for label in records[0]:
        cells = [_format_terminal_text(str(record[label])) for record in records]
        cells = [*label.rpartition(" ")[::2], *cells]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if label in text_columns else cell.rjust(width) for cell in cells])
    for line_cells in zip(*columns, strict=True):
        print("  ".join(line_cells).rstrip())


def _format_terminal_text(text: str) -> str:
    """Drop the no-break space between a number and its unit, which would otherwise be printed as an escape."""
    return escape_control_characters(text.replace("\u00a0", ""))


def _print_records(columns: list[str], records: Sequence[Mapping[str, object]], output_format: OutputFormat) -> None:
    if output_format == "json":  # JSON has no infinity.
        records = [{key: "inf" if value == inf else value for key, value in record.items()} for record in records]
        print(json.dumps(records, indent=2))
    else:
        writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([columns, *([escape_csv_cell(record[column]) for column in columns] for record in records)])


def escape_csv_cell(value: object) -> object:
    """Put an apostrophe before a formula, also after a character that a spreadsheet may take for the delimiter."""
    return FORMULA_PATTERN.sub(r"\g<0>'", escape_control_characters(value)) if isinstance(value, str) else value

"""Renders a report, for `/switchboard report` and the weekly digest."""

from bot.analytics import report_text
from bot.analytics.report import Report, ReportRow
from bot.desk.desk import Desk
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.text.truncation import truncate_text

MAX_DISPLAYED_ROWS = 12  # Each takes two of a message's 50 blocks, and the digest needs the rest.


def render_report(report: Report, desk: Desk, include_misroutes: bool = True) -> list[Block]:
    """A long report shows its busiest teams or queues, or its latest days."""
    names = list(report.rows)
    displayed_names = names[-MAX_DISPLAYED_ROWS:] if report.grouping == "day" else names[:MAX_DISPLAYED_ROWS]
    findings = report_text.format_findings(report, desk, include_misroutes)
    blocks = [b.build_section(b.build_plain_text("\n".join(findings)))] if findings else []
    blocks += _render_row(desk.format_phrase("report_total"), report.total, desk)
    for name in displayed_names:
        blocks += _render_row(report_text.format_row_name(report, name, desk), report.rows[name], desk)
    notes = report_text.format_notes(report, desk)
    if hidden_count := len(names) - len(displayed_names):
        notes.append(desk.format_phrase("report_more", count=hidden_count))
    return [*blocks, {"type": "divider"}, b.build_context(b.build_plain_text("\n".join(notes)))]


def _render_row(name: str, row: ReportRow, desk: Desk) -> list[Block]:
    """A figure that is zero or unknown is left out, apart from the request count."""
    empty_values = ("0", desk.format_phrase("figure_none"))
    request_count, *outcomes = report_text.format_outcomes(row, desk).items()
    headline, *details = (
        " · ".join(": ".join(cell) for cell in cells if cell is request_count or cell[1] not in empty_values)
        for cells in (
            [request_count, *report_text.format_usage(row, desk).items()],
            outcomes,
            report_text.format_times(row, desk).items(),
        )
    )
    markup = f"*{b.escape_mrkdwn(truncate_text(name, 60))}*  {b.escape_mrkdwn(headline)}"
    section, text = b.build_section(b.build_mrkdwn_text(markup)), "\n".join(filter(None, details))
    return [section, b.build_context(b.build_plain_text(text))] if text else [section]

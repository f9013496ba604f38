"""Formats a report's values as plain text, for the terminal and for Slack."""

from collections.abc import Iterator

from bot.analytics.counters import group_by_labels, rank_counters
from bot.analytics.increments import CounterKey
from bot.analytics.latency import format_bound
from bot.analytics.periods import get_date, get_time_zone
from bot.analytics.report import Report, ReportRow
from bot.desk.desk import Desk
from bot.runs.phrase_keys import CAUSE_PHRASE_KEYS

MAX_DISPLAYED_ITEMS = 5


def format_title(report: Report, desk: Desk) -> str:
    first_day, last_day = get_date(report.day_indexes[0]), get_date(report.day_indexes[-1])
    return desk.format_phrase("report_title", first=first_day, last=last_day, time_zone=get_time_zone(desk.config))


def format_row_name(report: Report, name: str, desk: Desk) -> str:
    if report.grouping == "team":
        return desk.get_display_name(name) if name else desk.format_phrase("report_unattributed")
    return desk.get_queue_display_name(name) if report.grouping == "queue" else name


def format_outcomes(row: ReportRow, desk: Desk) -> dict[str, str]:
    counts = {
        "label_requests": row.requests,
        "label_confirmed": row.confirmed_solved,
        "label_no_clicks": row.no_clicks,
        "label_escalated": row.escalations,
        "label_went_quiet": row.went_quiet,
        "label_tool_errors": row.tool_errors,
        "label_knowledge_gaps": row.knowledge_gaps,
    }
    return {desk.format_phrase(phrase_key): f"{count:,}" for phrase_key, count in counts.items()}


def format_times(row: ReportRow, desk: Desk) -> dict[str, str]:
    percentiles = {
        "label_first_answer": (row.first_answer_median_seconds, row.first_answer_p90_seconds),
        "label_person": (row.person_median_seconds, row.person_p90_seconds),
        "label_resolution": (row.resolution_median_seconds, row.resolution_p90_seconds),
    }
    cells = {
        desk.format_phrase(phrase_key): (
            f"{format_bound(median)} / {format_bound(p90)}" if median and p90 else desk.format_phrase("figure_none")
        )
        for phrase_key, (median, p90) in percentiles.items()
    }
    return cells | {desk.format_phrase("label_sla_breaches"): f"{row.sla_breaches:,}"}


def format_usage(row: ReportRow, desk: Desk) -> dict[str, str]:
    cost = desk.format_phrase("figure_none") if row.cost is None else format_cost(row.cost)
    return {
        desk.format_phrase("label_tokens"): format_token_count(row.input_tokens + row.output_tokens),
        desk.format_phrase("label_cost"): cost,
    }


def format_findings(report: Report, desk: Desk, include_misroutes: bool = True) -> list[str]:
    """Who is slow, and what the AI fails at."""
    cause_names = {str(cause): desk.format_phrase(phrase_key) for cause, phrase_key in CAUSE_PHRASE_KEYS.items()}

    def rank_labels(counter_name: str, *label_indexes: int) -> list[tuple[CounterKey, int]]:
        return rank_counters(group_by_labels(report.counters, counter_name, *label_indexes))

    items_by_phrase_key = {
        "report_waiting": [
            (format_row_name(report, name, desk), format_elapsed_time(seconds))
            for name, seconds in report.open_wait_seconds.items()
        ],
        "report_causes": [(cause_names[cause], f"{count:,}") for (cause,), count in rank_labels("escalation", 1)],
        "report_tools": [(name, f"{count:,}") for (name,), count in rank_labels("tool_error", 1)],
        "report_misroutes": [
            (" → ".join(map(desk.get_display_name, teams)), f"{count:,}")
            for teams, count in (rank_labels("misroute", 1, 2) if include_misroutes else [])
        ],
    }
    findings = list(_compare_rows(report, desk))
    for phrase_key, items in items_by_phrase_key.items():
        texts = [desk.format_phrase("report_item", name=name, value=value) for name, value in items]
        if texts:
            findings.append(desk.format_phrase(phrase_key, items=" · ".join(texts[:MAX_DISPLAYED_ITEMS])))
    return findings


def _compare_rows(report: Report, desk: Desk) -> Iterator[str]:
    rows = report.rows
    waits = {
        name: (row.person_median_seconds, row.person_p90_seconds)
        for name, row in rows.items()
        if row.person_median_seconds and row.person_p90_seconds
    }
    if len(set(waits.values())) > 1:
        name = max(waits, key=waits.__getitem__)
        times = " / ".join(map(format_bound, waits[name]))
        yield desk.format_phrase("report_slowest", name=format_row_name(report, name, desk), times=times)
    if len({row.escalations for row in rows.values()}) > 1:
        name = max(rows, key=lambda name: (rows[name].escalations, -rows[name].requests))
        counts = {"part": f"{rows[name].escalations:,}", "whole": f"{rows[name].requests:,}"}
        yield desk.format_phrase("report_most_escalated", name=format_row_name(report, name, desk), **counts)


def format_notes(report: Report, desk: Desk) -> list[str]:
    """How to read the figures."""
    unpriced_tokens = report.total.unpriced_tokens
    notes = [desk.format_phrase("report_unpriced", count=f"{unpriced_tokens:,}")] if unpriced_tokens else []
    return [*notes, desk.format_phrase("report_legend")]


def format_elapsed_time(seconds: float) -> str:
    minutes = int(max(seconds, 0) // 60)
    if minutes < 120:
        return f"{minutes}\u00a0min"
    return f"{minutes // 60}\u00a0h" if minutes < 48 * 60 else f"{minutes // (24 * 60)}\u00a0d"


def format_cost(cost: float) -> str:
    return f"{cost:.4f}" if 0 < cost < 0.1 else f"{cost:,.2f}"


def format_token_count(count: int) -> str:
    return f"{count / 1e6:,.1f}M" if count >= 1e6 else f"{count:,}"

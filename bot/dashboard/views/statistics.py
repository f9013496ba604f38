"""Renders a period's desk-wide statistics, for the summary and the daily digest."""

from bot.analytics.counters import (
    Counters,
    compute_routing_rates,
    get_latency_histogram,
    group_by_labels,
    rank_counters,
    sum_counter,
)
from bot.analytics.latency import compute_percentile, format_bound
from bot.analytics.report_text import format_token_count
from bot.desk.desk import Desk
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block

MAX_DISPLAYED_TEAMS = 12


def render_statistics(counters: Counters, desk: Desk) -> list[Block]:
    thread_count, turn_count = sum_counter(counters, "thread"), sum_counter(counters, "turn")
    deciders, refused_count = group_by_labels(counters, "transfer", 3), sum_counter(counters, "refused_transfer")
    rates = compute_routing_rates(counters) | {
        "label_declined": (group_by_labels(counters, "turn", 2)["declined",], turn_count),
        "label_refused": (refused_count, refused_count + deciders["model",] + deciders["wrong_team",]),
    }
    values = {
        "label_threads": desk.format_phrase("figure_volume", threads=f"{thread_count:,}", turns=f"{turn_count:,}"),
        **{phrase_key: _format_rate(count, total, desk) for phrase_key, (count, total) in rates.items()},
        "label_first_answer": _format_percentiles(counters, "first_answer", desk),
        "label_person": _format_percentiles(counters, "person", desk),
        "label_confirmed": f"{counters['ended', 'confirmed']:,}",
        "label_went_quiet": f"{counters['ended', 'went_quiet']:,}",
    }
    fields = [
        b.build_mrkdwn_text(f"*{b.format_mrkdwn_phrase(desk, phrase_key)}*\n{b.escape_mrkdwn(value)}")
        for phrase_key, value in values.items()
    ]
    teams = [
        f"{desk.get_display_name(team)[:60]} {count:,}"
        for (team,), count in rank_counters(group_by_labels(counters, "turn", 1))[:MAX_DISPLAYED_TEAMS]
    ]
    notes = [desk.format_phrase("figure_teams", teams=" · ".join(teams))] if teams else []
    notes.append(
        desk.format_phrase(
            "figure_rest",
            resolved=f"{counters['ended', 'resolved_by_staff']:,}",
            input_tokens=format_token_count(counters["tokens", "input"]),
            output_tokens=format_token_count(counters["tokens", "output"]),
        )
    )
    return [{"type": "section", "fields": fields}, b.build_context(b.build_plain_text("\n".join(notes)))]


def _format_rate(numerator: int, denominator: int, desk: Desk) -> str:
    """`numerator` is the larger if it counts events of threads that `denominator` does not. It is then shown alone."""
    if numerator > denominator:
        return f"{numerator:,}"
    if not denominator:
        return desk.format_phrase("figure_none")
    percent = f"{numerator / denominator:.0%}"
    return desk.format_phrase("figure_share", percent=percent, part=f"{numerator:,}", whole=f"{denominator:,}")


def _format_percentiles(counters: Counters, latency_name: str, desk: Desk) -> str:
    histogram = get_latency_histogram(counters, latency_name)
    median, p90 = compute_percentile(histogram, 50), compute_percentile(histogram, 90)
    if median is None or p90 is None:
        return desk.format_phrase("figure_none")
    return desk.format_phrase("figure_waits", median=format_bound(median), slow=format_bound(p90))

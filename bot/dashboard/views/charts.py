"""Renders the digests' charts as PNG images."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from math import inf, nan

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bot.analytics.counters import Counters, compute_routing_rates, sum_counter
from bot.analytics.latency import format_bound
from bot.analytics.report import Report
from bot.analytics.report_text import format_cost, format_row_name, format_token_count
from bot.dashboard.views.flow_chart import GRAY, GREEN, MAX_LABEL_LENGTH, ORANGE, RED, TEXT_COLOR, plot_flow
from bot.desk.desk import Desk
from bot.runs.timers import SECONDS_PER_DAY
from bot.text.truncation import truncate_text

BLUE, LIGHT_BLUE, TICK_LABEL_COLOR, GRID_COLOR = "#2563eb", "#bfd3fa", "#6b7280", "#e5e7eb"
RATE_COLORS = {"label_router": BLUE, "label_escalated": ORANGE, "label_misrouted": RED}
MAX_DISPLAYED_TEAMS = 6

Series = tuple[str, str, Sequence[float | None]]  # (legend label, color, a value for each team)


def render_daily_chart(trend: Mapping[date, Counters], desk: Desk) -> bytes:
    figure = _create_figure()
    panels = figure.subplot_mosaic(
        [["chart_flow", "chart_flow"], ["chart_volume", "chart_rates"]], height_ratios=(3, 2)
    )
    plot_flow(panels["chart_flow"], trend[max(trend)], desk)
    _plot_volume(panels["chart_volume"], trend, highlighted_day_count=1)
    _plot_rates(panels["chart_rates"], trend, desk)
    return _encode_figure(figure, panels, desk)


def render_weekly_chart(report: Report, trend: Mapping[date, Counters], desk: Desk) -> bytes:
    figure, format_phrase = _create_figure(), desk.format_phrase
    usage_key = "label_tokens" if report.total.cost is None else "label_cost"
    panels = figure.subplot_mosaic(
        [["chart_outcomes", "chart_person"], [usage_key, "chart_volume"]], height_ratios=(3, 2)
    )
    teams = list(report.rows)[:MAX_DISPLAYED_TEAMS]
    names = {team: truncate_text(format_row_name(report, team, desk), MAX_LABEL_LENGTH) for team in teams}
    rows = [report.rows[team] for team in teams if report.rows[team].requests]
    row_names = [names[team] for team in teams if report.rows[team].requests]
    outcomes: list[Series] = [
        (format_phrase("label_confirmed"), GREEN, [row.confirmed_solved / row.requests for row in rows]),
        (format_phrase("label_went_quiet"), GRAY, [row.went_quiet / row.requests for row in rows]),
        (format_phrase("label_escalated"), ORANGE, [row.escalations / row.requests for row in rows]),
        (format_phrase("label_no_clicks"), RED, [row.no_clicks / row.requests for row in rows]),
    ]
    _plot_team_bars(panels["chart_outcomes"], row_names, outcomes, "{:.0%}".format)
    latencies: list[Series] = [
        (format_phrase("chart_median"), BLUE, [row.person_median_seconds for row in rows]),
        (format_phrase("chart_p90"), LIGHT_BLUE, [row.person_p90_seconds for row in rows]),
    ]
    _plot_team_bars(panels["chart_person"], row_names, latencies, format_bound)
    rows = [report.rows[team] for team in teams]
    if report.total.cost is None:
        usage: Series = ("", BLUE, [row.input_tokens + row.output_tokens for row in rows])
        _plot_team_bars(panels[usage_key], [*names.values()], [usage], lambda count: format_token_count(int(count)))
    else:
        _plot_team_bars(panels[usage_key], [*names.values()], [("", BLUE, [row.cost for row in rows])], format_cost)
    _plot_volume(panels["chart_volume"], trend, highlighted_day_count=len(report.day_indexes))
    return _encode_figure(figure, panels, desk)


def _create_figure() -> Figure:
    """Slack scales an image to the message's width, so a narrower figure has larger text."""
    return Figure(figsize=(7.5, 8), dpi=160, layout=ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.1))


def _encode_figure(figure: Figure, panels: Mapping[str, Axes], desk: Desk) -> bytes:
    """Each key of `panels` is the phrase key of the panel's title."""
    for phrase_key, axes in panels.items():
        title = desk.format_phrase(phrase_key)
        axes.set_title(title, loc="left", color=TEXT_COLOR, fontsize=12, fontweight="bold", pad=12, parse_math=False)
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # matplotlib warns about each glyph that the font lacks.
        figure.savefig(image, format="png")
    return image.getvalue()


def _plot_team_bars(
    axes: Axes, team_names: list[str], series: list[Series], format_value: Callable[[float], str]
) -> None:
    bar_height = 0.8 / len(series)
    for series_index, (label, color, values) in enumerate(series):
        positions = [team_index + bar_height * (series_index + 0.5) - 0.4 for team_index in range(len(values))]
        widths = [SECONDS_PER_DAY if value == inf else value or 0 for value in values]
        bars = axes.barh(positions, widths, bar_height * 0.9, color=color, label=label)
        value_labels = [format_value(value) if value else "" for value in values]
        axes.bar_label(bars, value_labels, padding=4, color=TEXT_COLOR, fontsize=10)
    axes.set_yticks(range(len(team_names)), team_names, parse_math=False)
    axes.set_ylim(max(len(team_names), 1) - 0.5, -0.5)
    axes.set_xlim(0, axes.get_xlim()[1] * 1.3)  # Leaves space for the value labels.
    axes.set_xticks([])
    axes.tick_params(colors=TEXT_COLOR, length=0, labelsize=11)
    axes.spines[:].set_visible(False)
    if len(series) > 1:
        _add_legend(axes, column_count=2, offset=0)


def _plot_volume(axes: Axes, trend: Mapping[date, Counters], highlighted_day_count: int) -> None:
    colors = [LIGHT_BLUE] * (len(trend) - highlighted_day_count) + [BLUE] * highlighted_day_count
    axes.bar(range(len(trend)), [sum_counter(counters, "thread") for counters in trend.values()], color=colors)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    _style_date_axes(axes, list(trend))


def _plot_rates(axes: Axes, trend: Mapping[date, Counters], desk: Desk) -> None:
    daily_rates = [compute_routing_rates(counters) for counters in trend.values()]
    for phrase_key, color in RATE_COLORS.items():
        rates = (day[phrase_key] for day in daily_rates)
        values = [count / total if total and count <= total else nan for count, total in rates]
        axes.plot(values, color=color, marker="o", markersize=4, clip_on=False, label=desk.format_phrase(phrase_key))
    _add_legend(axes, column_count=2, offset=-0.1)
    axes.set_ylim(0, 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _style_date_axes(axes, list(trend))


def _add_legend(axes: Axes, column_count: int, offset: float) -> None:
    legend = axes.legend(
        loc="upper center", bbox_to_anchor=(0.5, offset), ncols=column_count, frameon=False, handlelength=1
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def _style_date_axes(axes: Axes, dates: list[date]) -> None:
    tick_indexes = range(len(dates) - 1, -1, -4)
    axes.set_xticks(tick_indexes, [f"{dates[index]:%m-%d}" for index in tick_indexes])
    axes.set_xlim(-0.7, len(dates) - 0.3)
    axes.tick_params(colors=TICK_LABEL_COLOR, length=0, labelsize=11)
    axes.spines[:].set_visible(False)
    axes.grid(axis="y", color=GRID_COLOR)
    axes.set_axisbelow(True)

"""Plots a day's flow in three columns: where each team's turns came from, the team, and how they ended."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from bot.analytics.counters import Counters, group_by_labels, rank_counters
from bot.desk.desk import Desk
from bot.text.truncation import truncate_text

TEXT_COLOR, GRAY, GREEN, ORANGE, RED = "#1f2937", "#94a3b8", "#16a34a", "#d97706", "#dc2626"
TEAM_COLORS = ("#2563eb", "#0d9488", "#9333ea", "#db2777", "#65a30d", "#0891b2", "#a16207")
OTHER_TEAMS = ""  # The node that pools the teams for which no color is left.
OUTCOME_COLORS = {"answered": GREEN, "declined": RED, "to_people": ORANGE}
OUTCOME_PHRASE_KEYS = {
    "answered": "chart_answered",
    "declined": "chart_declined",
    "to_people": "chart_to_people",
    "passed_on": "chart_passed_on",
}
SOURCE_PHRASE_KEYS = {"by router": "chart_by_router", "by model": "chart_by_model", "by nobody": "chart_by_nobody"}
NODE_GAP, NODE_WIDTH = 0.06, 0.035
MAX_LABEL_LENGTH = 18


def plot_flow(axes: Axes, counters: Counters, desk: Desk) -> None:
    volumes = group_by_labels(counters, "turn", 1) + group_by_labels(counters, "transfer", 2)
    team_colors = dict(zip((team for (team,), _ in rank_counters(volumes)), TEAM_COLORS, strict=False))
    inflows, outflows = _count_links(counters, set(team_colors), desk.config.start)
    team_labels = {team: truncate_text(desk.get_display_name(team), MAX_LABEL_LENGTH) for team in team_colors}
    team_labels[OTHER_TEAMS] = desk.format_phrase("chart_other_teams")
    source_labels = {source: desk.format_phrase(key) for source, key in SOURCE_PHRASE_KEYS.items()} | {
        f"from {team}": desk.format_phrase("chart_from", team=label) for team, label in team_labels.items()
    }
    outcome_labels = {outcome: desk.format_phrase(key) for outcome, key in OUTCOME_PHRASE_KEYS.items()}
    labels, colors = [source_labels, team_labels, outcome_labels], [{}, team_colors, OUTCOME_COLORS]
    sizes = [_sum_by_node(inflows, 0), _sum_by_node(inflows, 1) | _sum_by_node(outflows, 0), _sum_by_node(outflows, 1)]
    scale = max(sizes[1].total(), 1)
    offsets = [_compute_node_offsets(column_sizes, scale) for column_sizes in sizes]
    for x, links in enumerate([inflows, outflows]):
        _plot_links(axes, x, links, offsets[x], offsets[x + 1], scale, colors[x + 1])
    for x, column_offsets in enumerate(offsets):
        label_x, alignment = (x + NODE_WIDTH, "left") if x else (-NODE_WIDTH, "right")
        for node, top in column_offsets.items():
            height, label = sizes[x][node] / scale, f"{labels[x][node]}  {sizes[x][node]:,}"
            axes.bar(x, height, NODE_WIDTH, top, color=colors[x].get(node, GRAY))
            axes.text(
                label_x,
                top + height / 2,
                label,
                ha=alignment,
                va="center",
                color=TEXT_COLOR,
                fontsize=12,
                parse_math=False,
            )
    axes.set_xlim(-0.75, 2.6)
    axes.invert_yaxis()
    axes.set_axis_off()


def _count_links(counters: Counters, displayed_teams: set[str], start_agent: str) -> tuple[Counters, Counters]:
    """Return the counts by (source, team) and by (team, outcome)."""

    def get_displayed_team(team: str) -> str:
        return team if team in displayed_teams else OTHER_TEAMS

    inflows: Counters = Counter()
    outflows: Counters = Counter()
    for (source, target, decider), count in group_by_labels(counters, "transfer", 1, 2, 3).items():
        if source == start_agent and decider in ("router", "model"):
            inflows[f"by {decider}", get_displayed_team(target)] += count
        else:
            inflows[f"from {get_displayed_team(source)}", get_displayed_team(target)] += count
            outflows[get_displayed_team(source), "passed_on"] += count
    for (team, outcome), count in group_by_labels(counters, "turn", 1, 2).items():
        outflows[get_displayed_team(team), outcome] += count
    # The remaining turns are follow-ups, or the start agent's own.
    for team, count in (_sum_by_node(outflows, 0) - _sum_by_node(inflows, 1)).items():
        inflows["by nobody", team] = count
    return inflows, outflows


def _sum_by_node(links: Counters, node_index: int) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for nodes, count in links.items():
        sizes[nodes[node_index]] += count
    return sizes


def _compute_node_offsets(sizes: Counter[str], scale: int) -> dict[str, float]:
    """Return the top of each node, largest first, in a column that is centered on 0."""
    offsets, top = {}, -(sizes.total() / scale + NODE_GAP * (len(sizes) - 1)) / 2
    for node in sorted(sizes, key=lambda node: (-sizes[node], node)):
        offsets[node], top = top, top + sizes[node] / scale + NODE_GAP
    return offsets


def _plot_links(
    axes: Axes,
    x: int,
    links: Counters,
    source_offsets: Mapping[str, float],
    target_offsets: Mapping[str, float],
    scale: int,
    target_colors: Mapping[str, str],
) -> None:
    progress = np.linspace(0, 1, 60)
    easing = progress**2 * (3 - 2 * progress)
    source_tops, target_tops = dict(source_offsets), dict(target_offsets)
    for source, target in sorted(links, key=lambda nodes: (source_offsets[nodes[0]], target_offsets[nodes[1]])):
        height = links[source, target] / scale
        top = source_tops[source] + (target_tops[target] - source_tops[source]) * easing
        color = target_colors.get(target, GRAY)
        axes.fill_between(x + progress, top, top + height, color=color, alpha=0.25, linewidth=0)
        source_tops[source] += height
        target_tops[target] += height

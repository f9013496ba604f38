"""Format the results as a Markdown table, and the main metrics as a chart."""

from collections import defaultdict
from statistics import median

COLORS = {"Switchboard": "#4f46e5", "Peer": "#a1a1aa"}
CHARTED_METRICS = (
    "First answer, median, no examples (ms)",
    "CPU a turn (ms)",
    "Tokens after a late transfer",
    "Library alone, a turn (µs)",
)


class Report:
    def __init__(self):
        self.rounds = defaultdict(lambda: defaultdict(list))

    def add_sample(self, metric, system_name, value):
        self.rounds[metric][system_name].append(value)
        print(f"  {metric}, {system_name}: {_format_number(value)}", flush=True)

    def format_table(self):
        """One table for the metrics that the peer has too, and one for the others."""
        lines = ["| Measure | Switchboard | Peer | Peer ÷ Switchboard |", "|---|--:|--:|--:|"]
        own_lines = []
        for metric, values in self.rounds.items():
            own_runs, peer_runs = values.get("Switchboard"), values.get("Peer")
            if not peer_runs:
                own_lines.append(f"| {metric} | {_format_range(own_runs)} |")
                continue
            # A shared machine's speed drifts, so the ratio is computed within each round.
            ratio = _format_range([peer / own for own, peer in zip(own_runs, peer_runs, strict=True) if own])
            lines.append(f"| {metric} | {_format_range(own_runs)} | {_format_range(peer_runs)} | {ratio} |")
        if own_lines:
            lines += ["", "| Measure | Switchboard |", "|---|--:|", *own_lines]
        return "\n".join(lines)

    def render_chart(self, path):
        from matplotlib.figure import Figure

        metrics = [metric for metric in CHARTED_METRICS if metric in self.rounds]
        figure = Figure(figsize=(8, 0.95 * len(metrics) + 0.3), dpi=150, layout="constrained")
        for axes, metric in zip(figure.subplots(len(metrics), squeeze=False)[:, 0], metrics, strict=True):
            medians = [median(self.rounds[metric][system_name]) for system_name in COLORS]
            axes.barh(["Switchboard", "Bolt + Agents SDK"], medians, color=list(COLORS.values()), height=0.7)
            for row, system_name in enumerate(COLORS):
                values = self.rounds[metric][system_name]
                axes.plot([min(values), max(values)], [row, row], color="#18181b", linewidth=1)
                axes.annotate(
                    _format_number(medians[row]), (max(values), row), (6, 0), textcoords="offset points", va="center"
                )
            axes.set(xticks=[], xlim=(0, max(self.rounds[metric]["Peer"] + medians) * 1.1), ylim=(1.6, -0.6))
            axes.set_title(metric, loc="left", fontsize=10, fontweight="bold")
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        figure.supxlabel("Shorter is better. The line spans the rounds.", fontsize=8, color="#52525b")
        figure.savefig(path)


def _format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_range(values):
    if not values:
        return ""
    span = f" ({_format_number(min(values))}–{_format_number(max(values))})" if min(values) < max(values) else ""
    return _format_number(median(values)) + span

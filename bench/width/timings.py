"""Collects each feature's elapsed time at each scale."""

import time
from collections import defaultdict
from contextlib import contextmanager

SCALES = (1, 10)


class Timings:
    def __init__(self):
        self.scale = SCALES[0]
        self._milliseconds = defaultdict(dict)

    @contextmanager
    def measure(self, feature, usual_size, unit):
        """Time the block. A feature that is measured more than once keeps its shortest time."""
        started_at = time.perf_counter()
        yield
        milliseconds = (time.perf_counter() - started_at) * 1000
        row = self._milliseconds[feature, f"{usual_size:,} {unit}"]
        row[self.scale] = min(row.get(self.scale, milliseconds), milliseconds)
        print(f"  {feature}, {usual_size * self.scale:,} {unit}: {milliseconds:,.1f} ms", flush=True)

    def format_table(self):
        lines = ["| Feature | Usual size | Usual (ms) | Ten times (ms) |", "|---|---|--:|--:|"]
        for (feature, size), row in self._milliseconds.items():
            cells = [f"{value:,.0f}" if value >= 10 else f"{value:.1f}" for value in row.values()]
            lines.append(f"| {' | '.join([feature, size, *cells])} |")
        return "\n".join(lines)

"""Latency histograms. A bucket is identified by its upper bound in seconds."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate
from math import ceil, inf

from bot.runs.timers import SECONDS_PER_DAY

BOUNDS_MINUTES = (1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 120, 240, 480, 1440)
BOUNDS_SECONDS = (0.5, 1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 45, *(60 * minutes for minutes in BOUNDS_MINUTES))

Histogram = Mapping[float, int]  # Upper bound: count. Format 1 has the bound `inf` for anything over a day.


def get_bucket_bound(seconds: float) -> float:
    """Beyond one day, each day is a bucket."""
    if seconds > SECONDS_PER_DAY:
        return ceil(seconds / SECONDS_PER_DAY) * SECONDS_PER_DAY
    return BOUNDS_SECONDS[bisect_left(BOUNDS_SECONDS, seconds)]


def compute_percentile(histogram: Histogram, percent: int) -> float | None:
    """Return the bound of the bucket that holds the percentile, or None if the histogram is empty."""
    bounds, total = sorted(histogram), sum(histogram.values())
    cumulative_counts = zip(bounds, accumulate(histogram[bound] for bound in bounds), strict=True)
    return next((bound for bound, count in cumulative_counts if 100 * count >= percent * total), None)


def format_bound(seconds: float) -> str:
    if seconds == inf:
        return ">24\u00a0h"
    if seconds > SECONDS_PER_DAY:
        return f"≤{seconds / SECONDS_PER_DAY:g}\u00a0d"
    unit_seconds, unit = (3600, "h") if seconds >= 3600 else (60, "min") if seconds >= 120 else (1, "s")
    return f"≤{seconds / unit_seconds:g}\u00a0{unit}"

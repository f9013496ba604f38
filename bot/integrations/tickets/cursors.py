"""Cursors for trackers that list changes by time. A cursor is the newest server timestamp seen, in epoch seconds."""

import time
from collections.abc import Iterable
from datetime import datetime

OVERLAP_SECONDS = 600  # Covers a lagging search index, and the difference between the worker's clock and the tracker's.


def get_window_start(cursor: str) -> float:
    return float(cursor or time.time()) - OVERLAP_SECONDS


def advance_cursor(cursor: str, iso_timestamps: Iterable[str]) -> str:
    timestamps = [datetime.fromisoformat(value).timestamp() for value in iso_timestamps]
    return str(max([*timestamps, float(cursor)] if cursor else timestamps, default=time.time()))

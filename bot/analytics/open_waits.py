"""Waits for a person that have not ended. The counters hold only those that have."""

import asyncio
from typing import NamedTuple

from bot.engine.repository import fetch_run
from bot.runs.ownership import Owner
from bot.store import Store

MAX_LOADED_RUNS = 100


class OpenWait(NamedTuple):
    team: str
    queue_name: str
    seconds: float


async def load_open_waits(store: Store) -> list[OpenWait]:
    """Return the longest waits, longest first. A snoozed thread is left out."""
    run_ids, _ = await store.query_index(Owner.WAITING, MAX_LOADED_RUNS)
    runs = await asyncio.gather(*(fetch_run(store, run_id) for run_id in run_ids))
    return [
        OpenWait(run.next_agent, run.queue.name, store.clock() - run.ownership.owner_changed_at)
        for run in runs
        if run and run.ownership.owner is Owner.WAITING and not run.ownership.snooze
    ]

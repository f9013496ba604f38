"""Loads a run from its snapshot and the log entries after it."""

from functools import reduce

from pydantic import TypeAdapter

from bot.runs.reducers import apply_entry, create_empty_run, parse_log_entries
from bot.runs.state import Run
from bot.store import Store, StoredRun

SNAPSHOT_ADAPTER = TypeAdapter(Run)


def load_run(run_id: str, stored_run: StoredRun) -> Run:
    run = SNAPSHOT_ADAPTER.validate_json(stored_run.snapshot) if stored_run.snapshot else create_empty_run(run_id)
    return reduce(apply_entry, parse_log_entries(stored_run.log_tail), run)


async def fetch_run(store: Store, run_id: str) -> Run | None:
    stored_run = await store.read_stored_run(run_id)
    return load_run(run_id, stored_run) if stored_run else None

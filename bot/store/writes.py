"""Builders for the commands that a commit executes atomically."""

from collections.abc import Iterable, Mapping, Sequence

from pydantic_core import to_json

from bot.store.keys import SNAPSHOT_FIELDS, ShardKeys

WriteCommand = tuple[str | bytes | int | float, ...]  # A Redis command on a key of the run's shard.
MAX_ENTRIES_PER_COMMAND = 1000  # Lua's `unpack` accepts about 8,000 values.


def build_log_writes(run_id: str, serialized_entries: Sequence[str]) -> list[WriteCommand]:
    key = ShardKeys.from_run_id(run_id).get_log_key(run_id)
    return [
        ("RPUSH", key, *serialized_entries[start : start + MAX_ENTRIES_PER_COMMAND])
        for start in range(0, len(serialized_entries), MAX_ENTRIES_PER_COMMAND)
    ]


def build_owner_write(run_id: str, owner: str) -> WriteCommand:
    return ("HSET", ShardKeys.from_run_id(run_id).get_run_key(run_id), "owner", owner)


def build_snapshot_write(run_id: str, snapshot: bytes, event_count: int) -> WriteCommand:
    snapshot_field, event_count_field = SNAPSHOT_FIELDS
    key = ShardKeys.from_run_id(run_id).get_run_key(run_id)
    return ("HSET", key, snapshot_field, snapshot, event_count_field, event_count)


def build_index_writes(
    run_id: str, old_scores: Mapping[str, float], new_scores: Mapping[str, float]
) -> list[WriteCommand]:
    """Each mapping holds the run's score by index name. The run is removed from indexes that `new_scores` lacks."""
    keys = ShardKeys.from_run_id(run_id)
    removals: list[WriteCommand] = [
        ("ZREM", keys.get_index_key(name), run_id) for name in old_scores if name not in new_scores
    ]
    return removals + [
        ("ZADD", keys.get_index_key(name), score, run_id)
        for name, score in new_scores.items()
        if old_scores.get(name) != score
    ]


def build_deduplication_writes(run_id: str, deduplication_keys: Iterable[str]) -> list[WriteCommand]:
    """Make the inbox reject later items that have these keys."""
    set_key = ShardKeys.from_run_id(run_id).get_deduplication_set_key(run_id)
    return [("SADD", set_key, key) for key in deduplication_keys]


def encode_writes(writes: Iterable[WriteCommand]) -> bytes:
    """One script argument for `execute_writes` in prelude.lua. The client encodes each argument in Python."""
    return to_json(list(writes))

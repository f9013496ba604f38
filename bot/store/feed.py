"""The queue of feed rows. A row is a field of its run's hash, so erasing the run erases the row."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from bot.store.keys import ALL_SHARDS, ShardKeys
from bot.store.module import StoreModule
from bot.store.writes import WriteCommand

STREAM_KEY = "feed"
MAX_STREAM_LENGTH = 5_000  # In each shard. The oldest entries are dropped if Slack refuses the feed for long.
# Confidential runs, each scored by a random number that Slack controls carry instead of its id.
ALIAS_INDEX_NAME = "feed_alias"
ALIAS_BITS = 52  # A score is a double.
LAST_DELETION_FIELD = "last_deletion"  # In a run's hash: the entry number of the latest message deletion.


class FeedQueueEntry(NamedTuple):
    """A reference to a row, in its shard's stream."""

    stream_id: tuple[int, ...]  # (milliseconds, sequence number)
    shard_index: int
    run_id: str
    hash_field: bytes


class StoredFeedRow(NamedTuple):
    serialized_row: bytes
    last_deletion_entry_number: int
    run_alias: str


def build_row_writes(run_id: str, entry_number: int, serialized_row: str) -> list[WriteCommand]:
    keys, field = ShardKeys.from_run_id(run_id), f"row:{entry_number}"
    return [
        ("HSET", keys.get_run_key(run_id), field, serialized_row),
        ("XADD", keys.get_shared_key(STREAM_KEY), "MAXLEN", MAX_STREAM_LENGTH, "*", run_id, field),
    ]


def build_deletion_write(run_id: str, entry_number: int) -> WriteCommand:
    return "HSET", ShardKeys.from_run_id(run_id).get_run_key(run_id), LAST_DELETION_FIELD, entry_number


def build_alias_write(run_id: str) -> WriteCommand:
    key = ShardKeys.from_run_id(run_id).get_index_key(ALIAS_INDEX_NAME)
    return "ZADD", key, "NX", 1 + secrets.randbits(ALIAS_BITS), run_id


def build_alias_erasure_write(run_id: str) -> WriteCommand:
    return "ZREM", ShardKeys.from_run_id(run_id).get_index_key(ALIAS_INDEX_NAME), run_id


class FeedStore(StoreModule):
    async def read_queue(self, limit_per_shard: int) -> list[FeedQueueEntry]:
        """Return the oldest entries first."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.xrange(keys.get_shared_key(STREAM_KEY), count=limit_per_shard)
        return sorted(
            FeedQueueEntry(tuple(map(int, stream_id.split(b"-"))), shard_index, run_id.decode(), hash_field)
            for shard_index, entries in enumerate(await pipeline.execute())
            for stream_id, fields in entries
            for run_id, hash_field in fields.items()
        )

    async def count_backlog(self) -> int:
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.xlen(keys.get_shared_key(STREAM_KEY))
        return int(sum(await pipeline.execute()))

    async def read_rows(self, entries: Sequence[FeedQueueEntry]) -> list[StoredFeedRow]:
        """The rows of erased runs are omitted."""
        pipeline = self._redis.pipeline(transaction=False)
        for entry in entries:
            keys = ALL_SHARDS[entry.shard_index]
            pipeline.hmget(keys.get_run_key(entry.run_id), [entry.hash_field, LAST_DELETION_FIELD.encode()])
            pipeline.zscore(keys.get_index_key(ALIAS_INDEX_NAME), entry.run_id)
        replies = await pipeline.execute()
        return [
            StoredFeedRow(row, int(entry_number or 0), str(int(alias)) if alias else "")
            for (row, entry_number), alias in zip(replies[::2], replies[1::2], strict=True)
            if row
        ]

    async def resolve_alias(self, run_alias: int) -> str | None:
        """Return the run id, or None if the run has been erased."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.zrangebyscore(keys.get_index_key(ALIAS_INDEX_NAME), run_alias, run_alias)
        return next((run_id.decode() for run_ids in await pipeline.execute() for run_id in run_ids), None)

    async def delete_entries(self, entries: Sequence[FeedQueueEntry]) -> None:
        """Delete `entries`, which must be the oldest of their streams, and their rows. It is idempotent."""
        pipeline = self._redis.pipeline(transaction=False)
        for entry in entries:
            pipeline.hdel(ALL_SHARDS[entry.shard_index].get_run_key(entry.run_id), entry.hash_field)
        last_ids = {entry.shard_index: entry.stream_id for entry in entries}
        for shard_index, (milliseconds, sequence_number) in last_ids.items():
            stream_key = ALL_SHARDS[shard_index].get_shared_key(STREAM_KEY)
            pipeline.xtrim(stream_key, minid=f"{milliseconds}-{sequence_number + 1}", approximate=False)
        await pipeline.execute()

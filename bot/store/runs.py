"""Reads of runs, logs and indexes. They need no lease."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple, cast

from bot.store.keys import ALL_SHARDS, SNAPSHOT_FIELDS, ShardKeys
from bot.store.module import StoreModule

RUN_BATCH_SIZE = 100


class StoredRun(NamedTuple):
    snapshot: bytes  # Empty if the run has none of the current version.
    log_tail: list[bytes]  # The log entries after the snapshot.


class RunStore(StoreModule):
    async def read_stored_run(self, run_id: str) -> StoredRun | None:
        key = ShardKeys.from_run_id(run_id).get_run_key(run_id)
        owner, snapshot, event_count = await self._redis.hmget(key, ["owner", *SNAPSHOT_FIELDS])
        if not owner:
            return None
        return StoredRun(cast(bytes, snapshot or b""), await self.read_log(run_id, int(event_count or 0)))

    async def read_log(self, run_id: str, start_index: int = 0) -> list[bytes]:
        key = ShardKeys.from_run_id(run_id).get_log_key(run_id)
        return cast(list[bytes], await self._redis.lrange(key, start_index, -1))

    async def read_run_lists(
        self, run_ids: Sequence[str], get_key: Callable[[ShardKeys, str], str] = ShardKeys.get_log_key
    ) -> AsyncIterator[dict[str, list[bytes]]]:
        """Yield the runs' logs or inboxes by run id, one batch per round trip. Empty lists are omitted."""
        for start in range(0, len(run_ids), RUN_BATCH_SIZE):
            batch, pipeline = run_ids[start : start + RUN_BATCH_SIZE], self._redis.pipeline(transaction=False)
            for run_id in batch:
                pipeline.lrange(get_key(ShardKeys.from_run_id(run_id), run_id), 0, -1)
            yield {run_id: items for run_id, items in zip(batch, await pipeline.execute(), strict=True) if items}

    async def iterate_run_ids(self) -> AsyncIterator[str]:
        for keys in ALL_SHARDS:
            for run_id in {run_id async for run_id, _ in self._redis.zscan_iter(keys.due_key, count=1000)}:
                yield run_id.decode()

    async def query_index(
        self, index_name: str, limit: int | None = None, newest_first: bool = False
    ) -> tuple[list[str], int]:
        """Return the first `limit` run ids of an index across all shards, and the index's total size."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.zrange(keys.get_index_key(index_name), 0, (limit or 0) - 1, desc=newest_first, withscores=True)
            pipeline.zcard(keys.get_index_key(index_name))
        replies = await pipeline.execute()
        members = sorted(((score, run_id) for shard in replies[::2] for run_id, score in shard), reverse=newest_first)
        return [run_id.decode() for _, run_id in members[:limit]], sum(replies[1::2])

    async def query_run_ids_by_score(self, get_key: Callable[[ShardKeys], str], max_score: float) -> list[str]:
        """Return the run ids with a score of at most `max_score` in each shard's sorted set."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.zrangebyscore(get_key(keys), "-inf", max_score)
        return [run_id.decode() for shard in await pipeline.execute() for run_id in shard]

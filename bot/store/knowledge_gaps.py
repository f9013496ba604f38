"""The index of runs that have a knowledge gap."""

from bot.store.keys import ALL_SHARDS, ShardKeys
from bot.store.module import StoreModule
from bot.store.writes import WriteCommand

INDEX_NAME = "uncovered"  # Scored by the time of the run's latest gap.


def build_gap_write(run_id: str, timestamp: float) -> WriteCommand:
    return "ZADD", ShardKeys.from_run_id(run_id).get_index_key(INDEX_NAME), timestamp, run_id


def build_gap_erasure_write(run_id: str) -> WriteCommand:
    return "ZREM", ShardKeys.from_run_id(run_id).get_index_key(INDEX_NAME), run_id


class KnowledgeGapStore(StoreModule):
    async def read_logs(self, start: float, end: float, limit: int) -> dict[str, list[bytes]]:
        """Return the logs of the newest runs with a gap from `start` to `end`.

        A run whose latest gap is after `end` may have an earlier one, so such runs fill the rest of `limit`.
        """
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.zrevrangebyscore(keys.get_index_key(INDEX_NAME), f"({end}", start, 0, limit, withscores=True)
            pipeline.zrangebyscore(keys.get_index_key(INDEX_NAME), end, "+inf", 0, limit, withscores=True)
        members = [member for reply in await pipeline.execute() for member in reply]
        members.sort(key=lambda member: (member[1] >= end, abs(member[1] - end)))
        run_ids = [run_id.decode() for run_id, _ in members[:limit]]
        return {run_id: log async for logs in self._store.read_run_lists(run_ids) for run_id, log in logs.items()}

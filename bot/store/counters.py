"""Daily counters: a hash for each shard and day."""

from collections import Counter
from collections.abc import Mapping, Sequence

from bot.store.keys import ALL_SHARDS, ShardKeys
from bot.store.module import StoreModule
from bot.store.writes import WriteCommand


def build_increment_write(run_id: str, day_index: int, field: str, amount: int) -> WriteCommand:
    return "HINCRBY", _get_counters_key(ShardKeys.from_run_id(run_id), day_index), field, amount


class CounterStore(StoreModule):
    async def read_days(self, day_indexes: Sequence[int]) -> list[Counter[bytes]]:
        """Return each day's fields, summed over the shards, in one round trip."""
        pipeline = self._redis.pipeline(transaction=False)
        for day_index in day_indexes:
            for keys in ALL_SHARDS:
                pipeline.hgetall(_get_counters_key(keys, day_index))
        days = [Counter[bytes]() for _ in day_indexes]
        for index, fields in enumerate(await pipeline.execute()):
            day = days[index // len(ALL_SHARDS)]
            for field, amount in fields.items():
                day[field] += int(amount)
        return days

    async def increment_fields(self, run_id: str, day_index: int, amounts: Mapping[str, int]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for field, amount in amounts.items():
            pipeline.hincrby(_get_counters_key(ShardKeys.from_run_id(run_id), day_index), field, amount)
        await pipeline.execute()

    async def scan_day_indexes(self) -> list[int]:
        """Return every day that has counters. It scans the keyspace, so do not call it while serving."""
        keys = self._redis.scan_iter(_get_counters_key(ShardKeys("sb:*:"), "*"), count=10_000)
        return sorted({int(key.rpartition(b":")[2]) async for key in keys})


def _get_counters_key(keys: ShardKeys, day_index: int | str) -> str:
    return keys.get_shared_key(f"figures:{day_index}")

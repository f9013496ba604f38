"""Caches the vector of a run's training label in the run's hash, so that it is erased with the run."""

from collections.abc import Iterable, Mapping, Sequence

from bot.store.keys import ShardKeys
from bot.store.module import StoreModule

VECTOR_FIELD = "label_vector"
# A plain HSET would recreate the hash of a run that was erased while its label was being embedded.
WRITE_SCRIPT = 'if redis.call("EXISTS", KEYS[1]) == 1 then redis.call("HSET", KEYS[1], ARGV[1], ARGV[2]) end'


class LabelVectorStore(StoreModule):
    async def read_vectors(self, run_ids: Sequence[str]) -> dict[str, bytes]:
        pipeline = self._redis.pipeline(transaction=False)
        for run_id in run_ids:
            pipeline.hget(_get_run_key(run_id), VECTOR_FIELD)
        return {run_id: record for run_id, record in zip(run_ids, await pipeline.execute(), strict=True) if record}

    async def write_vectors(self, records: Mapping[str, bytes]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for run_id, record in records.items():
            pipeline.eval(WRITE_SCRIPT, 1, _get_run_key(run_id), VECTOR_FIELD, record)
        await pipeline.execute()

    async def delete_vectors(self, run_ids: Iterable[str]) -> None:
        pipeline = self._redis.pipeline(transaction=False)
        for run_id in run_ids:
            pipeline.hdel(_get_run_key(run_id), VECTOR_FIELD)
        await pipeline.execute()


def _get_run_key(run_id: str) -> str:
    return ShardKeys.from_run_id(run_id).get_run_key(run_id)

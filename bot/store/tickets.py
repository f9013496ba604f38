"""When each write to a tracker began. It is stored before the write, so that it survives a crash during it."""

import secrets

from bot.store.keys import ShardKeys
from bot.store.module import StoreModule
from bot.store.writes import WriteCommand

ATTEMPT_TTL_SECONDS = 8 * 86400  # Exceeds the time for which a write is retried.


class TicketAttemptStore(StoreModule):
    async def get_last_attempt_time(self, run_id: str, item_id: str) -> float | None:
        attempts = self._redis.zscan_iter(_get_key(run_id), f"{item_id} *")
        return max([float(started_at) async for _, started_at in attempts], default=None)

    async def add_attempt(self, run_id: str, item_id: str) -> str:
        """Each attempt has its own id, so that a worker that has lost its lease cannot delete another's."""
        attempt_id, pipeline = f"{item_id} {secrets.token_hex(4)}", self._redis.pipeline(transaction=False)
        pipeline.zadd(_get_key(run_id), {attempt_id: self._store.clock()})
        pipeline.expire(_get_key(run_id), ATTEMPT_TTL_SECONDS)
        await pipeline.execute()
        return attempt_id

    async def delete_attempt(self, run_id: str, attempt_id: str) -> None:
        """Call this only if the tracker certainly did not apply the attempt."""
        await self._redis.zrem(_get_key(run_id), attempt_id)


def build_attempt_erasure_write(run_id: str) -> WriteCommand:
    return ("DEL", _get_key(run_id))


def _get_key(run_id: str) -> str:
    return ShardKeys.from_run_id(run_id).get_shared_key(f"ticket_attempts:{run_id}")

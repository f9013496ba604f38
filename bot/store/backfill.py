"""The backfill's checkpoint: which gaps are reported, and which channels and threads are still to be read."""

from collections.abc import Mapping
from typing import Any

from bot.store.module import StoreModule

# Sorted sets. Each score is the time from which messages may be missing.
REQUESTS_KEY = "sb:{backfill}:requests"
TARGETS_KEY = "sb:{backfill}:targets"


class BackfillStore(StoreModule):
    async def add_request(self, request_id: str, since: float) -> None:
        await self._redis.zadd(REQUESTS_KEY, {request_id: since})

    async def read_requests(self) -> dict[str, float]:
        return await self._read_scores(REQUESTS_KEY)

    async def delete_requests(self, *request_ids: str) -> None:
        await self._redis.zrem(REQUESTS_KEY, *request_ids)

    async def add_targets(self, since_by_target: Mapping[str, float]) -> None:
        """A target that is already pending keeps the earlier time."""
        if since_by_target:
            await self._redis.zadd(TARGETS_KEY, dict(since_by_target), lt=True)

    async def read_targets(self) -> dict[str, float]:
        return await self._read_scores(TARGETS_KEY)

    async def delete_target(self, target: str) -> None:
        await self._redis.zrem(TARGETS_KEY, target)

    async def is_pending(self) -> bool:
        return bool(await self._redis.exists(REQUESTS_KEY, TARGETS_KEY))

    async def _read_scores(self, key: str) -> dict[str, float]:
        members: list[Any] = await self._redis.zrange(key, 0, -1, withscores=True)
        return {member.decode(): score for member, score in members}

"""Token buckets for Slack's rate limits, shared by all workers."""

from typing import NamedTuple

from bot.store.keys import ShardKeys
from bot.store.module import StoreModule


class Bucket(NamedTuple):
    name: str
    interval_seconds: float  # Between two tokens.
    burst_size: int


class BudgetStore(StoreModule):
    async def take_token(self, bucket: Bucket, headroom: float) -> float:
        """Take a token if `headroom` tokens then remain, and return 0. Else return the seconds to wait."""
        return await self._update_bucket(bucket, headroom, 0)

    async def pause_bucket(self, bucket: Bucket, seconds: float) -> None:
        await self._update_bucket(bucket, 0, max(seconds, 0.001))

    async def _update_bucket(self, bucket: Bucket, headroom: float, pause_seconds: float) -> float:
        arguments = (bucket.name, bucket.interval_seconds * 1000, bucket.burst_size, headroom, pause_seconds * 1000)
        return int(await self._run_script("budget", ShardKeys.from_run_id(bucket.name), *arguments)) / 1000

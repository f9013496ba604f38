"""A cache of user profiles and channel visibility that all workers share."""

from collections.abc import Iterable
from typing import Literal

from bot.store.module import StoreModule

ChannelFlag = Literal["private", "shared"]
CHANNEL_FLAG_TTL_SECONDS = 86400
PRIVATE_CHANNELS_KEY = "sb:private_channels"  # Scored by when each was last seen to be private.


class DirectoryCache(StoreModule):
    async def read_user(self, user_id: str) -> bytes | str | None:
        return await self._redis.get(_build_user_key(user_id))

    async def write_user(self, user_id: str, serialized_user: str, ttl_seconds: int) -> None:
        await self._redis.set(_build_user_key(user_id), serialized_user, ex=ttl_seconds)

    async def write_channel_flags(self, channel_id: str, flags: Iterable[ChannelFlag]) -> None:
        """Record that an event has just shown the channel to have `flags`."""
        for flag in flags:
            await self._redis.set(_build_flag_key(channel_id, flag), self._store.clock(), ex=CHANNEL_FLAG_TTL_SECONDS)

    async def is_flag_observed(self, channel_id: str, flag: ChannelFlag, max_age_seconds: float) -> bool:
        observed_at = await self._redis.get(_build_flag_key(channel_id, flag))
        return observed_at is not None and self._store.clock() - float(observed_at) <= max_age_seconds

    async def record_private_channel(self, channel_id: str) -> None:
        """Unlike a flag, this does not expire: it serves commands that cannot ask Slack."""
        await self._redis.zadd(PRIVATE_CHANNELS_KEY, {channel_id: self._store.clock()})

    async def read_last_private_time(self, channel_id: str) -> float:
        """Return 0 if the channel was never seen to be private."""
        return await self._redis.zscore(PRIVATE_CHANNELS_KEY, channel_id) or 0


def _build_user_key(user_id: str) -> str:
    """`forget` deletes every key whose name holds the user's id."""
    return f"sb:user:{user_id}"


def _build_flag_key(channel_id: str, flag: ChannelFlag) -> str:
    return f"sb:channel:{channel_id}:{flag}"

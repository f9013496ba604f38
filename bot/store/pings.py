"""Limits how often a group of staff is mentioned, and holds the pings that were deferred."""

import hashlib
import json
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from bot.store.keys import ALL_SHARDS
from bot.store.module import StoreModule

PING_SHARD = ALL_SHARDS[0]
DEFERRED_PINGS_KEY = PING_SHARD.get_shared_key("ping:deferred")  # A sorted set of "GROUP_DIGEST JSON".


class PingGroup(NamedTuple):
    channel_id: str
    queue_name: str
    mentions: tuple[str, ...]
    phrase_key: str  # Of the post that stands for the deferred pings.
    interval_seconds: float
    burst_size: int

    @property
    def digest(self) -> str:
        identity = json.dumps([self.channel_id, self.queue_name, self.mentions, self.phrase_key])
        return hashlib.sha256(identity.encode()).hexdigest()[:16]


class DeferredPing(NamedTuple):
    group: PingGroup
    card_ts: str
    page_id: str
    run_id: str


DEFERRED_PING_ADAPTER = TypeAdapter(DeferredPing)


class PingStore(StoreModule):
    async def acquire_ping(self, group: PingGroup, page_id: str, is_summary: bool = False) -> bool:
        arguments = (int(is_summary), self._store.clock(), group.interval_seconds, group.burst_size)
        return bool(await self._run_script("group_ping", PING_SHARD, group.digest, page_id, *arguments))

    async def defer_ping(self, ping: DeferredPing) -> None:
        await self._redis.zadd(DEFERRED_PINGS_KEY, {_serialize_ping(ping): 0})

    async def read_deferred_pings(self) -> list[DeferredPing]:
        """Ordered by group, and then by card."""
        members: list[Any] = await self._redis.zrange(DEFERRED_PINGS_KEY, 0, -1)
        return [DEFERRED_PING_ADAPTER.validate_json(member.partition(b" ")[2]) for member in members]

    async def delete_deferred_pings(self, pings: list[DeferredPing]) -> None:
        if pings:
            await self._redis.zrem(DEFERRED_PINGS_KEY, *map(_serialize_ping, pings))


def _serialize_ping(ping: DeferredPing) -> bytes:
    """Validation makes the bytes canonical (60 becomes 60.0), so that a ping that was read back can be deleted."""
    return f"{ping.group.digest} ".encode() + DEFERRED_PING_ADAPTER.dump_json(
        DEFERRED_PING_ADAPTER.validate_python(ping)
    )

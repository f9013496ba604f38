"""Queries and writes that erase personal data."""

import re
from collections.abc import AsyncIterator
from typing import cast

from bot.store.keys import ALL_SHARDS, ShardKeys
from bot.store.module import StoreModule
from bot.store.writes import WriteCommand

PENDING_REDACTIONS_KEY = "redactions"  # In each shard, a set of serialized `PendingRedaction`.
SCAN_BATCH_SIZE = 1000


class PrivacyStore(StoreModule):
    async def iterate_inboxes(self) -> AsyncIterator[tuple[str, list[bytes]]]:
        """Each run id with its inbox items, including those buffered for a run that does not exist yet."""
        keys = self._redis.scan_iter("sb:*:inbox:*", SCAN_BATCH_SIZE)
        run_ids = {key.decode().partition(":inbox:")[2] async for key in keys}
        async for inboxes in self._store.read_run_lists(list(run_ids), ShardKeys.get_inbox_key):
            for inbox in inboxes.items():
                yield inbox

    async def delete_inbox_item(self, run_id: str, raw_item: bytes) -> None:
        await self._redis.lrem(ShardKeys.from_run_id(run_id).get_inbox_key(run_id), 0, raw_item.decode())

    async def delete_user_keys(self, user_id: str, user_pattern: re.Pattern[str]) -> None:
        """Delete the keys whose name holds `user_id`, such as `latest:` keys and cached profiles."""
        async for key in self._redis.scan_iter(f"sb:*{user_id}*", SCAN_BATCH_SIZE):
            if user_pattern.search(key.decode()):
                await self._redis.delete(key)

    async def build_feed_row_deletions(self, run_id: str) -> list[WriteCommand]:
        run_key = ShardKeys.from_run_id(run_id).get_run_key(run_id)
        return [("HDEL", run_key, field) async for field, _ in self._redis.hscan_iter(run_key, "row:*")]

    async def read_feed_batch_id(self, job_state_key: str) -> bytes | None:
        return cast(bytes | None, await self._redis.hget(job_state_key, "batch"))

    async def read_pending_redactions(self) -> list[bytes]:
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.smembers(keys.get_shared_key(PENDING_REDACTIONS_KEY))
        return [raw_redaction for shard in await pipeline.execute() for raw_redaction in shard]

    async def delete_pending_redaction(self, run_id: str, raw_redaction: bytes) -> None:
        await self._redis.srem(ShardKeys.from_run_id(run_id).get_shared_key(PENDING_REDACTIONS_KEY), raw_redaction)


def build_pending_redaction_write(run_id: str, raw_redaction: str) -> WriteCommand:
    return "SADD", ShardKeys.from_run_id(run_id).get_shared_key(PENDING_REDACTIONS_KEY), raw_redaction


def build_log_replacement(run_id: str, index: int, raw_entry: str) -> WriteCommand:
    return "LSET", ShardKeys.from_run_id(run_id).get_log_key(run_id), index, raw_entry


def build_log_append(run_id: str, raw_entry: str) -> WriteCommand:
    return "RPUSH", ShardKeys.from_run_id(run_id).get_log_key(run_id), raw_entry


def build_index_removal(run_id: str, index_name: str) -> WriteCommand:
    return "ZREM", ShardKeys.from_run_id(run_id).get_index_key(index_name), run_id


def build_inbox_replacement(run_id: str, raw_item: bytes, replacement: bytes | None) -> list[WriteCommand]:
    """Writes that put `replacement` at the position of `raw_item`, or delete the item if `replacement` is None."""
    inbox_key = ShardKeys.from_run_id(run_id).get_inbox_key(run_id)
    removal: WriteCommand = ("LREM", inbox_key, 0, raw_item)
    return [("LINSERT", inbox_key, "BEFORE", raw_item, replacement), removal] if replacement else [removal]

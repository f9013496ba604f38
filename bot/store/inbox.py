"""Appending items to run inboxes."""

import secrets
import time
from typing import Literal, NamedTuple, cast

from bot.store.keys import ShardKeys
from bot.store.leases import Lease, parse_lease
from bot.store.module import StoreModule


class InboxDestination(NamedTuple):
    """Selects the run that receives an inbox item.

    If the thread has no run, `if_run_missing` decides: "open" opens or joins one, "park" buffers the item until another
    item opens it, and "drop" discards the item. "fork" opens the thread's own run even if it had joined another.
    """

    channel_id: str
    thread_ts: str
    deduplication_key: str  # The run accepts one item per key.
    if_run_missing: Literal["open", "fork", "park", "drop"] = "drop"
    ts: str = ""
    user_id: str = ""
    join_window_seconds: int = 0  # A top-level message joins the open run in which its sender wrote this recently.


class InboxStore(StoreModule):
    async def enqueue_inbox_item(
        self, destination: InboxDestination, serialized_item: bytes, *, acquire_lease: bool
    ) -> tuple[str, str, Lease | None]:
        """Return the status, the run id and, with `acquire_lease`, the lease if no worker held the run.

        The status is "stored", "duplicate", "parked" or "dropped".
        """
        token = secrets.token_hex(8) if acquire_lease else ""
        now, requested_at = self._store.clock(), time.monotonic()
        status, run_id, *lease_replies = await self._run_script(
            "enqueue_inbox_item",
            ShardKeys.from_run_id(destination.channel_id),
            destination.channel_id,
            destination.thread_ts,
            destination.ts,
            destination.user_id,
            destination.deduplication_key,
            serialized_item,
            destination.if_run_missing,
            destination.join_window_seconds,
            now,
            token,
            now + self._store.lease_seconds,
        )
        lease = parse_lease(lease_replies[0], token, requested_at) if lease_replies else None
        return status.decode(), run_id.decode(), lease

    async def resolve_run_id(self, run_id: str) -> str:
        """Return the id of the run that this thread's first message joined, or else `run_id`."""
        alias = await self._redis.get(ShardKeys.from_run_id(run_id).get_shared_key(f"alias:{run_id}"))
        return cast(bytes, alias).decode() if alias else run_id

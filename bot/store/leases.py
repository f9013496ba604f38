"""Acquiring, renewing and releasing run leases, and the writes that a lease fences."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from bot.store.errors import LeaseLostError
from bot.store.keys import ALL_SHARDS, PAUSED_AGENTS_KEY, ShardKeys
from bot.store.module import StoreModule
from bot.store.recovery import RecoveryMarks
from bot.store.runs import StoredRun
from bot.store.writes import WriteCommand, encode_writes

TOMBSTONE_TTL_SECONDS = 4 * 86400  # Exceeds the longest backfill.


@dataclass
class Lease:
    run_id: str
    token: str
    attempt_count: int  # Leases since the last commit that released the run, including this one.
    previous_lease_expired: bool
    stored_run: StoredRun
    inbox_items: list[bytes]
    confirmed_at: float  # Monotonic time just before the call that last renewed the lease.
    marks: RecoveryMarks = field(default_factory=RecoveryMarks)
    commit_count: int = field(default=0, init=False)

    def record_renewal(self, requested_at: float) -> None:
        self.confirmed_at = max(self.confirmed_at, requested_at)


def parse_lease(reply: list[Any], token: str, requested_at: float) -> Lease:
    run_id, attempt_count, previous_lease_expired, snapshot, log_tail, inbox_items, marks = reply
    return Lease(
        run_id.decode(),
        token,
        attempt_count,
        bool(previous_lease_expired),
        StoredRun(snapshot, log_tail),
        inbox_items,
        requested_at,
        RecoveryMarks(float(marks[0]), float(marks[1]), float(marks[2]), marks[3] == b"1"),
    )


class LeaseStore(StoreModule):
    async def poll_due_shards_and_pauses(self) -> tuple[list[ShardKeys], set[str]]:
        """Return the shards that have due runs and the names of the paused agents, in one round trip."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.zcount(keys.due_key, "-inf", self._store.clock())
        pipeline.smembers(PAUSED_AGENTS_KEY)
        *due_counts, paused_names = await pipeline.execute()
        due_shards = [keys for keys, due_count in zip(ALL_SHARDS, due_counts, strict=True) if due_count]
        return due_shards, {name.decode() for name in paused_names}

    async def lease_due_runs(
        self, keys: ShardKeys, limit: int, final_attempt_number: int = 0, max_final_attempts: int = 0
    ) -> list[Lease]:
        """At most `max_final_attempts` of the leases have an `attempt_count` of `final_attempt_number`."""
        token, requested_at = secrets.token_hex(8), time.monotonic()
        args = (self._store.clock(), limit, token, self._compute_expiry(), final_attempt_number, max_final_attempts)
        replies = await self._run_script("lease_due_runs", keys, *args)
        return [parse_lease(reply, token, requested_at) for reply in replies]

    async def force_acquire_lease(self, run_id: str) -> Lease | None:
        """Lease the run even if a worker holds it. Return None if it does not exist."""
        token, requested_at, keys = secrets.token_hex(8), time.monotonic(), ShardKeys.from_run_id(run_id)
        reply = await self._run_script("force_acquire_lease", keys, run_id, token, self._compute_expiry())
        return parse_lease(reply, token, requested_at) if reply else None

    async def renew_leases(self, leases: Iterable[Lease]) -> dict[str, int]:
        """Return each run's inbox length, or -1 if its lease is lost."""
        leases_by_shard: dict[ShardKeys, list[Lease]] = defaultdict(list)
        for lease in leases:
            leases_by_shard[ShardKeys.from_run_id(lease.run_id)].append(lease)
        inbox_lengths: dict[str, int] = {}

        async def renew_shard(keys: ShardKeys, shard_leases: list[Lease]) -> None:
            requested_at = time.monotonic()
            args = [argument for lease in shard_leases for argument in (lease.run_id, lease.token)]
            replies = await self._run_script("renew_leases", keys, self._compute_expiry(), *args)
            for lease, inbox_length in zip(shard_leases, replies, strict=True):
                inbox_lengths[lease.run_id] = inbox_length
                if inbox_length >= 0:
                    lease.record_renewal(requested_at)

        await asyncio.gather(*(renew_shard(*item) for item in leases_by_shard.items()))
        return inbox_lengths

    async def commit_writes(
        self,
        lease: Lease,
        writes: Iterable[WriteCommand],
        consumed_item_count: int,
        require_empty_inbox: bool = False,
        release_until: float | None = None,
    ) -> tuple[bool, list[bytes]]:
        """Execute `writes` and remove the consumed inbox items. Return whether that happened, and the unread items.

        With `require_empty_inbox`, nothing is written while an item is unread. With `release_until`, the lease is
        released, unless an item is unread, and the run is next due at that time.
        """
        lease.commit_count += 1
        requested_at = time.monotonic()
        reply = await self._run_script(
            "commit_writes",
            ShardKeys.from_run_id(lease.run_id),
            lease.run_id,
            lease.token,
            lease.commit_count,
            consumed_item_count,
            int(require_empty_inbox),
            self._compute_expiry(),
            release_until or "",
            encode_writes(writes),
        )
        if not reply:
            raise LeaseLostError
        is_written, unread_items = reply
        if is_written:
            lease.record_renewal(requested_at)
        return bool(is_written), unread_items

    async def release_lease(self, lease: Lease, due_at: float) -> None:
        await self._run_script("release_lease", ShardKeys.from_run_id(lease.run_id), lease.run_id, lease.token, due_at)

    async def erase_run(self, lease: Lease, writes: Iterable[WriteCommand]) -> bool:
        """Delete the run and execute `writes`. Return False if the lease is lost or the inbox has items."""
        args = (lease.run_id, lease.token, TOMBSTONE_TTL_SECONDS, encode_writes(writes))
        return bool(await self._run_script("erase_run", ShardKeys.from_run_id(lease.run_id), *args))

    async def lower_due_time(self, run_id: str, due_at: float) -> None:
        """Make the run due no later than `due_at`. A leased run is skipped: its worker sets the time on release."""
        await self._run_script("lower_due_time", ShardKeys.from_run_id(run_id), run_id, due_at)

    def _compute_expiry(self) -> float:
        return self._store.clock() + self._store.lease_seconds

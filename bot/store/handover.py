"""Tells a run's next lease holder which outbox items were never attempted, so that it need not search for them."""

from collections.abc import Iterable

from bot.store import Lease, ShardKeys
from bot.store.module import StoreModule


class HandoverStore(StoreModule):
    async def write_unattempted_ids(self, lease: Lease, item_ids: Iterable[str]) -> None:
        """Call only once this lease holder can no longer send anything."""
        await self._swap_record(lease, " ".join([str(self._store.clock()), *item_ids]))

    async def take_unattempted_ids(self, lease: Lease) -> set[str]:
        """Call before sending anything. A record from before a data loss is ignored: it may have been taken already."""
        written_at, *item_ids = (await self._swap_record(lease, "") or b"0").decode().split()
        return set(item_ids) if float(written_at) > lease.marks.lost_until else set()

    async def _swap_record(self, lease: Lease, value: str) -> bytes | None:
        keys = ShardKeys.from_run_id(lease.run_id)
        record: bytes | None = await self._run_script("swap_unattempted", keys, lease.run_id, lease.token, value)
        return record

"""The indexed documents of each knowledge source, and the lease of the worker that syncs it."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bot.store.errors import LeaseLostError
from bot.store.module import StoreModule
from bot.store.store import Store

KEY_PREFIX = "sb:{knowledge}:"
LEASE_SECONDS = 15
UNUSED_SOURCE_TTL_SECONDS = 7 * 86_400
MAX_BATCH_BYTES = 2_000_000  # Keeps each script short, because Redis serves nothing else while one runs.
SCAN_COUNT = 100
SCRIPT = Path(__file__).with_suffix(".lua").read_text("utf-8")


@dataclass(frozen=True, slots=True)
class SourceStatus:
    is_leader: bool  # Whether this worker holds the lease.
    revision: str  # Changes with every write to the documents. Empty if nothing is stored.
    attempted_at: float  # When the latest recorded sync ended, or 0.
    has_failed: bool  # Whether that sync failed.
    is_complete: bool  # Whether any sync has been stored in full.


class SourceStore(StoreModule):
    """One worker's access to one source. Only the worker that holds the lease can write."""

    def __init__(self, store: Store, identity: str) -> None:
        super().__init__(store)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
        self._keys = [f"{KEY_PREFIX}{digest}:{part}" for part in ("lease", "state", "documents")]
        self._script = self._redis.register_script(SCRIPT)
        self._token = secrets.token_hex(8)

    async def poll_status(self) -> SourceStatus:
        """Also acquire the lease if it is free, or renew it."""
        return await self._run_operation("poll")

    async def release_lease(self) -> None:
        await self._run_operation("release")

    async def read_documents(self) -> list[bytes]:
        documents = {key: value async for key, value in self._redis.hscan_iter(self._keys[2], count=SCAN_COUNT)}
        return list(documents.values())

    async def write_documents(self, changes: Mapping[str, bytes], replaces_all: bool) -> str:
        """Apply `changes`, in which an empty value deletes a document. Return the new revision."""
        if replaces_all:  # An interrupted first sync may have left documents behind.
            await self._run_operation("clear")
        for batch in _split_into_batches(changes):
            await self._write_fields(*batch, "state", "revision", secrets.token_hex(8))
        revision = secrets.token_hex(8)
        await self._write_fields("state", "revision", revision, "state", "complete", 1)
        return revision

    async def record_sync(self, has_failed: bool) -> None:
        await self._write_fields("state", "attempted_at", self._store.clock(), "state", "failed", int(has_failed))

    async def _write_fields(self, *triples: str | bytes | float) -> None:
        if not (await self._run_operation("write", *triples)).is_leader:
            raise LeaseLostError

    async def _run_operation(self, operation: str, *triples: str | bytes | float) -> SourceStatus:
        arguments = [operation, self._token, LEASE_SECONDS * 1000, UNUSED_SOURCE_TTL_SECONDS, *triples]
        is_leader, revision, attempted_at, failed, complete = await self._script(self._keys, arguments)
        return SourceStatus(bool(is_leader), revision.decode(), float(attempted_at), failed == b"1", complete == b"1")


def _split_into_batches(changes: Mapping[str, bytes]) -> Iterator[list[str | bytes]]:
    batch: list[str | bytes] = []
    batch_bytes = 0
    for document_id, data in changes.items():
        batch += ["documents", document_id.encode(errors="surrogatepass"), data]
        batch_bytes += len(data) + len(document_id)
        if batch_bytes >= MAX_BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch

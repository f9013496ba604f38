"""The worker that holds a source's lease syncs it and stores the result. Every other worker loads that result."""

import asyncio
import time
from contextlib import suppress

from bot.embeddings.embedder import Embedder
from bot.errors import SetupError
from bot.knowledge.base import KnowledgeBase, KnowledgeSource
from bot.knowledge.indexed_document import FORMAT_VERSION, IndexedDocument, deserialize_documents
from bot.knowledge.indexing import create_progress_logger
from bot.knowledge.sync import sync_source
from bot.logs import describe_error, log
from bot.store import LeaseLostError, Store, StoreUnavailableError
from bot.store.failures import record_attempt
from bot.store.knowledge import SourceStatus, SourceStore
from bot.tasks import cancel_tasks

RETRY_INTERVAL_SECONDS = 300
LOCAL_RETRY_POLL_COUNT = 30
LOCAL_IDLE_FACTOR = 10  # The idle time between two listings of a directory, as a multiple of a listing's duration.
MAX_ERROR_LENGTH = 400
RELEASE_TIMEOUT_SECONDS = 1


class SourceSync:
    def __init__(
        self,
        knowledge: KnowledgeBase,
        source: KnowledgeSource,
        embedder: Embedder,
        store: Store,
        interval_seconds: float,
    ) -> None:
        self.source = source
        self.is_searchable = asyncio.Event()  # An index is loaded, or the attempt to build one has failed.
        self.is_current = asyncio.Event()  # In addition, no sync was due, or the sync that was due has ended.
        self.has_stored_index = False
        self._knowledge = knowledge
        self._connector = source.connect()
        self._embedder = embedder
        self._store = store
        self._source_store = _open_source_store(source, embedder, store)
        self._interval_seconds = interval_seconds
        self._revision = ""
        self._next_listing_at = 0.0  # On the monotonic clock. For a local source only.
        self._has_attempted = False
        self._logged_warnings: set[str] = set()
        self._task: asyncio.Task[None] | None = None

    async def poll_periodically(self) -> None:
        """Loads and syncs run in a separate task, so that polling keeps renewing the lease."""
        try:
            while True:
                with suppress(StoreUnavailableError):
                    if self._task and self._task.done():
                        finished_task = self._task
                        self._task = None
                        finished_task.result()
                    is_idle = self._task is None  # Otherwise the status may predate the running task's writes.
                    status = await self._source_store.poll_status()
                    if is_idle:
                        self._task = asyncio.create_task(self._update_documents(status))
                await asyncio.sleep(self._interval_seconds)
        finally:
            self.is_searchable.set()  # After an unexpected error, the worker must still start.
            await cancel_tasks(*filter(None, [self._task]))
            self._task = None
            with suppress(StoreUnavailableError, TimeoutError):
                await asyncio.wait_for(self._source_store.release_lease(), RELEASE_TIMEOUT_SECONDS)

    async def _update_documents(self, status: SourceStatus) -> None:
        # If Redis has lost the index, the documents in memory stay in use until a sync has stored them again.
        if status.is_complete and status.revision != self._revision:
            self.has_stored_index = True
            await load_stored_documents(self.source, self._embedder, self._store)
            await self._knowledge.rebuild_retrievers()
            self._revision = status.revision
            self.is_searchable.set()
        if status.is_leader and self._is_due(status):
            with suppress(LeaseLostError):
                await self._run_sync(status)
        elif not (status.is_complete or status.has_failed):
            return
        self.is_searchable.set()
        self.is_current.set()

    def _is_due(self, status: SourceStatus) -> bool:
        refresh_seconds = self.source.refresh_seconds
        if refresh_seconds is None:
            return time.monotonic() >= self._next_listing_at
        if status.has_failed and not self._has_attempted:
            return True  # The token may have been corrected before this worker started.
        interval_seconds = min(refresh_seconds, RETRY_INTERVAL_SECONDS) if status.has_failed else refresh_seconds
        return self._store.clock() >= status.attempted_at + interval_seconds

    async def _run_sync(self, status: SourceStatus) -> None:
        started_at, error_message = time.monotonic(), ""
        try:
            has_changed = await self._sync_documents(status)
            idle_seconds = 0 if has_changed else LOCAL_IDLE_FACTOR * (time.monotonic() - started_at)
        except (StoreUnavailableError, LeaseLostError):
            raise
        except Exception as error:
            error_message = str(error)[:MAX_ERROR_LENGTH] if isinstance(error, SetupError) else describe_error(error)
            idle_seconds = LOCAL_RETRY_POLL_COUNT * self._interval_seconds
        self._next_listing_at, self._has_attempted = time.monotonic() + idle_seconds, True
        # A directory is listed at every poll, so its successes are recorded only to end a streak of failures.
        if error_message or status.has_failed or not self.source.is_local:
            await self._source_store.record_sync(has_failed=bool(error_message))
            await record_attempt(self._store, "source", self.source.label, error_message)

    async def _sync_documents(self, status: SourceStatus) -> bool:
        """Fetch the source, and store the changed documents. Return whether anything was stored."""
        source = self.source
        log_progress = create_progress_logger(source.label)
        result = await sync_source(
            self._connector, source.documents, self._embedder, log_progress, on_preview=self._publish_preview
        )
        warnings = set(result.format_warnings(source.label))
        for warning in sorted(warnings - self._logged_warnings):
            log.warning("knowledge_unreadable", file=warning)
        self._logged_warnings = warnings
        if status.is_complete and not (result.changed_ids or result.deleted_ids):
            return False
        changes = dict.fromkeys(result.deleted_ids, b"")
        for document_id in result.changed_ids if status.is_complete else result.documents:
            changes[document_id] = result.documents[document_id].to_bytes()
        self._revision = await self._source_store.write_documents(changes, replaces_all=not status.is_complete)
        source.documents = result.documents
        await self._knowledge.rebuild_retrievers()
        log.info(
            "knowledge_synced", source=source.label, changed=len(result.changed_ids), deleted=len(result.deleted_ids)
        )
        return True

    async def _publish_preview(self, documents: dict[str, IndexedDocument]) -> None:
        """Search by terms until the vectors exist. A preview is not stored, so other workers wait for those."""
        self.source.documents = documents
        await self._knowledge.rebuild_retrievers()
        self.is_searchable.set()


async def load_stored_documents(source: KnowledgeSource, embedder: Embedder, store: Store) -> None:
    values = await _open_source_store(source, embedder, store).read_documents()
    source.documents = await asyncio.to_thread(deserialize_documents, values, source.documents.values())


def _open_source_store(source: KnowledgeSource, embedder: Embedder, store: Store) -> SourceStore:
    """During a rolling upgrade, workers with another model or format keep a separate index."""
    return SourceStore(store, f"{FORMAT_VERSION} {embedder.model_id} {source.identity}")

"""Keeps a worker's router trained on the labels of the runs that `RoutingProjection` has indexed."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from bot.desk.desk import Desk
from bot.embeddings.embedder import EmbeddingError
from bot.logs import describe_error, log
from bot.routing.example_index import Example, get_embedding_input, normalize_text
from bot.routing.examples import (
    LabelExtractor,
    TrainingLabel,
    extract_correction_labels,
    extract_labels_from_log,
    extract_triage_labels,
)
from bot.routing.label_vectors import embed_labels
from bot.routing.router import Router, should_suspend_router
from bot.store import Store, StoreUnavailableError
from bot.store.label_vectors import LabelVectorStore
from bot.store.routing import PredictionOutcome, RoutingStore, TrainingIndex
from bot.store.runs import RUN_BATCH_SIZE

REFRESH_DELAY_RANGE_SECONDS = (2.0, 60.0)
REFRESH_DELAY_FACTOR = 30  # The delay after a refresh is this multiple of its duration, within the range.
MAX_CONCURRENT_BATCHES = 2  # Embedding releases the GIL, so one batch is embedded while another's logs are replayed.

ExamplesByLabel = dict[TrainingLabel, Example | None]  # None for a label that the router does not train on.


class LabelSource(NamedTuple):
    """A run that holds labels. A new `revision` means that its log must be read again."""

    run_id: str
    revision: float
    extract_labels: LabelExtractor


class RouterTrainer:
    def __init__(self, desk: Desk, store: Store) -> None:
        self.router, self._store = Router(desk), store
        self._is_learning = desk.config.router.learn and not self.router.disabled_reason
        self._is_fitted = False
        self._versions: list[int] | None = None
        self._labels: dict[LabelSource, ExamplesByLabel] = {}

    async def install_router(self) -> None:
        """Route by the desk's examples. Learned labels take longer to read, so `refresh_router` adds them."""
        if self.router.disabled_reason:
            return
        self.router.desk.team.router = self.router
        try:
            await asyncio.to_thread(self.router.fit)
            self._is_fitted = True
        except EmbeddingError as error:  # Triage routes every message until a refresh succeeds.
            log.error("router_training_failed", error=str(error))

    async def refresh_periodically(self) -> None:
        if not self.router.desk.team.start.edges:
            return
        # This loads the model even if the router is disabled, because the same-question rule uses it too.
        if not await asyncio.to_thread(self.router.embedder.is_available) or self.router.disabled_reason:
            return
        min_delay, max_delay = REFRESH_DELAY_RANGE_SECONDS
        while True:
            started_at = time.monotonic()
            try:
                await self.refresh_router()
            except StoreUnavailableError as error:
                log.error("redis_failed", error=str(error))
            except Exception as error:  # The previous classifier stays in use, and the next refresh tries again.
                log.error("router_training_failed", error=describe_error(error))
            await asyncio.sleep(min(max(min_delay, REFRESH_DELAY_FACTOR * (time.monotonic() - started_at)), max_delay))

    async def refresh_router(self) -> None:
        """Apply the store's changes. If there are none, this costs one round trip."""
        routing_store = RoutingStore(self._store)
        versions = await routing_store.fetch_training_versions()
        if versions == self._versions:
            return
        index = await routing_store.fetch_training_index()
        sources = self._list_label_sources(index)
        if sources != list(self._labels):
            self._is_fitted = False
            await self._read_labels([source for source in sources if source not in self._labels])
            dropped_run_ids = [source.run_id for source in self._labels.keys() - sources]
            await LabelVectorStore(self._store).delete_vectors(dropped_run_ids)
            self._labels = {source: self._labels[source] for source in sources}
        self._update_suspension(index.outcomes)
        if not self._is_fitted:
            examples = [example for labels in self._labels.values() for example in labels.values() if example]
            await asyncio.to_thread(self.router.fit, examples)
        self._is_fitted, self._versions = True, versions

    def _list_label_sources(self, index: TrainingIndex) -> list[LabelSource]:
        """In order of precedence: corrections, newest first, and then triage's decisions."""
        corrections = [
            LabelSource(run_id, changed_at, extract_correction_labels)
            for run_id, changed_at in index.corrected_runs.items()
        ]
        confirmed_run_ids = index.confirmed_run_ids if self._is_learning else []
        return corrections + [LabelSource(run_id, 0, extract_triage_labels) for run_id in confirmed_run_ids]

    def _update_suspension(self, outcomes: list[PredictionOutcome]) -> None:
        corrections = [
            PredictionOutcome(label.router_missed_at, is_sampled=False, is_correct=False)
            for labels in self._labels.values()
            for label in labels
            if label.router_missed_at
        ]
        is_suspended = should_suspend_router(outcomes + corrections)
        if is_suspended != self.router.is_suspended:
            log.warning("router_stepped_back" if is_suspended else "router_resumed")
        self.router.is_suspended = is_suspended

    async def _read_labels(self, sources: list[LabelSource]) -> None:
        """Work in batches, so that a shutdown waits for one batch at most."""
        batches = (sources[start : start + RUN_BATCH_SIZE] for start in range(0, len(sources), RUN_BATCH_SIZE))
        vector_store = LabelVectorStore(self._store)

        async def read_batches() -> None:
            for batch in batches:
                run_ids = [source.run_id for source in batch]
                records = await vector_store.read_vectors(run_ids)
                async for logs in self._store.read_run_lists(run_ids):
                    examples, new_records = await asyncio.to_thread(self._extract_examples, batch, logs, records)
                    self._labels.update(examples)
                    with suppress(StoreUnavailableError):  # It is only a cache, and Redis may be full.
                        await vector_store.write_vectors(new_records)

        tasks = [asyncio.create_task(read_batches()) for _ in range(MAX_CONCURRENT_BATCHES)]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def _extract_examples(
        self, sources: Sequence[LabelSource], logs: Mapping[str, list[bytes]], records: Mapping[str, bytes]
    ) -> tuple[dict[LabelSource, ExamplesByLabel], dict[str, bytes]]:
        """Return the examples, and the vector records to store."""
        labels_by_source = {
            source: extract_labels_from_log(source.run_id, logs.get(source.run_id, []), source.extract_labels)
            for source in sources
        }
        # Corrections are not cached: their text may be a colleague's, whom `forget` removes without erasing the run.
        usable_labels = [
            (source.run_id if source.extract_labels is extract_triage_labels else None, label)
            for source, labels in labels_by_source.items()
            for label in labels
            if self._is_usable(label)
        ]
        inputs = [(run_id, get_embedding_input(label.text)) for run_id, label in usable_labels]
        vectors, new_records = embed_labels(self.router.embedder, inputs, records)
        examples = {
            label: Example(
                normalize_text(label.text), self.router.get_team_label(label.agent), label.source_user_id, vector
            )
            for (_, label), vector in zip(usable_labels, vectors, strict=True)
        }
        examples_by_source = {
            source: {label: examples.get(label) for label in labels} for source, labels in labels_by_source.items()
        }
        return examples_by_source, new_records

    def _is_usable(self, label: TrainingLabel) -> bool:
        """The label's agent may have been removed from the desk."""
        is_known_agent = label.agent in self.router.desk.assignable_agents
        return self._is_learning and is_known_agent and self.router.embedder.is_supported_text(label.text)

"""Updates a source's indexed documents, embedding only the passages that changed."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

import numpy as np

from bot.embeddings.disk_cache import embed_with_disk_cache
from bot.embeddings.embedder import Embedder, EmbeddingError, NullEmbedder, Vectors
from bot.knowledge.chunking import chunk_document
from bot.knowledge.documents import Passage
from bot.knowledge.indexed_document import IndexedDocument
from bot.knowledge.sources import DocumentSource, FetchedDocument, SourceError, UnchangedDocument

MAX_PASSAGES_PER_SOURCE = 50_000
MAX_DOCUMENTS_PER_SOURCE = 50_000
EMBEDDING_BATCH_SIZE = 64  # Each batch is cached on disk, so an interrupted sync keeps its work.
MAX_CONCURRENT_BATCHES = min(4, os.cpu_count() or 1)
MIN_PASSAGES_FOR_PREVIEW = 500  # Fewer are embedded within seconds.

ProgressCallback = Callable[[int, int], None]  # Receives the embedded and the total passage count.
PreviewCallback = Callable[[dict[str, IndexedDocument]], Awaitable[None]]
ChunkedDocument = tuple[FetchedDocument, tuple[Passage, ...]]


@dataclass(frozen=True, slots=True)
class SyncResult:
    documents: dict[str, IndexedDocument]  # The source's complete new state.
    changed_ids: list[str]  # The entries of `documents` that must be written to storage.
    deleted_ids: list[str]

    @property
    def warnings(self) -> list[str]:
        return [warning for document in self.documents.values() for warning in document.warnings]

    def format_warnings(self, source_label: str) -> list[str]:
        if not self.documents:
            return [f"{source_label} has no documents. Add some, or remove it from knowledge."]
        return self.warnings


async def sync_source(
    source: DocumentSource,
    previous: Mapping[str, IndexedDocument],
    embedder: Embedder,
    on_progress: ProgressCallback | None = None,
    *,
    on_preview: PreviewCallback | None = None,
    use_disk_cache: bool = True,
) -> SyncResult:
    """Return the source's new state, or raise SourceError. `previous` is never modified.

    Before it embeds a large source for the first time, it passes the documents, without vectors, to `on_preview`.
    """
    reusable = {key: document for key, document in previous.items() if document.model_id == embedder.model_id}
    documents, changes = await _list_changes(source, reusable)
    vectors = {
        passage.searchable_text: vector
        for document in reusable.values()
        if document.id not in documents
        for passage, vector in zip(document.passages, document.vectors, strict=True)
    }
    texts = dict.fromkeys(passage.searchable_text for _, passages in changes.values() for passage in passages)
    if on_preview and not previous and len(texts) >= MIN_PASSAGES_FOR_PREVIEW:
        await on_preview({key: _build_preview(*change) for key, change in changes.items()})
    embed_batch = partial(embed_with_disk_cache, embedder) if use_disk_cache else embedder.embed_texts
    vectors |= await _embed_in_batches(embed_batch, [text for text in texts if text not in vectors], on_progress)
    for key, (entry, passages) in changes.items():
        rows = np.array([vectors[passage.searchable_text] for passage in passages], np.float32)
        documents[key] = IndexedDocument(key, entry.version, embedder.model_id, passages, rows, entry.warnings)
    return SyncResult(dict(sorted(documents.items())), sorted(changes), sorted(previous.keys() - documents.keys()))


def _build_preview(entry: FetchedDocument, passages: tuple[Passage, ...]) -> IndexedDocument:
    vectors = NullEmbedder().embed_texts([passage.text for passage in passages])
    return IndexedDocument(entry.document.id, entry.version, NullEmbedder.model_id, passages, vectors)


async def _list_changes(
    source: DocumentSource, previous: Mapping[str, IndexedDocument]
) -> tuple[dict[str, IndexedDocument], dict[str, ChunkedDocument]]:
    unchanged: dict[str, IndexedDocument] = {}
    changes: dict[str, ChunkedDocument] = {}
    passage_count = 0
    async with aclosing(source.fetch_documents({key: old.version for key, old in previous.items()})) as entries:
        async for entry in entries:
            key = entry.id if isinstance(entry, UnchangedDocument) else entry.document.id
            if key in unchanged or key in changes:
                raise SourceError(f"The source yields the document id {key!r} twice. Make each id unique.")
            if isinstance(entry, UnchangedDocument):
                unchanged[key] = previous[key]
                passages = previous[key].passages
            else:
                passages = tuple(await asyncio.to_thread(chunk_document, entry.document))
                old = previous.get(key)
                if old and (old.passages, old.version, old.warnings) == (passages, entry.version, entry.warnings):
                    unchanged[key] = old
                else:
                    changes[key] = entry, passages
            passage_count += len(passages)
            if passage_count > MAX_PASSAGES_PER_SOURCE or len(unchanged) + len(changes) > MAX_DOCUMENTS_PER_SOURCE:
                raise SourceError(
                    f"The source is over the limit of {MAX_PASSAGES_PER_SOURCE:,} passages or "
                    f"{MAX_DOCUMENTS_PER_SOURCE:,} documents. Split it between agents."
                )
    return unchanged, changes


async def _embed_in_batches(
    embed_batch: Callable[[Sequence[str]], Iterable[Vectors]],
    texts: Sequence[str],
    on_progress: ProgressCallback | None,
) -> dict[str, Vectors]:
    batches = [texts[start : start + EMBEDDING_BATCH_SIZE] for start in range(0, len(texts), EMBEDDING_BATCH_SIZE)]
    vectors: dict[str, Vectors] = {}
    for start in range(0, len(batches), MAX_CONCURRENT_BATCHES):
        group = batches[start : start + MAX_CONCURRENT_BATCHES]
        try:
            results = await asyncio.gather(*(asyncio.to_thread(embed_batch, batch) for batch in group))
        except EmbeddingError as error:
            raise SourceError(str(error)) from error
        for batch, rows in zip(group, results, strict=True):
            vectors.update(zip(batch, rows, strict=True))
            if on_progress:
                on_progress(len(vectors), len(texts))
    return vectors

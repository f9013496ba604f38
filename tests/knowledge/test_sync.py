import asyncio

import pytest

from bot.embeddings import disk_cache
from bot.embeddings.local import LocalEmbedder
from bot.knowledge import indexed_document, sync
from bot.knowledge.indexed_document import IndexedDocument, deserialize_documents
from bot.knowledge.passage_index import IndexedSource
from bot.knowledge.retriever import KnowledgeRetriever
from bot.knowledge.sources import SourceError
from tests.knowledge.helpers import RecordingEmbedder, sync_files

FILES = {"a.md": "Refunds reach your card within five days.", "b.md": "## One\nKept\n## Two\nOld text", "c.md": "Old"}


def search_documents(documents):
    result = KnowledgeRetriever([IndexedSource(documents.values())], LocalEmbedder()).search_query("refund", "members")
    assert result.hits
    return result


async def test_worker_with_an_empty_disk_embeds_only_changed_passages(monkeypatch, tmp_path):
    original = (await sync_files(FILES)).documents
    restored = {key: IndexedDocument.from_bytes(document.to_bytes()) for key, document in original.items()}
    assert search_documents(restored) == search_documents(original)
    monkeypatch.setattr(disk_cache, "get_cache_directory", lambda: tmp_path)
    embedder = RecordingEmbedder()
    result = await sync_files({"a.md": FILES["a.md"], "b.md": "## One\nKept\n## Two\nNew text"}, restored, embedder)
    assert (embedder.texts, result.changed_ids, result.deleted_ids) == (["b > Two\nNew text"], ["b.md"], ["c.md"])


async def test_restart_without_stored_documents_uses_the_disk_cache():
    await sync_files(FILES)
    await sync_files(FILES | {"c.md": "New"}, embedder=(embedder := RecordingEmbedder()))
    assert embedder.texts == ["c\nNew"]


async def test_change_of_model_embeds_everything_again():
    embedder = RecordingEmbedder()
    embedder.model_id = "another model"
    result = await sync_files(FILES, (await sync_files(FILES)).documents, embedder)
    assert (len(embedder.texts), result.changed_ids) == (4, list(FILES))


async def test_document_in_another_format_version_is_not_loaded(monkeypatch):
    data = (await sync_files(FILES)).documents["a.md"].to_bytes()
    monkeypatch.setattr(indexed_document, "FORMAT_VERSION", 2)
    assert IndexedDocument.from_bytes(data) is None


async def test_concurrent_syncs_that_share_a_cache_agree():
    results = await asyncio.gather(*(sync_files(FILES) for _ in range(4)))
    assert len({search_documents(result.documents) for result in results}) == 1


async def test_corrupt_cache_does_not_stop_the_sync(cache_directory):
    (cache_directory / "vectors.sqlite").write_text("not a database")
    assert search_documents((await sync_files(FILES)).documents).hits[0].citation_name == "a.md"


async def test_progress_counts_up_to_the_total():
    steps = []
    await sync_files({"a.md": "".join(f"## {n}\ntext\n" for n in range(70))}, on_progress=lambda *s: steps.append(s))
    assert steps == [(64, 70), (70, 70)]


async def test_oversized_source_is_refused(monkeypatch):
    monkeypatch.setattr(sync, "MAX_PASSAGES_PER_SOURCE", 3)
    with pytest.raises(SourceError, match="over the limit"):
        await sync_files(FILES)


async def test_loading_a_stored_index_reuses_only_the_unchanged_documents():
    loaded = (await sync_files({"a.md": "Five days.", "b.md": "Nine days."})).documents
    stored = (await sync_files({"a.md": "Five days.", "b.md": "Ten days."})).documents

    documents = deserialize_documents([item.to_bytes() for item in stored.values()], loaded.values())

    assert documents["a.md"] is loaded["a.md"]
    assert documents["b.md"].passages[0].text == "Ten days."

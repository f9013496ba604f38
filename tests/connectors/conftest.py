import numpy as np
import pytest

from bot.embeddings import disk_cache
from bot.knowledge.connectors import http
from bot.knowledge.indexed_document import IndexedDocument
from bot.knowledge.sync import sync_source


class ConstantEmbedder:
    model_id = "constant"

    def embed_texts(self, texts):
        return np.ones((len(texts), 1), np.float32)


class SyncRunner:
    """Keeps documents between syncs as bytes, as the store does."""

    def __init__(self):
        self.documents = {}
        self.warnings = []

    async def fetch_texts(self, source):
        """Sync `source`, and return the text of each document by its title."""
        result = await sync_source(source, self.documents, ConstantEmbedder())
        self.documents = {key: IndexedDocument.from_bytes(value.to_bytes()) for key, value in result.documents.items()}
        self.warnings = result.format_warnings("source")
        passage_lists = [document.passages for document in self.documents.values() if document.passages]
        return {passages[0].title: "\n".join(passage.text for passage in passages) for passages in passage_lists}


@pytest.fixture
def runner(tmp_path_factory, monkeypatch):
    cache_directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(disk_cache, "get_cache_directory", lambda: cache_directory)
    monkeypatch.setattr(http, "INITIAL_BACKOFF_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return SyncRunner()

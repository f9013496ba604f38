"""Many tests train on the same examples, and embedding them would dominate the run time."""

from bot.embeddings.message_cache import DEFAULT_EMBEDDER

_vectors = {}


def cache_embeddings(monkeypatch):
    """Replace the default embedder's bounded cache by one that keeps every vector for the whole session."""
    monkeypatch.setattr(DEFAULT_EMBEDDER, "_vectors", _vectors)

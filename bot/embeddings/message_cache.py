"""Embeds a message once for the router, the knowledge search and the same-question rule."""

import hashlib
import threading
from collections.abc import Sequence

import numpy as np
from cachetools import LRUCache

from bot.embeddings.embedder import Embedder, Vectors
from bot.embeddings.local import LocalEmbedder

CACHE_SIZE = 2_048


class CachingEmbedder:
    """Keeps recent vectors in memory. Keys are hashes, so the cache holds no message text."""

    def __init__(self, embedder: Embedder) -> None:
        self.model_id = embedder.model_id
        self.is_available = embedder.is_available
        self.is_supported_text = embedder.is_supported_text
        self.normalize_similarities = embedder.normalize_similarities
        self._embedder = embedder
        self._vectors: LRUCache[bytes, Vectors] = LRUCache(CACHE_SIZE)
        self._lock = threading.Lock()

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        if not texts:
            return self._embedder.embed_texts(texts)
        keys = {text: hashlib.sha256(text.encode(errors="ignore")).digest() for text in texts}
        with self._lock:
            vectors = {text: self._vectors[key] for text, key in keys.items() if key in self._vectors}
        if missing_texts := [text for text in keys if text not in vectors]:
            vectors.update(zip(missing_texts, self._embedder.embed_texts(missing_texts), strict=True))
            with self._lock:
                self._vectors.update((keys[text], vectors[text]) for text in missing_texts)
        return np.array([vectors[text] for text in texts])


DEFAULT_EMBEDDER: Embedder = CachingEmbedder(LocalEmbedder())

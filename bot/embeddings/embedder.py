"""The interface of an embedding model."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


class EmbeddingError(Exception):
    """An embedding request failed. The message contains neither the input texts nor a credential."""


class Embedder(Protocol):
    """Implementations are thread-safe and blocking, so async code calls them in a thread."""

    @property
    def model_id(self) -> str:
        """Vectors are comparable only if they were produced under the same `model_id`."""

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """Return one unit-length row for each text."""

    def is_available(self) -> bool:
        """Return False if the model cannot be loaded. Callers then compare texts by their terms."""

    def is_supported_text(self, text: str) -> bool:
        """Return whether the vector of `text` reflects its meaning."""

    def normalize_similarities(self, similarities: Vectors) -> Vectors:
        """Map cosine similarities to the scale of the local model, for which all thresholds are defined."""


class NullEmbedder:
    """Produces vectors with no dimensions, for an index that is searched by terms only."""

    model_id = "none"

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        return np.empty((len(texts), 0), np.float32)

    def is_available(self) -> bool:
        return False

    def is_supported_text(self, text: str) -> bool:
        return False

    def normalize_similarities(self, similarities: Vectors) -> Vectors:
        return similarities


def prepare_text(text: str, max_length: int) -> str:
    """Truncate `text` and remove unpaired surrogates, which JSON can carry and tokenizers reject."""
    return text[:max_length].encode(errors="ignore").decode()

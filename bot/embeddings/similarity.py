"""Compares two messages by meaning."""

from bot.embeddings.embedder import Embedder, EmbeddingError
from bot.logs import log


def compute_similarity(embedder: Embedder, first_text: str, second_text: str) -> float:
    """Return 1 for equal texts and about 0 for unrelated ones. Texts that have no vector must be equal to match."""
    if first_text != second_text and embedder.is_supported_text(first_text) and embedder.is_supported_text(second_text):
        try:
            vectors = embedder.embed_texts([first_text, second_text])
            return float(embedder.normalize_similarities(vectors[:1] @ vectors[1])[0])
        except EmbeddingError as error:
            log.warning("query_embedding_failed", reason=str(error))
    return float(first_text.casefold().split() == second_text.casefold().split())

"""Embeddings from an OpenAI-compatible endpoint."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import openai

from bot.embeddings.embedder import Embedder, EmbeddingError, Vectors, prepare_text

DEFAULT_BASE_URL = "https://api.openai.com/v1"
MAX_BATCH_SIZE = 32  # The default limit of Text Embeddings Inference. OpenAI accepts 2,048.
MAX_TEXT_LENGTH = 2_000
CIRCUIT_OPEN_SECONDS = 30  # After a timeout, calls fail at once for this long, so that no other message waits.

# Unrelated texts have a cosine similarity near 0 in some models and near 0.7 in others. These pairs measure the scale.
CALIBRATION_PAIRS = (
    ("How do I get my money back?", "Refunds are issued to the original payment method within five days."),
    ("I cannot sign in", "To reset a forgotten password, choose Forgot password on the login page."),
    ("How much time off do I have?", "Employees accrue 25 days of paid vacation each year."),
    ("The printer is not working", "Open the rear tray to clear a paper jam, then print a test page."),
    ("Where is my parcel?", "Track your shipment with the link in the delivery confirmation email."),
    ("Can I see a dentist?", "The health plan covers two dental checkups a year."),
)
LOCAL_MODEL_SCALE = (0.05, 0.41)  # measure_similarity_scale(LocalEmbedder())


class OpenAIEmbedder:
    """`api_key` is sent to `base_url` only, and is never read from the environment. It may be empty."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None,
        api_key: str,
        timeout_seconds: float = 10,
        headers: Mapping[str, str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._name = name
        self._settings = dict(settings or {})
        self._circuit_closes_at = 0.0
        self._base_url = (base_url or DEFAULT_BASE_URL).rstrip("/")
        self._client = openai.OpenAI(
            base_url=self._base_url,
            api_key=api_key or "unused",
            timeout=timeout_seconds,
            max_retries=1,
            default_headers=headers,
        )
        self.model_id = f"{name} at {self._client.base_url.host}" + (f" with {self._settings}" if settings else "")

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        rows: list[list[float]] = []
        for start in range(0, len(texts), MAX_BATCH_SIZE):
            rows += self._request_embeddings(texts[start : start + MAX_BATCH_SIZE])
        vectors = np.array(rows, np.float32) if rows else np.empty((0, 0), np.float32)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def is_available(self) -> bool:
        return True

    def is_supported_text(self, text: str) -> bool:
        return any(map(str.isalpha, text))

    def normalize_similarities(self, similarities: Vectors) -> Vectors:
        unrelated, related = self._similarity_scale
        local_unrelated, local_related = LOCAL_MODEL_SCALE
        slope = (local_related - local_unrelated) / max(related - unrelated, 0.01)
        # Linear up to the related pairs' similarity, and from there to 1, so that equal texts stay at 1.
        below = (similarities - unrelated) * slope + local_unrelated
        above = local_related + (similarities - related) * (1 - local_related) / max(1 - related, 0.01)
        return np.where(similarities <= related, below, above).astype(np.float32)

    def close(self) -> None:
        self._client.close()

    @cached_property
    def _similarity_scale(self) -> tuple[float, float]:
        return measure_similarity_scale(self)

    def _request_embeddings(self, texts: Sequence[str]) -> list[list[float]]:
        inputs = [prepare_text(text, MAX_TEXT_LENGTH).strip() or "." for text in texts]  # OpenAI rejects "".
        if time.monotonic() < self._circuit_closes_at:
            raise EmbeddingError(f"An embeddings request for {self.model_id} timed out. Check the server.")
        try:
            response = self._client.embeddings.create(
                model=self._name, input=inputs, encoding_format="float", extra_body=self._settings
            )
            rows = [item.embedding for item in sorted(response.data, key=lambda item: item.index)]
            if len(rows) != len(texts) or len(set(map(len, rows))) != 1:
                raise ValueError
        except (openai.OpenAIError, ValueError, TypeError, AttributeError) as error:
            if isinstance(error, openai.APITimeoutError):
                self._circuit_closes_at = time.monotonic() + CIRCUIT_OPEN_SECONDS
            # The response body is omitted because it may quote the input.
            cause = f"HTTP {error.status_code}" if isinstance(error, openai.APIStatusError) else type(error).__name__
            raise EmbeddingError(
                f"The embeddings request for {self.model_id} failed ({cause}). "
                "Check name, base_url and api_key_env under embeddings."
            ) from None
        return rows


def measure_similarity_scale(embedder: Embedder) -> tuple[float, float]:
    """Return the mean cosine similarity of the unrelated and of the related texts in CALIBRATION_PAIRS."""
    vectors = embedder.embed_texts([text for pair in CALIBRATION_PAIRS for text in pair])
    similarities = vectors[::2] @ vectors[1::2].T
    is_related = np.eye(len(CALIBRATION_PAIRS), dtype=bool)
    return float(similarities[~is_related].mean()), float(similarities[is_related].mean())

"""The default embedding model. It runs in this process and supports English."""

import asyncio
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from platformdirs import user_cache_path

from bot.embeddings.embedder import Vectors, prepare_text
from bot.errors import SetupError
from bot.logs import log

if TYPE_CHECKING:
    from fastembed import TextEmbedding

MODEL_NAME = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
MAX_TEXT_LENGTH = 1_200  # About the 256 tokens that the model was trained on.

T = TypeVar("T")
_load_lock = threading.Lock()
_executor = ThreadPoolExecutor(1, "embedder")


class LocalEmbedder:
    model_id = MODEL_NAME

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        vectors = np.empty((len(texts), DIMENSIONS), np.float32)
        # One text per inference: the quantized model derives its scales from the batch, which would shift each vector.
        for row, text in enumerate(texts):
            with _load_lock:
                model = _load_model_once()
            if isinstance(model, str):
                raise SetupError(model)
            (vectors[row],) = model.embed([prepare_text(text, MAX_TEXT_LENGTH)])
        return vectors

    def is_available(self) -> bool:
        with _load_lock:
            return not isinstance(_load_model_once(), str)

    def is_supported_text(self, text: str) -> bool:
        """The model gives nearly the same vector to any two texts in a non-Latin script, or of emoji alone."""
        letters = "".join(filter(str.isalpha, text[:MAX_TEXT_LENGTH]))
        return 2 * sum(map(str.isascii, letters)) > len(letters) and self.is_available()

    def normalize_similarities(self, similarities: Vectors) -> Vectors:
        return similarities


def get_cache_directory() -> Path:
    return user_cache_path("switchboard", appauthor=False)


async def run_in_embedding_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run a short call to the local model. More than one thread would only contend with the event loop for the GIL."""
    return await asyncio.get_running_loop().run_in_executor(_executor, function, *arguments)


@cache
def _load_model_once() -> "TextEmbedding | str":
    """Return the model or the error message. A failure is cached too: each attempt spends 12 s on download retries."""
    try:
        return _load_model()
    except SetupError as error:
        effect = "Until a restart, triage routes every request and knowledge is searched by words only."
        log.error("embedder_missing", error=str(error), effect=effect)
        return str(error)


def _load_model() -> "TextEmbedding":
    # The tokenizer and BLAS thread pools busy-wait between jobs, which costs more CPU than a job of this size.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from threadpoolctl import threadpool_limits

    threadpool_limits(1, user_api="blas")

    if all(model["model"] != MODEL_NAME for model in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(
            MODEL_NAME,
            pooling=PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=MODEL_NAME),
            dim=DIMENSIONS,
            model_file="onnx/model_quantized.onnx",
        )
    model_directory = get_cache_directory() / "models"
    try:
        return TextEmbedding(MODEL_NAME, cache_dir=str(model_directory), threads=1, cuda=False)
    except Exception as error:  # For a corrupt file, onnxruntime and tokenizers raise their own types.
        raise SetupError(
            f"Cannot download the embedding model {MODEL_NAME} (23 MB) into {model_directory}: {error} "
            "Start once with access to huggingface.co, or copy that directory from a machine that has access. "
            "XDG_CACHE_HOME selects another directory."
        ) from error

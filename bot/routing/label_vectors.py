"""Embeds training labels, reusing the vectors that any worker has already stored."""

import hashlib
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence

import numpy as np

from bot.embeddings.embedder import Embedder, Vectors


def embed_labels(
    embedder: Embedder, labels: Sequence[tuple[str | None, str]], records: Mapping[str, bytes]
) -> tuple[list[Vectors], dict[str, bytes]]:
    """Return the vector of each (run id, text) in `labels`, and the new records to store, by run id. This blocks.

    A record is reused only for the same model and text. A label whose run id is None is not cached.
    """
    prefixes = [_build_record_prefix(embedder.model_id, text) for _, text in labels]
    vectors: dict[int, Vectors] = {}
    for index, (run_id, _) in enumerate(labels):
        if run_id and (record := records.get(run_id, b"")).startswith(prefixes[index]):
            vectors[index] = np.frombuffer(b64decode(record.removeprefix(prefixes[index])), "<f4")
    missing_indexes = [index for index in range(len(labels)) if index not in vectors]
    vectors.update(zip(missing_indexes, embedder.embed_texts([labels[i][1] for i in missing_indexes]), strict=True))
    new_records = {
        run_id: prefixes[index] + b64encode(vectors[index].astype("<f4").tobytes())
        for index in missing_indexes
        if (run_id := labels[index][0])
    }
    return [vectors[index] for index in range(len(labels))], new_records


def _build_record_prefix(model_id: str, text: str) -> bytes:
    return hashlib.sha256(f"{model_id}\n{text}".encode(errors="ignore")).hexdigest()[:16].encode() + b" "

"""The unit of storage: one document's passages and vectors."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from bot.embeddings.embedder import Vectors
from bot.knowledge.documents import Passage

FORMAT_VERSION = 1  # Increment when parsing, chunking or serialization changes. All documents are then fetched again.
VECTOR_TYPE = "<f4"


@dataclass(frozen=True, eq=False)
class IndexedDocument:
    id: str
    version: str  # FetchedDocument.version
    model_id: str  # Embedder.model_id
    passages: tuple[Passage, ...]
    vectors: Vectors  # One row for each passage.
    warnings: tuple[str, ...] = ()

    def to_bytes(self) -> bytes:
        """Return one line of JSON followed by the vectors."""
        header = {
            "format": FORMAT_VERSION,
            "id": self.id,
            "version": self.version,
            "model_id": self.model_id,
            "warnings": self.warnings,
            "title": self.passages[0].title if self.passages else "",
            "url": self.passages[0].url if self.passages else "",
            "passages": [(passage.heading, passage.text) for passage in self.passages],
            "shape": self.vectors.shape,
        }
        return json.dumps(header).encode() + b"\n" + self.vectors.astype(VECTOR_TYPE).tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self | None:
        """Return None if `data` was written under another FORMAT_VERSION."""
        header_line, _, vector_bytes = data.partition(b"\n")
        header = json.loads(header_line)
        if header["format"] != FORMAT_VERSION:
            return None
        passages = tuple(Passage(header["id"], header["title"], header["url"], *row) for row in header["passages"])
        vectors = np.frombuffer(vector_bytes, VECTOR_TYPE).reshape(header["shape"])
        return cls(header["id"], header["version"], header["model_id"], passages, vectors, tuple(header["warnings"]))


@dataclass(frozen=True, slots=True)
class IndexedSource:
    documents: Collection[IndexedDocument]
    audiences: Collection[str] | None = None  # None means every audience.


def deserialize_documents(
    values: Iterable[bytes], loaded_documents: Iterable[IndexedDocument] = ()
) -> dict[str, IndexedDocument]:
    """An unchanged one of `loaded_documents` keeps its identity, under which its terms and indexes are cached."""
    loaded_by_value = {document.to_bytes(): document for document in loaded_documents}
    documents = filter(None, (loaded_by_value.get(value) or IndexedDocument.from_bytes(value) for value in values))
    return {document.id: document for document in sorted(documents, key=lambda document: document.id)}

"""Caches the vectors of documents and examples between starts. SQLite does the locking between processes.

Never pass a requester's text here: `forget` does not erase this cache.
"""

import hashlib
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from bot.embeddings.embedder import Embedder, Vectors
from bot.embeddings.local import get_cache_directory

SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)"
CACHE_ERRORS = (OSError, sqlite3.Error)  # A read-only, full or corrupt cache is treated as a miss.


def embed_with_disk_cache(embedder: Embedder, texts: Sequence[str]) -> list[Vectors]:
    keys = [hashlib.sha256(f"{embedder.model_id}\n{text}".encode(errors="ignore")).digest() for text in texts]
    vectors: dict[bytes, bytes] = {}
    with suppress(*CACHE_ERRORS), closing(_open_database()) as database:
        for key in keys:
            vectors.update(database.execute("SELECT key, vector FROM vectors WHERE key = ?", (key,)))
    if missing_texts := {key: text for key, text in zip(keys, texts, strict=True) if key not in vectors}:
        new_vectors = embedder.embed_texts(list(missing_texts.values()))
        new_rows = [(key, vector.tobytes()) for key, vector in zip(missing_texts, new_vectors, strict=True)]
        vectors.update(new_rows)
        with suppress(*CACHE_ERRORS), closing(_open_database()) as database, database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", new_rows)
    return [np.frombuffer(vectors[key], np.float32) for key in keys]


def _open_database() -> sqlite3.Connection:
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(get_cache_directory() / "vectors.sqlite", timeout=30)
    try:
        database.execute(SCHEMA)
    except sqlite3.Error:
        database.close()
        raise
    return database

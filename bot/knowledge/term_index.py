"""BM25 over lists of terms."""

import logging
import math
from collections.abc import Iterable

import numpy as np
from bm25s import BM25  # type: ignore[import-untyped]
from numpy.typing import NDArray

Scores = NDArray[np.float32]

logging.getLogger("bm25s").setLevel(logging.WARNING)  # The library sets it to DEBUG.


class TermIndex:
    def __init__(self, term_lists: list[list[str]]) -> None:
        self._row_count = len(term_lists)
        self._bm25 = BM25()
        # bm25s cannot index an empty vocabulary, so a row without terms gets one that no query contains.
        self._bm25.index([terms or [" "] for terms in term_lists] or [[" "]], show_progress=False)

    def compute_scores(self, terms: Iterable[str]) -> Scores:
        known_terms = sorted({term for term in terms if term in self._bm25.vocab_dict})
        scores: Scores = self._bm25.get_scores(known_terms) if known_terms else np.zeros(self._row_count, np.float32)
        return scores

    def find_rows(self, term: str) -> NDArray[np.intp]:
        return np.flatnonzero(self.compute_scores([term]))

    def compute_overlap(self, terms: Iterable[str]) -> Scores:
        """Return the fraction of `terms` that each row contains, weighted by inverse document frequency."""
        overlap = np.zeros(self._row_count, np.float32)
        total_weight = 0.0
        for term in sorted(set(terms)):
            rows = self.find_rows(term)
            weight = math.log((self._row_count + 1) / (max(len(rows), 1) - 0.5))
            overlap[rows] += weight
            total_weight += weight
        return overlap / (total_weight or 1)

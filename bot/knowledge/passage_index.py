"""An immutable, in-memory index of several sources, which scores one message against every passage."""

from collections.abc import Collection, Sequence
from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from bot.knowledge.documents import Passage
from bot.knowledge.indexed_document import IndexedDocument, IndexedSource
from bot.knowledge.prompt import format_citation_name
from bot.knowledge.term_index import Scores, TermIndex
from bot.knowledge.terms import extract_codes, extract_terms, get_code_pattern

MAX_PASSAGES_PER_CODE = 25  # A more frequent code, such as a "v2" on every page, is scored as an ordinary word.

_term_lists: WeakKeyDictionary[IndexedDocument, list[list[str]]] = WeakKeyDictionary()


class PassageIndex:
    """A row is a passage's index in `passages`. The rows of one document are contiguous and in reading order."""

    def __init__(self, sources: Sequence[IndexedSource], model_id: str) -> None:
        entries = [
            (source, document)
            for source in sources
            for document in sorted(source.documents, key=lambda document: document.id)
            if document.passages
        ]
        documents = [document for _, document in entries]
        self._document_audiences = [source.audiences for source, _ in entries]
        self.passages: list[Passage] = [passage for document in documents for passage in document.passages]
        passage_counts = np.array([len(document.passages) for document in documents], np.intp)
        self.first_rows = np.cumsum(passage_counts) - passage_counts
        self.document_indexes = np.repeat(np.arange(len(documents)), passage_counts)
        self.citation_names = _assign_citation_names(documents)
        # Documents that were indexed while the model was unavailable have no vectors.
        has_vectors = documents and all(document.model_id == model_id for document in documents)
        self.vectors = np.concatenate([document.vectors for document in documents]) if has_vectors else None

        self.passage_terms = TermIndex([terms for document in documents for terms in _extract_term_lists(document)])
        self.document_terms = TermIndex([list(chain(*_extract_term_lists(document))) for document in documents])
        self._rows_by_code_pattern: dict[str, list[int]] = {}
        for row, passage in enumerate(self.passages):
            for code in extract_codes(passage.heading or passage.title):
                self._rows_by_code_pattern.setdefault(get_code_pattern(code), []).append(row)

    def get_visible_documents(self, audience: str) -> NDArray[np.bool_]:
        return np.array([allowed is None or audience in allowed for allowed in self._document_audiences], bool)

    def compute_document_maxima(self, passage_scores: Scores) -> Scores:
        return np.maximum.reduceat(passage_scores, self.first_rows)

    def match_codes(self, codes: Collection[str]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return masks of the rows that contain one of `codes`, and of the rows that document a different code.

        An embedding model rates the section on E42 as a good answer to a question about E99.
        """
        has_rare_code, has_code, has_pattern = np.zeros((3, len(self.passages)), bool)
        for code in codes:
            rows = self.passage_terms.find_rows(code)
            has_code[rows] = True
            has_rare_code[rows] |= len(rows) <= MAX_PASSAGES_PER_CODE
            has_pattern[self._rows_by_code_pattern.get(get_code_pattern(code), [])] = True
        return has_rare_code, has_pattern & ~has_code


def _extract_term_lists(document: IndexedDocument) -> list[list[str]]:
    """Cached for the document's lifetime, because every edit and every saved answer rebuilds the whole index."""
    if document not in _term_lists:
        _term_lists[document] = [extract_terms(passage.searchable_text) for passage in document.passages]
    return _term_lists[document]


def _assign_citation_names(documents: Sequence[IndexedDocument]) -> list[str]:
    """Ids are unique only within a source, so a repeated one gets a numeric suffix."""
    names: dict[str, None] = {}
    for document in documents:
        name = base_name = format_citation_name(document.id)
        suffix = 1
        while name in names:
            suffix += 1
            name = f"{base_name} ({suffix})"
        names[name] = None
    return list(names)

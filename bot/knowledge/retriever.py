"""Selects the passages to append to a prompt. The result depends only on the arguments and the indexed documents."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from bot.embeddings.embedder import Embedder, EmbeddingError
from bot.knowledge.indexed_document import IndexedSource
from bot.knowledge.passage_index import PassageIndex
from bot.knowledge.prompt import PromptPassages, format_label, format_passage
from bot.knowledge.ranking import compute_passage_probabilities, score_message
from bot.knowledge.results import ConversationMessage, Coverage, SearchHit, SearchResult
from bot.knowledge.term_index import Scores
from bot.knowledge.terms import extract_codes, extract_terms, extract_words
from bot.logs import log

MAX_MESSAGE_COUNT = 12
MAX_MESSAGE_LENGTH = 10_000

# Budgets are in characters. Each requester message adds to the budget, and the unspent part carries over.
INITIAL_BUDGET = 8_500
BUDGET_PER_MESSAGE = 1_500
MIN_BUDGET = 1_200
NEW_TOPIC_BUDGET = 5_000
UNCERTAIN_BUDGET = 2_500
MIN_PROBABILITY = 0.001
MAX_CANDIDATE_COUNT = 200

# Relevance is cosine similarity plus these weights, for term overlap and for an exact code.
OVERLAP_WEIGHT = 0.3
CODE_WEIGHT = 0.6
MIN_COVERED_RELEVANCE = 0.42
MIN_UNCERTAIN_RELEVANCE = 0.33

SEARCH_AGAIN = "search once in the terms that a policy or manual would use."
PREAMBLES = {
    Coverage.COVERED: f"Knowledge passages that may apply. If none does, {SEARCH_AGAIN}",
    Coverage.UNCERTAIN: f"Knowledge passages that match only weakly. If none applies, {SEARCH_AGAIN}",
    Coverage.UNCOVERED: f"No knowledge passage matches this wording. If it is a new question, {SEARCH_AGAIN}",
}
NO_NEW_PASSAGES = "The matching knowledge passages appear above."


class KnowledgeRetriever:
    """Searches a fixed set of documents. After a sync, build a new instance. All methods block and are thread-safe."""

    def __init__(self, sources: Sequence[IndexedSource], embedder: Embedder) -> None:
        self._embedder = embedder
        self._index = PassageIndex(sources, embedder.model_id)

    def search_conversation(
        self, messages: Sequence[ConversationMessage], audience: str, prompt_texts: Iterable[str] = ()
    ) -> SearchResult:
        """Search for the last of `messages`, in the context of the others.

        `prompt_texts` holds the `text` of each earlier result that the prompt still contains.
        """
        in_prompt = PromptPassages(prompt_texts)
        request_count = sum(not message.is_reply for message in messages)
        budget = INITIAL_BUDGET + BUDGET_PER_MESSAGE * (request_count - 1) - in_prompt.length
        return self._search(messages, audience, in_prompt, min(max(budget, MIN_BUDGET), INITIAL_BUDGET))

    def search_query(self, query: str, audience: str, prompt_texts: Iterable[str] = ()) -> SearchResult:
        """Search for a self-contained `query`, such as the argument of the model's search tool."""
        return self._search([ConversationMessage(query)], audience, PromptPassages(prompt_texts), NEW_TOPIC_BUDGET)

    def _search(
        self, messages: Sequence[ConversationMessage], audience: str, in_prompt: PromptPassages, budget: int
    ) -> SearchResult:
        index = self._index
        is_visible = index.get_visible_documents(audience)
        messages = [m._replace(text=m.text[:MAX_MESSAGE_LENGTH]) for m in messages[-MAX_MESSAGE_COUNT:]]
        if not (messages and is_visible.any()):
            return self._build_result(Coverage.UNCOVERED, {})
        similarities = self._compute_similarities(messages)
        coverage = self._classify_conversation(messages, similarities, is_visible[index.document_indexes])
        if coverage is Coverage.UNCOVERED:
            return self._build_result(coverage, {})

        code_matches = [index.match_codes(extract_codes(message.text)) for message in messages]
        scores = [
            score_message(index, set(extract_terms(message.text)), similarity, has_code, message.is_reply)
            for message, similarity, (has_code, _) in zip(messages, similarities, code_matches, strict=True)
        ]
        probabilities, is_new_topic = compute_passage_probabilities(index, scores, is_visible)
        has_code, has_other_code = code_matches[-1]
        probabilities[has_other_code] = 0
        if coverage is Coverage.UNCERTAIN:
            budget = min(budget, UNCERTAIN_BUDGET)
        elif is_new_topic:
            budget = max(budget, NEW_TOPIC_BUDGET)

        ranked_rows = np.argsort(-probabilities)[:MAX_CANDIDATE_COUNT]
        rows = list(ranked_rows[probabilities[ranked_rows] > min(MIN_PROBABILITY, probabilities.max() / 2)])
        # The best match of the newest message alone is included however strongly the history favors another document.
        is_allowed = is_visible[index.document_indexes] & ~has_other_code
        best_row = np.where(is_allowed, scores[-1].passage_logits, -np.inf).argmax()
        if is_allowed[best_row] and extract_words(messages[-1].text):
            rows.insert(0 if has_code[best_row] else 1, best_row)
        selected_rows = self._select_rows(map(int, dict.fromkeys(rows)), in_prompt, budget - len(PREAMBLES[coverage]))
        return self._build_result(coverage, {row: float(probabilities[row]) for row in selected_rows})

    def _compute_similarities(self, messages: Sequence[ConversationMessage]) -> list[Scores | None]:
        """Return each message's similarity to every row, or None where only its terms can be matched."""
        # Replies are matched by terms only: they reuse the document's wording, and are slow to embed.
        texts = ["" if message.is_reply else message.text for message in messages]
        similarities: dict[str, Scores] = {}
        if self._index.vectors is not None and (supported_texts := [*filter(self._embedder.is_supported_text, texts)]):
            try:
                cosines = np.ascontiguousarray((self._index.vectors @ self._embedder.embed_texts(supported_texts).T).T)
                similarities.update(zip(supported_texts, self._embedder.normalize_similarities(cosines), strict=True))
            except EmbeddingError as error:
                log.warning("query_embedding_failed", reason=str(error))
        return [similarities.get(text) for text in texts]

    def _classify_conversation(
        self, messages: Sequence[ConversationMessage], similarities: Sequence[Scores | None], mask: NDArray[np.bool_]
    ) -> Coverage:
        """A message with at most one content word, such as "and in Germany?", continues the previous question."""
        has_unmatched_word = False
        for message, similarity in zip(reversed(messages), reversed(similarities), strict=True):
            words = set(extract_words(message.text))
            if message.is_reply or not words:
                continue
            coverage = self._classify_message(message.text, similarity, mask)
            if coverage is Coverage.COVERED and has_unmatched_word:
                return Coverage.UNCERTAIN
            if coverage is not Coverage.UNCOVERED or len(words) > 1:
                return coverage
            has_unmatched_word = True
        return Coverage.UNCOVERED

    def _classify_message(self, text: str, similarities: Scores | None, mask: NDArray[np.bool_]) -> Coverage:
        overlap = self._index.passage_terms.compute_overlap(extract_words(text))
        has_code, has_other_code = self._index.match_codes(extract_codes(text))
        # Without a vector, the square root lets a passage qualify with about a fifth of the terms.
        relevance = np.sqrt(overlap) if similarities is None else similarities + OVERLAP_WEIGHT * overlap
        best_relevance = (relevance + CODE_WEIGHT * has_code)[mask & ~has_other_code].max(initial=0)
        if best_relevance >= MIN_COVERED_RELEVANCE:
            return Coverage.COVERED
        if best_relevance >= MIN_UNCERTAIN_RELEVANCE and not has_other_code[mask].any():
            return Coverage.UNCERTAIN
        return Coverage.UNCOVERED

    def _select_rows(self, rows: Iterable[int], in_prompt: PromptPassages, budget: int) -> list[int]:
        """Take `rows` in order until `budget` is spent. The first new one is taken whatever its length."""
        selected_rows: list[int] = []
        labelled_names = set()
        for row in rows:
            passage, name = self._index.passages[row], self._get_citation_name(row)
            if in_prompt.contains_passage(name, passage):
                continue
            label = "" if name in labelled_names else format_label(name, passage.title)
            budget -= len(label) + len(format_passage(passage))
            if budget < 0 and selected_rows:
                break
            selected_rows.append(row)
            labelled_names.add(name)
        return selected_rows

    def _build_result(self, coverage: Coverage, scores: dict[int, float]) -> SearchResult:
        passages = self._index.passages
        ranked_rows = sorted(scores, key=lambda row: -scores[row])
        rows_by_name: dict[str, list[int]] = {}
        for row in ranked_rows:
            rows_by_name.setdefault(self._get_citation_name(row), []).append(row)
        text = ""
        preamble = NO_NEW_PASSAGES if coverage is Coverage.COVERED and not scores else PREAMBLES[coverage]
        for name, rows in rows_by_name.items():
            text += format_label(name, passages[rows[0]].title)
            text += "".join(format_passage(passages[row]) for row in sorted(rows))
        hits = tuple(SearchHit(passages[row], self._get_citation_name(row), scores[row]) for row in ranked_rows)
        return SearchResult(coverage, hits, preamble, text)

    def _get_citation_name(self, row: int) -> str:
        return self._index.citation_names[int(self._index.document_indexes[row])]

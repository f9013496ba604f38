"""Groups knowledge gaps by meaning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bot.analytics.knowledge_gaps import Question
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.text.greetings import strip_greetings

MIN_SIMILARITY = 0.6  # The cosine between a question and its group's representative.


class GapGroup(NamedTuple):
    representative: Question
    person_count: int
    question_count: int


def group_questions(questions: Sequence[Question]) -> list[GapGroup]:
    """Return the groups that most people asked about first. It embeds the questions, so it blocks."""
    texts = [strip_greetings(question.text.casefold()).strip("?!. ") for question in questions]
    is_similar = _compare_texts(texts)
    groups = []
    while is_similar.any():
        center_index = int(is_similar.sum(axis=1).argmax())
        member_indexes = np.flatnonzero(is_similar[center_index]).tolist()
        author_ids = {questions[index].author_id for index in member_indexes}
        groups.append(GapGroup(questions[center_index], len(author_ids), len(member_indexes)))
        is_similar[member_indexes, :] = is_similar[:, member_indexes] = False
    return sorted(groups, key=lambda group: (-group.person_count, -group.question_count))


def _compare_texts(texts: list[str]) -> NDArray[np.bool_]:
    """A text that the embedding model does not support is similar only to an equal text."""
    distinct_indexes = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    is_similar = np.eye(len(distinct_indexes), dtype=np.bool_)
    if len(distinct_indexes) > 1 and (
        supported_texts := list(filter(DEFAULT_EMBEDDER.is_supported_text, distinct_indexes))
    ):
        vectors = DEFAULT_EMBEDDER.embed_texts(supported_texts)
        indexes = [distinct_indexes[text] for text in supported_texts]
        is_similar[np.ix_(indexes, indexes)] |= vectors @ vectors.T >= MIN_SIMILARITY
    indexes = [distinct_indexes[text] for text in texts]
    return is_similar[np.ix_(indexes, indexes)]

"""Estimates the probability that each passage is needed for the next reply.

The conversation is a hidden Markov model whose state is the document under discussion. Each message updates the
distribution over documents, and may switch to any other. A second softmax ranks the passages within a document.
The weights were selected on one site of the retrieval benchmark (bench/retrieval.py).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bot.knowledge.passage_index import PassageIndex
from bot.knowledge.term_index import Scores

SIMILARITY_WEIGHT = 10.0
PASSAGE_BM25_WEIGHT = 0.5
DOCUMENT_BM25_WEIGHT = 0.6
CODE_MATCH_LOGIT = 10.0
REPLY_WEIGHT = 0.7  # Relative to a requester's message.
TOPIC_CHANGE_PROBABILITY = 0.02
RECENCY_WEIGHTS = (0.7, 0.15, 0.15)  # Of the last three messages within a document, newest first.
POSITION_PENALTY = 0.3  # Favors a document's introduction.
MAX_UNSCALED_TERM_COUNT = 16  # BM25 sums over terms, so a long message would otherwise outweigh all others.


@dataclass(frozen=True, slots=True)
class MessageScores:
    passage_logits: Scores
    document_logits: Scores


def score_message(
    index: PassageIndex, terms: set[str], similarities: Scores | None, has_code: NDArray[np.bool_], is_reply: bool
) -> MessageScores:
    scale = min(1.0, MAX_UNSCALED_TERM_COUNT / max(len(terms), 1)) ** 0.5
    passage_logits = PASSAGE_BM25_WEIGHT * scale * index.passage_terms.compute_scores(terms)
    passage_logits[has_code] += CODE_MATCH_LOGIT
    if similarities is not None:
        passage_logits += SIMILARITY_WEIGHT * similarities
    document_logits = index.compute_document_maxima(passage_logits)
    document_logits += DOCUMENT_BM25_WEIGHT * scale * index.document_terms.compute_scores(terms)
    return MessageScores(passage_logits, document_logits * (REPLY_WEIGHT if is_reply else 1))


def compute_passage_probabilities(
    index: PassageIndex, messages: Sequence[MessageScores], is_visible: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], bool]:
    """Return each row's probability, and whether the last message changed the most probable document."""
    uniform = is_visible / is_visible.sum()
    posterior = prior = uniform
    for message in messages:
        prior = (1 - TOPIC_CHANGE_PROBABILITY) * posterior + TOPIC_CHANGE_PROBABILITY * uniform
        logits = np.where(is_visible, message.document_logits, -np.inf)
        posterior = prior * np.exp(logits - logits.max())
        posterior /= posterior.sum()

    documents = index.document_indexes
    passage_logits = (-POSITION_PENALTY * np.log1p(np.arange(len(documents)) - index.first_rows[documents])).astype(
        np.float32
    )
    for weight, message in zip(RECENCY_WEIGHTS, reversed(messages), strict=False):
        passage_logits += weight * message.passage_logits
    weights = np.exp(passage_logits - index.compute_document_maxima(passage_logits)[documents])
    probabilities = weights * (posterior / np.add.reduceat(weights, index.first_rows))[documents]
    return probabilities, bool(posterior.argmax() != prior.argmax())

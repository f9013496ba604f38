"""Scores a message against labelled examples, by kernel ridge regression over its nearest neighbors.

That is nearly as accurate as one model of all examples and needs no matrix of every pair. Cross-validation only has
to hide a few neighbors.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bot.embeddings.embedder import Embedder, Vectors
from bot.embeddings.local import MAX_TEXT_LENGTH
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.text.greetings import strip_greetings

NEIGHBOR_COUNT = 48
RIDGE_PENALTY = 0.1
NEAR_DUPLICATE_SIMILARITY = 0.9

Indexes = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Example:
    text: str  # Normalized.
    team: str | None  # None leaves the message to triage.
    source_user_id: str  # The requester, if triage chose `team`. Empty for a configured example or a correction.
    vector: Vectors

    @classmethod
    def from_text(
        cls, text: str, team: str | None = None, source_user_id: str = "", embedder: Embedder = DEFAULT_EMBEDDER
    ) -> Self:
        """Blocks while it embeds `text`."""
        return cls(normalize_text(text), team, source_user_id, embedder.embed_texts([get_embedding_input(text)])[0])


class NeighborFit(NamedTuple):
    """Each array has one row per message."""

    neighbors: Indexes
    closeness: Vectors  # Of the message to each neighbor.
    pairwise: Vectors  # Of the neighbors to each other.
    votes: Vectors


def normalize_text(text: str) -> str:
    """Lowercase `text`, and remove its greeting, its sign-off and repeated whitespace."""
    return " ".join(strip_greetings(text[:MAX_TEXT_LENGTH].lower()).split())


def get_embedding_input(text: str) -> str:
    """A text without a greeting stays unchanged, so that the knowledge search finds its vector in the cache."""
    normalized_text = normalize_text(text)
    return text if normalized_text.split() == text.lower().split() else normalized_text


class ExampleIndex:
    def __init__(self, examples: Iterable[Example], embedder: Embedder) -> None:
        self.examples = list({(item.text, item.team, item.source_user_id): item for item in examples}.values())
        self.teams = tuple(sorted({example.team for example in self.examples if example.team is not None}))
        self.vectors: Vectors = np.array([example.vector for example in self.examples], np.float32)
        # An index into `teams`, or len(teams) for triage.
        self.labels = _encode_values([example.team for example in self.examples], [*self.teams, None])
        # A number for each `source_user_id`, and 0 for none.
        self.sources = _encode_values([example.source_user_id for example in self.examples], [""])
        self._embedder = embedder

    def compare_text(self, text: str) -> Vectors:
        """Return one row with the similarity of `text` to each example. Blocks while it embeds `text`."""
        return self.compare_vectors(self._embedder.embed_texts([get_embedding_input(text)]))

    def compare_vectors(self, vectors: Vectors) -> Vectors:
        return self._scale_similarities(vectors @ self.vectors.T)

    def compute_votes(self, similarities: Vectors) -> Vectors:
        """For each row of `similarities`, return a vote for each of `teams`, and a last one for triage."""
        return self._fit_neighbors(similarities).votes

    def score_teams(self, similarities: Vectors, team_index: int | None = None) -> tuple[Indexes, Vectors]:
        """For each row of `similarities`, return the best team's index (or `team_index`) and the confidence in it."""
        neighbors, closeness, pairwise, votes = self._fit_neighbors(similarities)
        teams = votes[:, :-1].argmax(axis=1) if team_index is None else np.full(len(votes), team_index)
        is_chosen = np.arange(votes.shape[1]) == teams[:, None]
        # The margin separates one team from another. The support separates any team from none.
        margin = votes[is_chosen] - np.where(is_chosen, 0, votes).max(axis=1)
        team_closeness = np.where(self.labels[neighbors] == teams[:, None], closeness, 0)
        support = _cap_single_source_support(team_closeness, self.sources[neighbors])
        return teams, np.sqrt((margin * support.max(axis=1)).clip(0, 1)) * _compute_density_ratio(support, pairwise)

    def _fit_neighbors(self, similarities: Vectors) -> NeighborFit:
        neighbor_count = min(NEIGHBOR_COUNT, len(self.examples))
        neighbors = np.argpartition(similarities, -neighbor_count)[:, -neighbor_count:]
        closeness = np.take_along_axis(similarities, neighbors, axis=1).clip(0)
        labels, vectors = self.labels[neighbors], self.vectors[neighbors]
        is_related = closeness > 0  # Hidden and unrelated examples get no weight.
        pairwise = self._scale_similarities(vectors @ vectors.transpose(0, 2, 1))
        pairwise *= is_related[:, :, None] & is_related[:, None, :]
        weights = np.linalg.solve(pairwise**2 + RIDGE_PENALTY * np.eye(neighbor_count), closeness[..., None] ** 2)
        votes = (weights * (labels[..., None] == np.arange(len(self.teams) + 1))).sum(axis=1)
        return NeighborFit(neighbors, closeness, pairwise, votes)

    def _scale_similarities(self, cosines: Vectors) -> Vectors:
        """Map `cosines` to the local model's scale. Equal texts stay at 1, so that they count as near duplicates."""
        normalize = self._embedder.normalize_similarities
        scaled: Vectors = normalize(cosines) / normalize(np.ones(1, np.float32))
        return scaled


def _encode_values(values: Sequence[str | None], first_values: Sequence[str | None]) -> Indexes:
    numbers = {value: number for number, value in enumerate(first_values)}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.intp)


def _cap_single_source_support(support: Vectors, sources: Indexes) -> Vectors:
    """Limit the support from the nearest example's requester to the best support from any other source."""
    nearest_source = np.take_along_axis(sources, support.argmax(axis=1)[:, None], axis=1)
    other_support = np.where((sources == nearest_source) & (nearest_source > 0), 0, support)
    return support.clip(max=other_support.max(axis=1, keepdims=True))


def _compute_density_ratio(support: Vectors, pairwise: Vectors) -> Vectors:
    """1 if a message is as close to its nearest examples as they are to theirs. A related subject scores less."""
    nearest = np.argsort(support)[:, -3:]
    their_similarities = np.take_along_axis(pairwise, nearest[..., None], axis=1)
    their_similarities[their_similarities > NEAR_DUPLICATE_SIMILARITY] = 0
    local_density = np.sort(their_similarities)[..., -5:].mean(axis=(1, 2))
    ratio: Vectors = np.take_along_axis(support, nearest, axis=1).mean(axis=1) / local_density.clip(1e-6)
    return ratio.clip(0, 1)

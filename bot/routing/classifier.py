"""Predicts a message's team, and decides whether the prediction is confident enough to skip triage."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Self

from bot.embeddings.embedder import Embedder
from bot.embeddings.local import MAX_TEXT_LENGTH
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.errors import SetupError
from bot.routing.example_index import NEAR_DUPLICATE_SIMILARITY, Example, ExampleIndex, normalize_text
from bot.routing.threshold import compute_threshold

MAX_EXAMPLES = 20_000


@dataclass(frozen=True)
class Prediction:
    team: str
    confidence: float  # From 0 to 1. It ranks predictions, and is not a probability.


def validate_example_count(example_count: int) -> None:
    if example_count > MAX_EXAMPLES:
        raise SetupError(f"The router has {example_count:,} examples. Remove some: its limit is {MAX_EXAMPLES:,}.")


class Classifier:
    """The constructor and the predictions block. Passing `threshold` skips cross-validation."""

    def __init__(
        self, examples: Iterable[Example], embedder: Embedder = DEFAULT_EMBEDDER, threshold: float | None = None
    ) -> None:
        self._embedder = embedder
        self.index = ExampleIndex(examples, embedder)
        self.examples, self.teams = self.index.examples, self.index.teams
        self.threshold = compute_threshold(self.index) if threshold is None else threshold

    @classmethod
    def fit(cls, pairs: Sequence[tuple[str, str | None]], embedder: Embedder = DEFAULT_EMBEDDER) -> Self:
        """Train on (text, team) pairs."""
        validate_example_count(len(pairs))
        supported_pairs = [(text, team) for text, team in dict.fromkeys(pairs) if embedder.is_supported_text(text)]
        return cls((Example.from_text(text, team, embedder=embedder) for text, team in supported_pairs), embedder)

    @property
    def can_route(self) -> bool:
        """False while the examples are too few or too inconsistent for any threshold."""
        return self.threshold < inf

    def has_example(self, text: str) -> bool:
        """Whether an example has the same words as `text`."""
        return _strip_punctuation(normalize_text(text)) in self._example_words

    @cached_property
    def _example_words(self) -> set[str]:
        return {_strip_punctuation(example.text) for example in self.examples}

    def predict_if_confident(self, text: str, exclude_near_duplicates: bool = False) -> Prediction | None:
        """None leaves the message to triage."""
        if not self.can_route or len(text) > MAX_TEXT_LENGTH or not self._embedder.is_supported_text(text):
            return None
        prediction = self.predict_nearest_team(text, exclude_near_duplicates)
        return prediction if prediction.confidence >= self.threshold else None

    def predict_nearest_team(self, text: str, exclude_near_duplicates: bool = False) -> Prediction:
        """Return the most likely team, whatever the confidence. `teams` must not be empty."""
        if not self.teams:
            raise ValueError("No team has an example, so none is nearest.")
        similarities = self.index.compare_text(text)
        if exclude_near_duplicates:
            similarities[similarities > NEAR_DUPLICATE_SIMILARITY] = 0
        (team_index,), (confidence,) = self.index.score_teams(similarities)
        return Prediction(self.teams[team_index], float(confidence))


def _strip_punctuation(text: str) -> str:
    return " ".join(re.findall(r"\w+", text))

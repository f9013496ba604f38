"""The input and output of a search."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from bot.knowledge.documents import Passage


class ConversationMessage(NamedTuple):
    text: str
    is_reply: bool = False  # True if an agent or a staff member wrote it.


class Coverage(Enum):
    """How well the best visible passage matches the newest message."""

    COVERED = "covered"
    UNCERTAIN = "uncertain"
    UNCOVERED = "uncovered"


@dataclass(frozen=True, slots=True)
class SearchHit:
    passage: Passage
    citation_name: str  # What the model writes in [source: ...].
    score: float  # The estimated probability that the reply needs this passage.


@dataclass(frozen=True, slots=True)
class SearchResult:
    coverage: Coverage
    hits: tuple[SearchHit, ...]  # Best first. Excludes passages that are already in the prompt.
    preamble: str  # Describes `coverage` to the model.
    passage_text: str = ""

    @property
    def text(self) -> str:
        return self.preamble + self.passage_text

"""Formats passages for a prompt, and recognizes them in a prompt that was built earlier."""

import re
from collections import defaultdict
from collections.abc import Iterable

from bot.knowledge.documents import Passage

CITATION = re.compile(r" ?\[sources?: ?([^\]\n]{1,1000})\]", re.IGNORECASE)
LABEL = re.compile(r"\n\n\[source: ([^\]\n]+)\]")
LABEL_PREFIX = re.compile(r"\[(?=sources?:)", re.IGNORECASE)
PASSAGE_PREFIX = "\n\n#"
MAX_CITATION_NAME_LENGTH = 300


def format_citation_name(document_id: str) -> str:
    return " ".join(document_id.translate(str.maketrans("[]", "()")).split())[:MAX_CITATION_NAME_LENGTH] or "untitled"


def format_label(citation_name: str, title: str) -> str:
    return f"\n\n[source: {citation_name}] {_escape_labels(title)}"


def format_passage(passage: Passage) -> str:
    return _escape_labels(f"{PASSAGE_PREFIX} {passage.heading}".rstrip() + f"\n{passage.text}")


class PromptPassages:
    """The passages in `texts`, which are the `SearchResult.text` values that the prompt still contains."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.length = 0
        self._text_by_name: defaultdict[str, str] = defaultdict(str)
        for text in texts:
            self.length += len(text)
            _, *parts = LABEL.split(text)
            for name, body in zip(parts[::2], parts[1::2], strict=True):
                self._text_by_name[name] += body + PASSAGE_PREFIX

    @property
    def citation_names(self) -> set[str]:
        return set(self._text_by_name)

    def contains_passage(self, citation_name: str, passage: Passage) -> bool:
        # The suffix distinguishes a passage from an earlier version of it that was longer.
        return format_passage(passage) + PASSAGE_PREFIX in self._text_by_name.get(citation_name, "")


def _escape_labels(text: str) -> str:
    """A document's own "[source: x]" must not read as the label of a retrieved passage."""
    return LABEL_PREFIX.sub("(", CITATION.sub(lambda match: match[0].replace("]", ")"), text))

"""Extracts citations from an answer and validates them against the retrieved documents."""

import re
from collections.abc import Iterable

from bot.knowledge.prompt import CITATION
from handoff import Message, Source


def split_citations(answer: str, messages: Iterable[Message]) -> tuple[str, tuple[Source, ...]]:
    """Return `answer` without its citations, and the cited documents that a search in `messages` returned."""
    cited_names = [name.strip() for names in CITATION.findall(answer) for name in (names, *re.split("[,;]", names))]
    if not cited_names:
        return answer, ()
    sources = {source.name: source for message in messages if message.retrieval for source in message.retrieval.sources}
    cited_sources = tuple(sources[name] for name in dict.fromkeys(cited_names) if name in sources)
    return CITATION.sub("", answer).strip() or answer, cited_sources

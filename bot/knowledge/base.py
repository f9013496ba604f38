"""A desk's sources, their current documents, and one retriever for each agent."""

import asyncio
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bot.embeddings.embedder import Embedder, NullEmbedder
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.knowledge.indexed_document import IndexedDocument, IndexedSource
from bot.knowledge.sources import DocumentSource

if TYPE_CHECKING:
    from bot.knowledge.retriever import KnowledgeRetriever


@dataclass(eq=False)
class KnowledgeSource:
    label: str
    identity: str  # Equal for entries that yield the same documents, in every worker.
    connect: Callable[[], DocumentSource]  # Reads the source's secrets, and raises SetupError if one is unset.
    refresh_seconds: float | None  # None for local files, which are polled continuously.
    documents: Mapping[str, IndexedDocument] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        return self.refresh_seconds is None


class KnowledgeBase:
    def __init__(self, embedder: Embedder = DEFAULT_EMBEDDER) -> None:
        self.embedder = embedder
        self._sources: dict[str, KnowledgeSource] = {}  # By identity.
        self.saved_answers: Mapping[str, Sequence[IndexedSource]] = {}  # By agent name.
        self._sources_by_agent: dict[str, list[tuple[KnowledgeSource, Collection[str]]]] = {}
        self._retrievers_by_agent: dict[str, KnowledgeRetriever] = {}
        self._retrievers_by_content: dict[Hashable, KnowledgeRetriever] = {}
        self._rebuild_lock = threading.Lock()

    def add_source(self, agent_name: str, source: KnowledgeSource, audiences: Collection[str]) -> None:
        shared_source = self._sources.setdefault(source.identity, source)
        if shared_source.refresh_seconds and source.refresh_seconds:
            shared_source.refresh_seconds = min(shared_source.refresh_seconds, source.refresh_seconds)
        self._sources_by_agent.setdefault(agent_name, []).append((shared_source, audiences))

    def list_sources(self, agent_name: str | None = None) -> list[KnowledgeSource]:
        if agent_name is None:
            return list(self._sources.values())
        return [source for source, _ in self._sources_by_agent.get(agent_name, ())]

    def get_retriever(self, agent_name: str) -> "KnowledgeRetriever | None":
        """Return None if the agent has neither a source nor a saved answer, or nothing is indexed yet."""
        return self._retrievers_by_agent.get(agent_name)

    async def load_embedder(self) -> Embedder:
        """Return the embedder for documents. Without its model, they are indexed by their terms only."""
        return self.embedder if await asyncio.to_thread(self.embedder.is_available) else NullEmbedder()

    async def rebuild_retrievers(self) -> None:
        """Make changes to `KnowledgeSource.documents` and `saved_answers` visible to searches."""
        await asyncio.to_thread(self._replace_retrievers)

    def _replace_retrievers(self) -> None:
        from bot.knowledge.retriever import KnowledgeRetriever  # Imports BM25, which only a desk with documents needs.

        with self._rebuild_lock:
            by_agent, by_content = {}, dict[Hashable, KnowledgeRetriever]()
            for agent_name in {*self._sources_by_agent, *self.saved_answers}:
                sources = [
                    IndexedSource(tuple(source.documents.values()), tuple(audiences))
                    for source, audiences in self._sources_by_agent.get(agent_name, ())
                ]
                # Documents hash by identity, so an index is rebuilt only if one of its own documents was replaced.
                content = (*sources, *self.saved_answers.get(agent_name, ()))
                retriever = by_content.get(content) or self._retrievers_by_content.get(content)
                by_agent[agent_name] = by_content[content] = retriever or KnowledgeRetriever(content, self.embedder)
            self._retrievers_by_agent, self._retrievers_by_content = by_agent, by_content

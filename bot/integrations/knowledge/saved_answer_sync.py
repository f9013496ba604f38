"""Indexes the saved answers, and gives each agent those that it may search."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from bot.desk.desk import Desk
from bot.desk.knowledge_tool import is_routing_only, recall_covering_passages
from bot.knowledge import Document
from bot.knowledge.connectors.function import FunctionSource
from bot.knowledge.indexed_document import IndexedDocument, IndexedSource, deserialize_documents
from bot.knowledge.sources import SourceError
from bot.knowledge.sync import sync_source
from bot.store import Store, StoreUnavailableError
from bot.store.failures import record_attempt
from bot.store.saved_answers import SavedAnswer, SavedAnswerStore

SOURCE_LABEL = "saved answers"
RETRY_POLL_COUNT = 30


class SavedAnswerSync:
    """Needs no lease: a worker embeds only the answers whose vectors no other worker has stored yet."""

    def __init__(self, desk: Desk, store: Store) -> None:
        self._desk = desk
        self._store = store
        self._answer_store = SavedAnswerStore(store)
        self._revision: bytes | str | None = None
        self._remaining_retry_polls: int | None = None  # Set while the latest attempt has failed.

    async def poll_periodically(self, interval_seconds: float) -> None:
        while True:
            await asyncio.sleep(interval_seconds)
            try:
                await self.refresh_answers()
            except StoreUnavailableError:
                continue

    async def refresh_answers(self) -> None:
        revision = await self._answer_store.read_revision()
        if self._remaining_retry_polls:
            self._remaining_retry_polls -= 1
        if revision == self._revision and self._remaining_retry_polls != 0:
            return
        answers = await self._answer_store.list_answers()
        documents = await asyncio.to_thread(deserialize_documents, await self._answer_store.read_documents())
        error_message = ""
        try:
            documents = await self._index_answers(answers, documents)
        except SourceError as error:  # Edits and removals still apply, because they delete the stored document.
            error_message = str(error)
        await record_attempt(self._store, "source", SOURCE_LABEL, error_message)
        self._desk.knowledge.saved_answers = {
            agent_name: sources
            for agent_name in self._desk.config.agents
            if (sources := _select_sources(self._desk, agent_name, answers, documents))
        }
        await self._desk.knowledge.rebuild_retrievers()
        self._update_start_agent_recall()
        self._revision, self._remaining_retry_polls = revision, RETRY_POLL_COUNT if error_message else None

    def _update_start_agent_recall(self) -> None:
        """A routing-only agent has `recall` only while it has saved answers, since it adds an event to each turn."""
        knowledge, agent = self._desk.knowledge, self._desk.team.start
        if is_routing_only(self._desk.config, agent.name):
            has_answers = agent.name in knowledge.saved_answers
            agent.recall = partial(recall_covering_passages, knowledge, agent.name) if has_answers else None

    async def _index_answers(
        self, answers: Sequence[SavedAnswer], stored_documents: Mapping[str, IndexedDocument]
    ) -> dict[str, IndexedDocument]:
        answers_by_id = {answer.id: answer for answer in answers}
        source = FunctionSource(lambda: map(self._build_document, answers), allow_empty=True)
        embedder = await self._desk.knowledge.load_embedder()
        # `forget` cannot reach a worker's disk cache.
        result = await sync_source(source, stored_documents, embedder, use_disk_cache=False)
        for answer_id in result.changed_ids:
            await self._answer_store.write_document(answers_by_id[answer_id], result.documents[answer_id].to_bytes())
        return result.documents

    @staticmethod
    def _build_document(answer: SavedAnswer) -> Document:
        """It has no URL, because the original thread would identify its requester."""
        return Document(answer.id, answer.question, "", answer.answer)


def _select_sources(
    desk: Desk, agent_name: str, answers: Sequence[SavedAnswer], documents: Mapping[str, IndexedDocument]
) -> list[IndexedSource]:
    if is_routing_only(desk.config, agent_name):  # It must still transfer the questions that a team covers.
        answers = [answer for answer in answers if answer.agent == agent_name]
    agent = desk.config.agents[agent_name]
    documents_by_audiences = defaultdict(list)
    for answer in answers:
        is_private = answer.is_private or desk.get_queue(answer.queue).is_private
        if answer.id in documents and (answer.queue == agent.queue or not is_private):
            documents_by_audiences[answer.audiences].append(documents[answer.id])
    return [IndexedSource(tuple(group), audiences) for audiences, group in documents_by_audiences.items()]

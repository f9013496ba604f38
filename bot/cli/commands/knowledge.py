"""`switchboard search` and `switchboard index`, and the knowledge checks of `check` and `doctor`."""

import asyncio
import re
import sys
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from textwrap import indent
from typing import Literal

from bot.desk.build import build_desk
from bot.desk.desk import ALL_AUDIENCES, Desk, get_agent_audiences
from bot.desk.file import DeskFile
from bot.desk.knowledge_sources import build_knowledge_base
from bot.embeddings.disk_cache import embed_with_disk_cache
from bot.embeddings.embedder import EmbeddingError, NullEmbedder
from bot.embeddings.local import get_cache_directory
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.errors import SetupError
from bot.integrations.knowledge.saved_answer_sync import SavedAnswerSync
from bot.integrations.knowledge.source_sync import load_stored_documents
from bot.knowledge.indexed_document import IndexedDocument
from bot.knowledge.indexing import index_sources
from bot.knowledge.results import ConversationMessage, Coverage, SearchResult
from bot.knowledge.sync import sync_source
from bot.settings import load_settings
from bot.store import StoreUnavailableError, open_store
from bot.text.files import read_examples, resolve_path
from bot.text.suggestions import format_suggestion
from handoff import ScriptedModel

PROBE_TEXTS = ["Loads the embedding model."]
DOCTOR_TIMEOUT_SECONDS = 60
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
COVERAGE_DESCRIPTIONS = {
    Coverage.COVERED: "Covered.",
    Coverage.UNCERTAIN: "Uncertain: the agent is told that these passages match only weakly.",
    Coverage.UNCOVERED: "Not covered: the agent gets no passage.",
}


async def print_search_results(question: str, agent_name: str | None, audience: str | None, desk_path: Path) -> None:
    if audience not in (None, *ALL_AUDIENCES):
        raise SetupError(f"--audience is {audience!r}. Choose one of: {', '.join(ALL_AUDIENCES)}.")
    desk = await load_searchable_desk(desk_path, agent_name)
    for name in [agent_name] if agent_name else filter(desk.knowledge.get_retriever, desk.config.agents):
        result = search_first_message(desk, name, question, audience)
        print(f"{name}: {COVERAGE_DESCRIPTIONS[result.coverage]}\n")
        for hit in result.hits:
            passage = hit.passage
            heading = " > ".join(filter(None, [passage.title, passage.heading]))
            body = indent("\n".join(filter(None, [passage.url, passage.text])), " " * 7)
            print(remove_control_characters(f"{hit.score:.3f}  {hit.citation_name}  {heading}\n{body}\n"))


def search_first_message(desk: Desk, agent_name: str, question: str, audience: str | None = None) -> SearchResult:
    """Return what the agent gets for a new thread. `audience` defaults to members, if the agent serves them."""
    if not (retriever := desk.knowledge.get_retriever(agent_name)):
        raise SetupError(f"Agent {agent_name!r} has no knowledge. Add `knowledge` to it, or name another agent.")
    audience = audience or min(get_agent_audiences(desk.config, agent_name), key=ALL_AUDIENCES.index)
    return retriever.search_conversation([ConversationMessage(question)], audience)


async def load_searchable_desk(desk_path: Path, agent_name: str | None = None) -> Desk:
    """Index local files. With REDIS_URL, load the saved answers and the remote sources that workers have stored."""
    settings, desk_file = load_settings(desk_path), DeskFile(desk_path)
    if agent_name is not None and agent_name not in desk_file.config.agents:
        raise SetupError(f"There is no agent {agent_name!r}. {format_suggestion(agent_name, desk_file.config.agents)}")
    desk = build_desk(desk_file, lambda _: ScriptedModel(), index_knowledge=False)
    sources = desk.knowledge.list_sources(agent_name)
    if settings.redis_url:
        try:
            async with open_store(settings) as store:
                await SavedAnswerSync(desk, store).refresh_answers()
                for source in sources:
                    await load_stored_documents(source, await desk.knowledge.load_embedder(), store)
        except (SetupError, StoreUnavailableError) as error:
            print(f"Saved answers are left out, because Redis is unavailable: {error}", file=sys.stderr)
    outdated_sources = [source for source in sources if source.is_local or not source.documents]
    for warning in await index_sources(desk.knowledge, outdated_sources):
        print(warning, file=sys.stderr)
    await desk.knowledge.rebuild_retrievers()
    if not any(map(desk.knowledge.get_retriever, desk.config.agents)):
        raise SetupError(f"No agent in {desk_file.path} has knowledge. Add `knowledge` to one.")
    return desk


async def index_local_files(desk_path: Path) -> None:
    """Fill the disk cache. It imports none of the desk's code, which may need secrets."""
    desk_file = DeskFile(desk_path)
    if desk_file.config.embeddings:
        print("The desk sets `embeddings`, so there is no model to fetch. Workers embed once, and share through Redis.")
        return
    await asyncio.to_thread(DEFAULT_EMBEDDER.embed_texts, PROBE_TEXTS)
    knowledge = build_knowledge_base(desk_file, DEFAULT_EMBEDDER, load_function=lambda reference, key_path: list)
    sources = [source for source in knowledge.list_sources() if source.is_local]
    for warning in await index_sources(knowledge, sources):
        print(warning, file=sys.stderr)
    for source in sources:
        print(_describe_documents(source.label, source.documents))
    for agent in desk_file.config.agents.values():
        examples = agent.examples
        if isinstance(examples, str):
            examples = read_examples(resolve_path(desk_file.directory, examples))
        await asyncio.to_thread(embed_with_disk_cache, DEFAULT_EMBEDDER, examples)
    print(f"The model and the vectors are in {get_cache_directory()}.")


async def check_local_files(desk: Desk) -> list[str]:
    """Parse every local file, and return the warnings."""
    warnings = []
    for source in desk.knowledge.list_sources():
        if source.is_local:
            warnings += (await sync_source(source.connect(), {}, NullEmbedder())).format_warnings(source.label)
    return list(dict.fromkeys(warnings))


async def diagnose_knowledge(desk: Desk) -> AsyncIterator[tuple[Literal["ok", "FAIL"], str]]:
    """Call the embedding model, and list each source without embedding or storing it."""
    try:
        await asyncio.to_thread(desk.embedder.embed_texts, PROBE_TEXTS)
        yield "ok", f"The embedding model {desk.embedder.model_id} responds."
    except (SetupError, EmbeddingError) as error:
        yield "FAIL", str(error)
    for source in desk.knowledge.list_sources():
        try:
            async with asyncio.timeout(None if source.is_local else DOCTOR_TIMEOUT_SECONDS):
                result = await sync_source(source.connect(), {}, NullEmbedder())
        except SetupError as error:
            yield "FAIL", f"{source.label}: {error}"
        except TimeoutError:
            yield (
                "ok",
                f"{source.label} returned no error in {DOCTOR_TIMEOUT_SECONDS} s. The listing was stopped.",
            )
        else:
            yield "ok", _describe_documents(source.label, result.documents)
            for warning in result.format_warnings(source.label):
                yield "FAIL", warning


def remove_control_characters(text: str) -> str:
    """A document must not be able to send escape sequences to the terminal."""
    return CONTROL_CHARACTER_PATTERN.sub("", text)


def _describe_documents(source_label: str, documents: Mapping[str, IndexedDocument]) -> str:
    passage_counts = [len(document.passages) for document in documents.values() if document.passages]
    return f"{source_label}: documents: {len(passage_counts):,}, passages: {sum(passage_counts):,}."

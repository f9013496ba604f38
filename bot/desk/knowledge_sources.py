"""Builds the embedder and the knowledge sources that desk.yml configures."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from bot.desk.config.knowledge import KnowledgeConfig
from bot.desk.config.yaml_loader import KeyPath
from bot.desk.desk import get_agent_audiences
from bot.desk.file import DeskFile
from bot.desk.model_factory import get_api_key_variable
from bot.embeddings.embedder import Embedder
from bot.embeddings.message_cache import DEFAULT_EMBEDDER, CachingEmbedder
from bot.knowledge.base import KnowledgeBase, KnowledgeSource
from bot.knowledge.sources import DocumentSource
from bot.text.files import resolve_path

DEFAULT_EMBEDDING_TIMEOUT_SECONDS = 10
FunctionLoader = Callable[[str, KeyPath], Callable[[], Any]]


def create_embedder(desk_file: DeskFile) -> Embedder:
    if not (config := desk_file.config.embeddings):
        return DEFAULT_EMBEDDER
    from bot.embeddings.remote import OpenAIEmbedder

    base_url = str(config.base_url or os.environ.get("OPENAI_BASE_URL", "")).strip()
    variable = get_api_key_variable(config)
    api_key = os.environ.get(variable, "").strip() if variable else ""
    if variable and (config.api_key_env or not base_url):
        api_key = desk_file.require_variable(variable, ("embeddings",))
    has_timeout = "timeout" in config.model_fields_set
    return CachingEmbedder(
        OpenAIEmbedder(
            config.name,
            base_url=base_url,
            api_key=api_key,
            timeout_seconds=config.timeout.total_seconds() if has_timeout else DEFAULT_EMBEDDING_TIMEOUT_SECONDS,
            headers=config.headers,
            settings=config.settings,
        )
    )


def build_knowledge_base(desk_file: DeskFile, embedder: Embedder, load_function: FunctionLoader) -> KnowledgeBase:
    """Register each agent's sources. No document or secret is read yet."""
    knowledge = KnowledgeBase(embedder)
    for agent_name, agent in desk_file.config.agents.items():
        for index, entry in enumerate(agent.knowledge):
            key_path = ("agents", agent_name, "knowledge", index)
            if entry.path and not (path := resolve_path(desk_file.directory, entry.path)).exists():
                raise desk_file.build_error(key_path, f"{path} does not exist. Name a file or a directory.")
            function = load_function(entry.source, (*key_path, "source")) if entry.source else None
            source = KnowledgeSource(
                entry.label,
                entry.model_dump_json(exclude={"audience", "refresh"}, exclude_defaults=True),
                partial(_create_source, desk_file, entry, key_path, function),
                None if entry.path else entry.refresh.total_seconds(),
            )
            knowledge.add_source(
                agent_name, source, entry.audience or get_agent_audiences(desk_file.config, agent_name)
            )
    return knowledge


def _create_source(
    desk_file: DeskFile, entry: KnowledgeConfig, key_path: KeyPath, function: Callable[[], Any] | None
) -> DocumentSource:
    # Each connector is imported on first use, which keeps startup fast.
    if entry.path:
        from bot.knowledge.connectors.directory import DirectorySource

        return DirectorySource(resolve_path(desk_file.directory, entry.path), entry.url)
    if function:
        from bot.knowledge.connectors.function import FunctionSource

        return FunctionSource(function)
    if entry.website:
        from bot.knowledge.connectors.website import WebsiteSource

        return WebsiteSource(str(entry.website))
    token = desk_file.require_variable(entry.token_env or "", (*key_path, "token_env"))
    if entry.confluence:
        from bot.knowledge.connectors.confluence import ConfluenceSource

        user = desk_file.require_variable(entry.user_env or "", (*key_path, "user_env"))
        return ConfluenceSource(str(entry.confluence), entry.spaces, user, token)
    from bot.knowledge.connectors.notion import API_URL, NotionSource

    return NotionSource(entry.notion, token, entry.url or API_URL)

"""A loaded desk: its configuration, agents, queues and phrases."""

from dataclasses import dataclass, field
from functools import cached_property

from bot.desk.config.models import DeskConfig
from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.phrases import load_default_phrases
from bot.desk.queues import Queue, resolve_queues
from bot.desk.users import Audience
from bot.embeddings.embedder import Embedder
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.knowledge.base import KnowledgeBase
from handoff import Team

ALL_AUDIENCES: list[Audience] = ["members", "guests", "external"]
ALL_AGENTS_KEY = "*"


@dataclass
class Desk:
    config: DeskConfig
    team: Team
    examples: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    paused_agents: set[str] = field(default_factory=set)  # A copy of the store's set, at most one poll interval old.
    embedder: Embedder = DEFAULT_EMBEDDER
    knowledge: KnowledgeBase = field(default_factory=KnowledgeBase)

    @cached_property
    def phrases(self) -> dict[str, str]:
        return load_default_phrases() | self.config.phrases

    @cached_property
    def assignable_agents(self) -> list[str]:
        return self.config.list_assignable_agents()

    @cached_property
    def queues(self) -> dict[str, Queue]:
        return resolve_queues(self.config)

    @cached_property
    def has_private_queues(self) -> bool:
        return any(queue.is_private for queue in self.queues.values())

    def format_phrase(self, phrase_key: str, /, **values: object) -> str:
        return self.phrases[phrase_key].format(**values)

    def get_display_name(self, agent_name: str) -> str:
        """Also accepts an agent that has been removed from the desk, since stored runs may name it."""
        agent = self.config.agents.get(agent_name)
        return (agent and agent.name) or _format_key(agent_name)

    def get_queue_display_name(self, queue_name: str) -> str:
        if queue_name == DEFAULT_QUEUE_NAME:
            return self.format_phrase("default_queue")
        queue = self.queues.get(queue_name)
        return (queue and queue.config.name) or _format_key(queue_name)

    def get_queue(self, queue_name: str) -> Queue:
        """A queue that has been removed from the desk gets the default queue's settings."""
        return self.queues.get(queue_name) or self.queues[DEFAULT_QUEUE_NAME]

    def get_agent_queue(self, agent_name: str) -> Queue:
        """An agent that has been removed is about to be replaced by the start agent."""
        agents = self.config.agents
        return self.queues[(agents.get(agent_name) or agents[self.config.start]).queue]

    def find_queue_agent(self, queue_name: str) -> str | None:
        """The first specialist of the queue."""
        specialists = (name for name in self.assignable_agents if name != self.config.start)
        return next((name for name in specialists if self.config.agents[name].queue == queue_name), None)

    def get_on_call_mentions(self, agent_name: str, queue_name: str) -> tuple[str, ...]:
        agent = self.config.agents.get(agent_name)
        if agent and agent.on_call and agent.queue == queue_name:
            return tuple(agent.on_call)
        return tuple(self.get_queue(queue_name).config.on_call)

    def is_paused(self, agent_name: str) -> bool:
        return ALL_AGENTS_KEY in self.paused_agents or agent_name in self.paused_agents

    def is_in_suggest_mode(self, agent_name: str) -> bool:
        agent = self.config.agents.get(agent_name)
        return ((agent and agent.mode) or self.config.mode) == "suggest"


def get_agent_audiences(config: DeskConfig, agent_name: str) -> list[Audience]:
    """A start agent with no tools or knowledge serves everyone, so that a guest can at least reach staff."""
    agent = config.agents.get(agent_name)
    if agent is None:
        return ALL_AUDIENCES  # It has been removed, and is about to be replaced by the start agent.
    has_nothing_to_disclose = agent_name == config.start and not (agent.tools or agent.knowledge or agent.mcp)
    return agent.audience or (ALL_AUDIENCES if has_nothing_to_disclose else config.audience)


def _format_key(key: str) -> str:
    return key[:1].upper() + key[1:].replace("_", " ")

"""Builds a desk's agents from its desk.yml."""

import asyncio
import inspect
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC
from functools import partial
from typing import Any

from pydantic import BaseModel

from bot.desk import builtin_tools
from bot.desk.code_loader import CodeLoader
from bot.desk.config.models import AgentConfig, HandoffConfig, ModelConfig
from bot.desk.config.yaml_loader import KeyPath
from bot.desk.desk import Desk, get_agent_audiences
from bot.desk.file import DeskFile
from bot.desk.knowledge_sources import build_knowledge_base, create_embedder
from bot.desk.knowledge_tool import KNOWLEDGE_PROMPT, AgentKnowledge, is_routing_only
from bot.desk.suggest_mode import restrict_to_read_only
from bot.desk.users import User
from bot.embeddings.embedder import Embedder
from bot.embeddings.similarity import compute_similarity
from bot.errors import SetupError
from bot.knowledge.indexing import index_sources
from bot.text.files import read_examples, resolve_path
from bot.text.suggestions import format_suggestion
from handoff import Agent, Context, Fallback, Filter, Guard, Handoff, Model, Team, Tool, filters, tool
from handoff.tools import validate_callback

SAME_QUESTION_THRESHOLD = 0.8
MAX_FILE_NAME_LENGTH = 255
BOOLEAN_LITERALS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
FILTERS_BY_NAME = {"user_messages_only": filters.user_messages_only, "without_tools": filters.without_tools}
ModelFactory = Callable[[ModelConfig], Model]
McpTools = Mapping[str, Sequence[Tool]]


def build_desk(
    desk_file: DeskFile,
    create_model: ModelFactory,
    mcp_tools: McpTools | None = None,
    *,
    index_knowledge: bool = True,
    embedder: Embedder | None = None,
    clock: Callable[[], float] = time.time,
) -> Desk:
    """Import the desk's code and build its agents. This blocks, so a running service calls it in a thread.

    With `index_knowledge`, every source is fetched once. `embedder` replaces the one that the desk configures.
    """
    desk = _DeskBuilder(desk_file, create_model, mcp_tools or {}, embedder or create_embedder(desk_file), clock).build()
    if index_knowledge and (sources := desk.knowledge.list_sources()):
        with ThreadPoolExecutor(1) as executor:  # The calling thread may already run an event loop.
            desk.warnings += executor.submit(asyncio.run, index_sources(desk.knowledge, sources)).result()
            executor.submit(asyncio.run, desk.knowledge.rebuild_retrievers()).result()
    return desk


class _DeskBuilder:
    def __init__(
        self,
        desk_file: DeskFile,
        create_model: ModelFactory,
        mcp_tools: McpTools,
        embedder: Embedder,
        clock: Callable[[], float],
    ) -> None:
        self._file = desk_file
        self._config = desk_file.config
        self._create_model = create_model
        self._mcp_tools = mcp_tools
        self._clock = clock
        self._code_loader = CodeLoader(desk_file)
        self._knowledge = build_knowledge_base(desk_file, embedder, self._load_callback)
        self._paused_agents: set[str] = set()
        self._warnings: list[str] = []
        self._agents = {key: self._build_agent(key, agent) for key, agent in self._config.agents.items()}

    def build(self) -> Desk:
        config = self._config
        for key, agent in config.agents.items():
            try:
                self._attach_tools_and_handoffs(key, agent)
            except (TypeError, ValueError) as error:
                raise self._file.build_error(("agents", key), str(error)) from None
        restrict_to_read_only(
            [self._agents[key] for key, agent in config.agents.items() if (agent.mode or config.mode) == "suggest"]
        )
        team = Team(
            self._agents[config.start],
            others=list(self._agents.values()),
            history=config.history,
            context_filter=self._load_filter(config.context_filter, ("context_filter",)),
            max_handoff_depth=config.max_handoff_depth,
            max_steps=config.max_steps,
            similarity=partial(_compute_similarity_in_thread, self._knowledge.embedder),
            same_question_at=SAME_QUESTION_THRESHOLD,
        )
        examples = {key: self._load_examples(key, agent) for key, agent in config.agents.items()}
        return Desk(
            config,
            team,
            examples,
            list(dict.fromkeys(self._warnings)),
            self._paused_agents,
            embedder=self._knowledge.embedder,
            knowledge=self._knowledge,
        )

    def _build_agent(self, key: str, config: AgentConfig) -> Agent:
        key_path = ("agents", key)
        model = self._build_model(config.model, key_path) if config.model else self._build_model(self._config.model, ())
        if self._config.fallback:
            model = Fallback(model, self._build_model(self._config.fallback, (), "fallback"))
        time_zone = self._config.hours.time_zone if self._config.hours else UTC
        knowledge = AgentKnowledge(key, self._knowledge, bool(config.knowledge), self._clock, time_zone)
        return Agent(
            key,
            "\n\n".join(
                [builtin_tools.DESK_PROMPT, *([KNOWLEDGE_PROMPT] if config.knowledge else []), config.instructions]
            ),
            description=config.description,
            model=model,
            tools=[knowledge.build_search_tool()] if config.knowledge else [],
            terminal=config.terminal,
            input_guards=self._load_guards(config.input_guards, (*key_path, "input_guards")),
            output_guards=self._load_guards(config.output_guards, (*key_path, "output_guards")),
            recall=None if is_routing_only(self._config, key) else knowledge.build_request_note,
            procedure=config.procedure,
            done_when=config.done_when,
        )

    def _build_model(self, config: ModelConfig, key_path: KeyPath, key: str = "model") -> Model:
        try:
            return self._create_model(config)
        except SetupError as error:
            raise self._file.build_error((*key_path, key), str(error)) from None

    def _attach_tools_and_handoffs(self, key: str, config: AgentConfig) -> None:
        """Tools and handoffs refer to other agents, so they are added after all agents exist."""
        agent, key_path = self._agents[key], ("agents", key)
        agent.tools = [
            *(self._load_tool(name, (*key_path, "tools", index)) for index, name in enumerate(config.tools)),
            *self._mcp_tools.get(key, ()),
            *agent.tools,
            *(self._agents[name].as_tool(enabled=self._build_delegation_predicate(name)) for name in config.delegates),
            *builtin_tools.BUILTIN_TOOLS,
        ]
        agent.handoffs = [
            self._build_handoff(edge, (*key_path, "handoffs", index)) for index, edge in enumerate(config.handoffs)
        ]
        agent.output_guards = [*agent.output_guards, builtin_tools.detect_false_promise]
        agent.reviewer = self._agents[config.reviewer] if config.reviewer else None
        agent.validate()

    def _build_delegation_predicate(self, key: str) -> Callable[[Context[User]], bool]:
        audiences = get_agent_audiences(self._config, key)
        return lambda ctx: ctx.app.audience in audiences and key not in self._paused_agents

    def _build_handoff(self, config: HandoffConfig, key_path: KeyPath) -> Handoff:
        is_enabled = self._build_enabled_predicate(config.enabled, (*key_path, "enabled"))
        audiences = {audience for key in config.to for audience in get_agent_audiences(self._config, key)}
        input_type = (
            self._code_loader.resolve_reference(config.input_type, (*key_path, "input_type"))
            if config.input_type
            else None
        )
        if input_type and not (isinstance(input_type, type) and issubclass(input_type, BaseModel)):
            raise self._file.build_error(
                (*key_path, "input_type"), f"Make {config.input_type} a subclass of pydantic's BaseModel."
            )
        return Handoff(
            [self._agents[key] for key in config.to],
            tool_name=config.tool_name,
            description=config.description,
            context_filter=self._load_filter(config.context_filter, (*key_path, "context_filter")),
            history=config.history,
            input_type=input_type,
            on_handoff=self._load_callback(config.on_handoff, (*key_path, "on_handoff"), "ctx", "input"),
            enabled=lambda ctx: ctx.app.audience in audiences and is_enabled(ctx),
            choose=self._load_callback(config.choose, (*key_path, "choose"), "ctx", "input"),
        )

    def _build_enabled_predicate(self, value: str, key_path: KeyPath) -> Callable[[Context[User]], Any]:
        if (constant := BOOLEAN_LITERALS.get(value.lower())) is not None:
            return lambda ctx: constant
        function: Callable[[Context[User]], Any] = self._load_callback(value, key_path, "ctx")
        if inspect.iscoroutinefunction(function):  # A coroutine object is always truthy.
            raise self._file.build_error(
                key_path, f"{value} is called before each step and is not awaited. Remove its `async`."
            )
        return function

    def _load_guards(self, references: list[str], key_path: KeyPath) -> list[Guard]:
        return [self._load_callback(name, (*key_path, index), "text", "ctx") for index, name in enumerate(references)]

    def _load_callback(self, reference: str | None, key_path: KeyPath, *parameters: str) -> Any:
        if reference is None:
            return None
        function = self._load_function(reference, key_path)
        try:
            validate_callback(reference, function, *parameters)
        except (TypeError, ValueError):
            raise self._file.build_error(key_path, f"Make {reference} take ({', '.join(parameters)}).") from None
        return function

    def _load_function(self, reference: str, key_path: KeyPath) -> Any:
        function = self._code_loader.resolve_reference(reference, key_path)
        if not callable(function):
            raise self._file.build_error(key_path, f"{reference} is not a function. Name one that is.")
        return function

    def _load_tool(self, reference: str, key_path: KeyPath) -> Tool:
        function = self._load_function(reference, key_path)
        try:
            return function if isinstance(function, Tool) else tool(function)
        except Exception as error:  # Evaluating its annotations runs the desk's code.
            cause = str(error).partition("\n")[0]
            raise self._file.build_error(key_path, f"{reference} cannot be a tool. {cause}") from None

    def _load_filter(self, reference: str | None, key_path: KeyPath) -> Filter | None:
        if reference is None:
            return None
        if match := re.fullmatch(r"last_messages\( *([1-9]\d*) *\)", reference):
            return filters.last_messages(int(match[1]))
        if reference not in FILTERS_BY_NAME and "." not in reference:
            fix = format_suggestion(reference, [*FILTERS_BY_NAME, "last_messages(5)", "module.function"])
            raise self._file.build_error(key_path, f"There is no filter {reference!r}. {fix}")
        return FILTERS_BY_NAME.get(reference) or self._load_callback(reference, key_path, "messages", "ctx")

    def _load_examples(self, key: str, config: AgentConfig) -> list[str]:
        if isinstance(config.examples, list):
            return config.examples
        path = resolve_path(self._file.directory, config.examples)
        if len(config.examples) > MAX_FILE_NAME_LENGTH or not path.is_file():
            fix = "Name a file with one example a line, or write a list: [first, second]."
            raise self._file.build_error(("agents", key, "examples"), f"There is no file {config.examples!r}. {fix}")
        try:
            examples = read_examples(path)
        except SetupError as error:
            raise self._file.build_error(("agents", key, "examples"), str(error)) from None
        if not examples:
            self._warnings.append(f"{path} has no examples. Write one a line, or remove it from the desk.")
        return examples


async def _compute_similarity_in_thread(embedder: Embedder, first_text: str, second_text: str) -> float:
    return await asyncio.to_thread(compute_similarity, embedder, first_text, second_text)

"""The agents of a run, and the settings that they share."""

import inspect
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, TypedDict

from handoff.agents import WRONG_TEAM_TOOL_SPEC, Agent, Handoff, validate_transfer_options
from handoff.events import History
from handoff.filters import Filter
from handoff.models import Model, Reply, Request
from handoff.rules import compute_word_overlap
from handoff.tools import Context, Enabled, Tool, ToolSpec

DEFAULT_MODEL = "gpt-6-sol"  # Later models accept no tools on Chat Completions.

ModelCaller = Callable[[Model, Request, Context[Any]], Awaitable[Reply]]


class TeamOptions(TypedDict, total=False):
    """The fields of `Team` that `run` takes as keyword arguments."""

    model: Model | str
    others: Sequence[Agent]
    history: History
    context_filter: Filter | None
    max_handoff_depth: int
    max_steps: int
    max_messages: int
    max_characters: int
    similarity: Callable[[str, str], float | Awaitable[float]]
    same_question_at: float
    router: Callable[[Context[Any]], Awaitable[str | None]] | None


@dataclass
class Team:
    start: Agent
    _: KW_ONLY
    model: Model | str = DEFAULT_MODEL  # For agents without a `model`.
    others: Sequence[Agent] = ()  # Agents that no handoff leads to.
    history: History = "full"
    context_filter: Filter | None = None
    max_handoff_depth: int = 3
    max_steps: int = 50
    max_messages: int = 200
    max_characters: int = 300_000
    similarity: Callable[[str, str], float | Awaitable[float]] = compute_word_overlap
    same_question_at: float = 0.8
    router: Callable[[Context[Any]], Awaitable[str | None]] | None = None  # May name the first transfer's target.
    call_model: ModelCaller | None = None  # If set, it is called in place of `model.step(request)`.
    delegation_depth: int = 0  # The number of delegations that enclose this team's turn.

    def __post_init__(self) -> None:
        if not isinstance(self.start, Agent):
            raise TypeError(f"A run starts at an Agent, not at {self.start!r}.")
        validate_transfer_options(self.history, self.context_filter)
        self.agents: dict[str, Agent] = {}
        reachable_agents = [self.start, *self.others]
        for agent in reachable_agents:
            if agent.name not in self.agents:
                agent.validate()
                self.agents[agent.name] = agent
                reachable_agents += [target for edge in agent.edges for target in edge.targets]
            elif self.agents[agent.name] is not agent:
                raise ValueError(f"Two agents are named {agent.name!r}. Rename one: a saved run finds them by name.")

    def resolve_model(self, agent: Agent) -> Model:
        model = agent.model or self.model
        if isinstance(model, str):
            return _get_cached_openai_model(model, os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY"))
        if not hasattr(model, "step"):
            raise TypeError(f"Agent {agent.name!r}: give a model's name or an object with `step`, not {model!r}.")
        return model

    def get_available_tools(self, ctx: Context[Any]) -> dict[str, tuple[ToolSpec, Tool | Handoff | None]]:
        """The current agent's tools and handoffs by name. The second item is None for wrong_team."""
        agent = self.agents[ctx.state.agent_name]
        available_tools: dict[str, tuple[ToolSpec, Tool | Handoff | None]] = {}
        for tool in agent.tools:
            if _is_enabled(tool.enabled, ctx):
                available_tools[tool.spec.name] = tool.spec, tool
        for edge in agent.edges:
            if _is_enabled(edge.enabled, ctx):
                has_brief = (edge.history or self.history) == "brief"
                available_tools[edge.tool_name] = edge.spec_with_brief if has_brief else edge.spec, edge
        # Listed even when a rule would refuse it: a changed tool list would invalidate the provider's prompt cache.
        if agent is not self.start and not agent.terminal:
            available_tools[WRONG_TEAM_TOOL_SPEC.name] = WRONG_TEAM_TOOL_SPEC, None
        return available_tools


def _is_enabled(enabled: Enabled, ctx: Context[Any]) -> bool:
    result: Any = enabled(ctx) if callable(enabled) else enabled
    if inspect.iscoroutine(result):  # A coroutine is always truthy.
        result.close()
        raise TypeError("`enabled` runs before every step, so it must be a plain function, not an async one.")
    return bool(result)


@cache
def _get_cached_openai_model(name: str, base_url: str | None, api_key: str | None) -> Model:
    from handoff.openai import OpenAIModel  # Imported late, because the openai package is slow to import.

    return OpenAIModel(name, base_url=base_url or None, api_key=api_key)

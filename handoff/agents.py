"""Agents, and the handoffs between them."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache, cached_property
from typing import Any, get_args

from pydantic import BaseModel

from handoff.events import History
from handoff.filters import Filter
from handoff.models import Model
from handoff.tools import (
    Context,
    Enabled,
    Tool,
    ToolSpec,
    invoke_callback,
    strip_schema_titles,
    tool,
    validate_callback,
)


@dataclass(frozen=True)
class GuardViolation:
    """Why a guard rejects a text. `code` becomes `Stopped.guard_code`, so that callers need not compare `reason`."""

    reason: str
    code: str = ""


GuardResult = GuardViolation | str | None  # None accepts the text.
Guard = Callable[[str, Context[Any]], GuardResult | Awaitable[GuardResult]]

HANDOFF_PROMPT = (
    "You are one of several agents. A transfer tool gives the conversation to another, who answers in your place. "
    "Transfer without announcing it, and only when the request is theirs."
)
REASON_SCHEMA = {"reason": {"type": "string", "description": "Why, in a few words."}}
BRIEF_SCHEMA = {
    "summary": {"type": "string", "description": "What is known and done, if the last messages do not say."},
    "artifact_ids": {"type": "array", "items": {"type": "string"}, "description": "Ids, copied exactly."},
    "policy_quotes": {"type": "array", "items": {"type": "string"}, "description": "Policy text, copied exactly."},
}
WRONG_TEAM_TOOL_SPEC = ToolSpec(
    "wrong_team",
    "Send a new request that is not your subject back to be routed. Not for one that was just transferred to you.",
    {"type": "object", "properties": REASON_SCHEMA, "required": ["reason"]},
)


def handoff_tool_name(name: str, prefix: str = "transfer_to_") -> str:
    """A valid tool name for any agent name. If characters are dropped, a digest keeps the names distinct."""
    decomposed_name = unicodedata.normalize("NFKD", name.casefold())
    unaccented_name = "".join(character for character in decomposed_name if not unicodedata.combining(character))
    slug = re.sub(r"[^a-z0-9]+", "_", unaccented_name).strip("_")
    if slug and unaccented_name.isascii() and len(prefix + slug) <= 64:
        return prefix + slug
    return f"{(prefix + slug)[:55].rstrip('_')}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@cache
def build_output_schema(output_type: type[BaseModel]) -> dict[str, Any]:
    return strip_schema_titles(output_type.model_json_schema())


def validate_transfer_options(history: History | None, context_filter: Filter | None) -> None:
    validate_callback("context_filter", context_filter, "messages", "ctx")
    if history not in (None, *get_args(History)):
        if not isinstance(history, str):
            raise TypeError("history names what a transfer passes on. Pass earlier messages as the input of run().")
        raise ValueError(f"history is {history!r}. Choose one of: {', '.join(get_args(History))}.")


@dataclass(eq=False)
class Handoff:
    """A transfer tool. It leads to one agent, or to the one of several that `choose(ctx, input)` returns."""

    target: "Agent | list[Agent]"
    _: KW_ONLY
    tool_name: str = ""
    description: str = ""
    context_filter: Filter | None = None
    history: History | None = None
    input_type: type[BaseModel] | None = None
    on_handoff: Callable[[Context[Any], Any], Any] | None = None
    enabled: Enabled = True
    choose: Callable[[Context[Any], Any], Any] | None = None

    def __post_init__(self) -> None:
        self.targets = list(self.target) if isinstance(self.target, list) else [self.target]
        if not all(isinstance(target, Agent) for target in self.targets):
            raise TypeError(f"A handoff leads to an Agent, not to {self.target!r}.")
        if len(self.targets) != 1 and not (self.targets and self.choose and self.tool_name):
            raise ValueError("A handoff needs one target, or several together with `choose` and `tool_name`.")
        if self.input_type and not (isinstance(self.input_type, type) and issubclass(self.input_type, BaseModel)):
            raise TypeError(f"input_type must be a subclass of pydantic's BaseModel, not {self.input_type!r}.")
        validate_transfer_options(self.history, self.context_filter)
        validate_callback("on_handoff", self.on_handoff, "ctx", "input")
        validate_callback("choose", self.choose, "ctx", "input")
        self.tool_name = self.tool_name or handoff_tool_name(self.targets[0].name)
        self.spec = self._build_tool_spec(REASON_SCHEMA)
        self.spec_with_brief = self._build_tool_spec(REASON_SCHEMA | BRIEF_SCHEMA)

    def get_target_name(self, chosen_target: "Agent | str") -> str:
        for target in self.targets:
            if chosen_target in (target, target.name):
                return target.name
        raise LookupError(f"{getattr(chosen_target, 'name', chosen_target)!r} is not a target of {self.tool_name}")

    def _build_tool_spec(self, properties: dict[str, Any]) -> ToolSpec:
        first_sentence = self.description or f"Transfer to {' or '.join(target.name for target in self.targets)}."
        schema = strip_schema_titles(self.input_type.model_json_schema()) if self.input_type else {}
        schema["type"] = "object"
        schema["properties"] = properties | schema.get("properties", {})
        schema["required"] = sorted({"reason", *schema.get("required", ())})
        description = " ".join([first_sentence, *(target.description for target in self.targets)]).strip()
        return ToolSpec(self.tool_name, description, schema)


@dataclass(eq=False)
class Agent:
    name: str
    instructions: str | Callable[[Context[Any]], str | Awaitable[str]] = ""
    _: KW_ONLY
    description: str = ""
    model: Model | str | None = None
    tools: list[Tool] = field(default_factory=list)
    handoffs: "list[Agent | Handoff]" = field(default_factory=list, repr=False)
    terminal: bool = False
    input_guards: Sequence[Guard] = ()
    output_guards: Sequence[Guard] = ()
    recall: Callable[[str, Context[Any]], Any] | None = None  # Returns context for each new request.
    procedure: Sequence[str] = ()
    done_when: str = ""
    reviewer: "Agent | None" = None
    output_type: type[BaseModel] | None = None

    def __post_init__(self) -> None:
        self.validate()
        if callable(self.instructions):
            validate_callback(f"Agent {self.name!r}: instructions", self.instructions, "ctx")
        if self.output_type and not (isinstance(self.output_type, type) and issubclass(self.output_type, BaseModel)):
            raise TypeError(f"output_type must be a subclass of pydantic's BaseModel, not {self.output_type!r}.")
        for guard in (*self.input_guards, *self.output_guards):
            validate_callback(f"Agent {self.name!r}: a guard", guard, "text", "ctx")

    def validate(self) -> None:
        """`Team` calls this again, because a cycle of handoffs is closed after its agents are constructed."""
        has_instructions = isinstance(self.instructions, str) or callable(self.instructions)
        if not (isinstance(self.name, str) and self.name.strip() and has_instructions):
            raise TypeError(f"Agent {self.name!r}: give a name as text, and instructions as text or a function of ctx.")
        for name, (item_type, expected_items) in LIST_FIELD_TYPES.items():
            items = getattr(self, name)
            if not isinstance(items, (list, tuple)) or (
                items and not all(isinstance(item, item_type) for item in items)
            ):
                raise TypeError(f"Agent {self.name!r}: {name} must be a list of {expected_items}, not {items!r}.")
        if self.terminal and self.handoffs:
            raise ValueError(f"Agent {self.name!r} is terminal but has handoffs. Remove one or the other.")
        owners = {WRONG_TEAM_TOOL_SPEC.name: "the built-in tool"}
        tool_names = [(item.spec.name, "a tool") for item in self.tools]
        handoff_names = [(edge.tool_name, f"the handoff to {edge.targets[0].name!r}") for edge in self.edges]
        for name, owner in tool_names + handoff_names:
            if name in owners:
                raise ValueError(
                    f"Agent {self.name!r}: {owners[name]} and {owner} are both called {name!r}. "
                    "Rename one, or give the handoff a tool_name."
                )
            owners[name] = owner

    @property
    def edges(self) -> list[Handoff]:
        return [edge if isinstance(edge, Handoff) else edge._default_handoff for edge in self.handoffs]

    @cached_property
    def _default_handoff(self) -> Handoff:
        return Handoff(self)

    @property
    def review_criteria(self) -> str:
        """`procedure` and `done_when`, as both this agent and its reviewer read them."""
        if not (self.procedure or self.done_when):
            return ""
        steps = "\n".join(f"{number}. {step}" for number, step in enumerate(self.procedure, 1))
        parts = [steps and f"Follow these steps in order:\n{steps}", self.done_when and f"Done when: {self.done_when}"]
        return "\n\n".join(filter(None, parts))

    @property
    def output_schema(self) -> dict[str, Any] | None:
        return build_output_schema(self.output_type) if self.output_type else None

    async def build_prompt(self, ctx: Context[Any]) -> str:
        instructions = self.instructions
        if callable(instructions):
            instructions = await invoke_callback(instructions, ctx, source="instructions")
        if not isinstance(instructions, str):
            raise TypeError(f"Agent {self.name!r}: instructions returned {type(instructions).__name__}, not str.")
        parts = [HANDOFF_PROMPT if self.handoffs else "", instructions, self.review_criteria]
        if schema := self.output_schema:  # Repeated in the prompt, because some servers ignore the request's field.
            parts.append(f"Give your answer as JSON only, matching this schema: {json.dumps(schema)}")
        return "\n\n".join(filter(None, parts))

    def as_tool(self, name: str = "", description: str = "", enabled: Enabled = True) -> Tool:
        """Return a tool that delegates a task to this agent, which reads the task and no other message."""

        def receive_task(task: str) -> str:
            return task

        default_description = f"Give {self.name} a self-contained task and get its report. {self.description}".strip()
        name, description = name or handoff_tool_name(self.name, "ask_"), description or default_description
        return replace(tool(receive_task, name=name, description=description, enabled=enabled), delegate=self)


LIST_FIELD_TYPES: dict[str, tuple[Any, str]] = {
    "tools": (Tool, "functions that have @tool above them, or results of agent.as_tool()"),
    "handoffs": (Agent | Handoff, "Agent or Handoff objects"),
    "input_guards": (Callable, "functions"),
    "output_guards": (Callable, "functions"),
    "procedure": (str, "steps"),
}

"""Python functions as tools."""

import asyncio
import hashlib
import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Generic, TypedDict, TypeVar, Unpack, get_origin, get_type_hints, overload

import anyio.to_thread
import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, create_model

from handoff.errors import log_error
from handoff.events import Event
from handoff.messages import Call
from handoff.reducer import apply
from handoff.state import State

App = TypeVar("App")
DEFAULT_TIMEOUT_SECONDS = 60.0  # For a tool, a guard, a filter or a callback.


@dataclass(frozen=True)
class Context(Generic[App]):
    """Data for tools and callbacks that the model does not read. A tool gets it through a parameter of this type."""

    app: App
    state: State

    @property
    def call_key(self) -> str:
        """The same for each attempt at the running call: an idempotency key for other systems."""
        state, turn = self.state, self.state.turn
        if turn.running_call_id:
            return turn.call_key or f"{state.run_id}:{turn.running_call_id}"  # A format-1 ToolStarted has no key.
        return self.derive_call_key(Call(name=state.agent_name, id=f"step_{state.call_count}_{len(state.history)}"))

    @property
    def approved_by(self) -> str:
        """`Decided.by` of the running call's approval. Empty if the call needed none."""
        turn = self.state.turn
        return turn.approved_by if turn.running_call_id and turn.running_call_id == turn.approved_call_id else ""

    def derive_call_key(self, call: Call) -> str:
        """The digest distinguishes calls with the same number, after a run id is reused or a state is rewound."""
        state, turn = self.state, self.state.turn
        if turn.running_call_id == call.id:
            return self.call_key
        identity = ascii((call.name, call.arguments, turn.user_message_ids[-1:], turn.user_texts[-1:]))
        return f"{state.run_id}:{call.id}:{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def apply_event(self, event: Event) -> "Context[App]":
        return Context(self.app, apply(self.state, event))


Enabled = bool | Callable[[Context[Any]], bool]
# A function gets the call's validated arguments, and returns references to those who may decide.
Approval = bool | Callable[[Context[Any], dict[str, Any]], Sequence[str] | Awaitable[Sequence[str]]]


@dataclass(frozen=True)
class ToolSpec:
    """A tool's description in a model request."""

    name: str
    description: str
    parameters: dict[str, Any]

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", self.name):
            raise ValueError(f"{self.name!r} cannot name a tool. Use 1 to 64 ASCII letters, digits, _ and -.")


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    function: Callable[..., Any]
    parse_arguments: Callable[[str], dict[str, Any]]  # Converts JSON to keyword arguments, or raises ValueError.
    context_parameter: str | None = None
    idempotent: bool = False
    approval: Approval = False
    final: bool = False  # Runs after the reply's other tools. May end the turn by returning Answered or Stopped.
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    enabled: Enabled = True
    delegate: Any = None  # The Agent, for a tool from `Agent.as_tool`. `handoff.agents` imports this module.
    read_only: bool = False  # Has no side effects. Implies `idempotent`.

    def __post_init__(self) -> None:
        if callable(self.approval):
            validate_callback(f"Tool {self.spec.name!r}: approval", self.approval, "ctx", "arguments")
        if self.read_only:
            object.__setattr__(self, "idempotent", True)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    idempotent: bool
    read_only: bool
    approval: Approval
    final: bool
    timeout: float
    enabled: Enabled


@overload
def tool(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a sync or async function: its annotations give the schema, its docstring the descriptions."""
    if function is None:
        return partial(tool, **options)
    if not callable(function):
        raise TypeError(f"@tool takes a function, not {function!r}. To name a tool, write @tool(name=...).")
    name = options.pop("name", None) or function.__name__
    description, parameter_descriptions = _parse_docstring(inspect.getdoc(function) or "")
    description = options.pop("description", description)
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    for parameter in inspect.signature(function).parameters.values():
        hint = hints.get(parameter.name)
        if hint is None or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"Tool {name!r}: make {parameter.name!r} a named parameter with a type: str, Context...")
        if (get_origin(hint) or hint) is Context:
            options["context_parameter"] = parameter.name
        else:
            # Under an alias, a parameter may be called `json` or `schema` without shadowing pydantic's own.
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"arg_{parameter.name}"] = (Annotated[hint, Field(alias=parameter.name)], default)
    try:
        arguments = create_model(name, __config__=ConfigDict(extra="forbid", coerce_numbers_to_str=True), **fields)
        schema = strip_schema_titles(arguments.model_json_schema())
    except PydanticUserError as error:
        fix = "Give each parameter a type that JSON can hold, and reach other objects through a `Context` parameter."
        raise TypeError(f"Tool {name!r} has a parameter that no model could fill. {fix}") from error
    for parameter_name, parameter_schema in schema["properties"].items():
        if parameter_description := parameter_descriptions.get(parameter_name):
            parameter_schema.setdefault("description", parameter_description)

    def parse_arguments(text: str) -> dict[str, Any]:
        return {key.removeprefix("arg_"): value for key, value in arguments.model_validate_json(text)}

    return Tool(ToolSpec(name, description, schema), function, parse_arguments, **options)


def _parse_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """The docstring without its parameter section, and each parameter's description (Google, NumPy or Sphinx style)."""
    try:
        docstring = docstring_parser.parse(text)
    except docstring_parser.ParseError:
        return text, {}
    if not (parameters := docstring.params):
        return text, {}
    docstring.meta = [section for section in docstring.meta if section not in parameters]
    return docstring_parser.compose(docstring).strip(), {item.arg_name: item.description for item in parameters}


def strip_schema_titles(schema: dict[str, Any]) -> dict[str, Any]:
    """Drop pydantic's titles, which repeat each name and cost tokens."""
    for part in (schema, *schema.get("properties", {}).values()):
        part.pop("title", None)
    return schema


def sanitize_tool_name(name: str) -> str:
    """Limit `name` to the characters and the length that model servers accept."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64]


def validate_callback(label: str, function: Any, *parameters: str) -> None:
    """Checked at construction, because during a turn a wrong signature would be reported as a veto."""
    if function is not None:
        try:
            inspect.signature(function).bind(*parameters)
        except TypeError:
            actual = f"of {inspect.signature(function)}" if callable(function) else repr(function)
            raise TypeError(f"{label} must be a function of ({', '.join(parameters)}), not {actual}.") from None


async def invoke_callback(
    function: Callable[..., Any], *arguments: Any, source: str, timeout: float = DEFAULT_TIMEOUT_SECONDS
) -> Any:
    """Run application code, in a thread unless it is async. An exception is logged under `source` and re-raised."""
    try:
        if inspect.iscoroutinefunction(function):
            async with asyncio.timeout(timeout):
                return await function(*arguments)
        # The pool's slot is acquired first, so that time in its queue does not count toward `timeout`.
        async with anyio.to_thread.current_default_thread_limiter():
            async with asyncio.timeout(timeout) as deadline:
                limiter = anyio.CapacityLimiter(1)
                result = await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=limiter)
        async with asyncio.timeout_at(deadline.when()):
            return await result if isinstance(result, Awaitable) else result
    except Exception as error:
        log_error(source, error)
        raise

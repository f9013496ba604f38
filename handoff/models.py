"""The interface between the loop and a model."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from handoff.errors import redact_secrets
from handoff.messages import Call, Message, ProviderData
from handoff.tools import ToolSpec

# A model calls this at each HTTP 429, before it retries. As a context variable it passes through any model wrapper.
rate_limit_callback: ContextVar[Callable[[], None] | None] = ContextVar("rate_limit_callback", default=None)


@dataclass(frozen=True)
class Request:
    agent: str
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None  # The JSON Schema that an answer's text must match.


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[Call, ...] = ()
    refusal: str | None = None  # Why the model or its provider refused the request.
    is_truncated: bool = False
    provider_data: ProviderData | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    model: str = ""  # The name of the model that replied.


class ModelError(Exception):
    """A model call failed after any retries. The message holds no conversation text, so it is safe to log."""

    def __init__(self, kind: Literal["outage", "too_long", "rejected"], message: str) -> None:
        super().__init__(redact_secrets(message))
        self.kind = kind


class Model(Protocol):
    """May also define `stream(request)`, an async generator of text deltas that ends with the `Reply`."""

    async def step(self, request: Request) -> Reply: ...


async def stream_reply(model: Model, request: Request) -> AsyncIterator[str | Reply]:
    """The text deltas of `model`, if it can stream, and then its reply."""
    if not hasattr(model, "stream"):
        yield await model.step(request)
        return
    item = None
    async for item in model.stream(request):
        yield item
    if not isinstance(item, Reply):
        raise ModelError("outage", f"{type(model).__name__}.stream ended without a Reply")


@dataclass(frozen=True)
class Fallback:
    """Calls `second` if `first` fails, unless the prompt is too long."""

    first: Model
    second: Model

    def __post_init__(self) -> None:
        if isinstance(self.first, str) or isinstance(self.second, str):
            raise TypeError("Fallback takes two models, not names. Write OpenAIModel(name) for each.")

    async def step(self, request: Request) -> Reply:
        try:
            return await self.first.step(request)
        except ModelError as error:
            if error.kind == "too_long":
                raise
            return await self.second.step(request)

    async def stream(self, request: Request) -> AsyncIterator[str | Reply]:
        """Once `first` has yielded text, its failure is final: `second` would not continue that text."""
        has_output = False
        try:
            async for item in stream_reply(self.first, request):
                has_output = True
                yield item
        except ModelError as error:
            if error.kind == "too_long" or has_output:
                raise
            async for item in stream_reply(self.second, request):
                yield item

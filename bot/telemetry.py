"""OpenTelemetry spans, named by the GenAI conventions. They hold names, counts and error types, and never text.

This module imports OpenTelemetry only once it is given a tracer.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from handoff import Model, ModelError, Reply, Request

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

Attributes = Mapping[str, str | int]


@contextmanager
def open_span(
    tracer: "Tracer", name: str, attributes: Attributes, *, is_client: bool = False, is_root: bool = False
) -> Iterator["Span"]:
    """An exception is recorded by its type only, because its message may quote a user."""
    from opentelemetry.context import Context
    from opentelemetry.trace import SpanKind

    with tracer.start_as_current_span(
        name,
        context=Context() if is_root else None,
        kind=SpanKind.CLIENT if is_client else SpanKind.INTERNAL,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except Exception as error:
            record_error(span, error.kind if isinstance(error, ModelError) else type(error).__name__)
            raise


def record_error(span: "Span", error_type: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


class TurnTrace:
    """The root span of a run's current turn. Tasks that the calling task creates meanwhile inherit it."""

    def __init__(self, tracer: "Tracer | None") -> None:
        self._tracer = tracer
        self._message_count: int | None = None
        self._stack: ExitStack | None = None

    def start_turn(self, run_id: str, message_count: int, agent_name: str) -> None:
        """End the previous turn's span and start another, unless `message_count` is unchanged."""
        if self._tracer and message_count != self._message_count:
            self.end_turn()
            self._message_count, self._stack = message_count, ExitStack()
            attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": agent_name,
                "gen_ai.conversation.id": run_id,
            }
            self._stack.enter_context(open_span(self._tracer, f"invoke_agent {agent_name}", attributes, is_root=True))

    def end_turn(self) -> None:
        if self._stack:
            self._stack.close()


@dataclass
class TracedModel:
    model: Model
    tracer: "Tracer"
    model_name: str

    async def step(self, request: Request) -> Reply:
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",  # The API, whichever server implements it.
            "gen_ai.request.model": self.model_name,
            "gen_ai.agent.name": request.agent,
        }
        with open_span(self.tracer, f"chat {self.model_name}", attributes, is_client=True) as span:
            reply = await self.model.step(request)
            span.set_attribute("gen_ai.response.model", reply.model or self.model_name)
            span.set_attribute("gen_ai.usage.input_tokens", reply.input_tokens)
            span.set_attribute("gen_ai.usage.cache_read.input_tokens", reply.cached_input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", reply.output_tokens)
            return reply


def trace_function(function: Callable[..., Any], tracer: "Tracer", name: str, attributes: Attributes) -> Any:
    """Wrap `function` in a span. A sync function stays sync, so that it still runs in a thread."""

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        with open_span(tracer, name, attributes):
            return function(*args, **kwargs)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with open_span(tracer, name, attributes):
            return await function(*args, **kwargs)

    return call_async if inspect.iscoroutinefunction(function) else call_sync

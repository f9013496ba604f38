"""Sets up the OpenTelemetry exporter from the standard `OTEL_*` variables, and instruments the engine."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bot.desk.desk import Desk
from bot.engine.dependencies import EngineDependencies
from bot.engine.transport import Delivered, DeliveryResult, LeasedRun, Transport
from bot.errors import SetupError
from bot.runs.outbox import OutboxItem
from bot.telemetry import TracedModel, open_span, record_error, trace_function
from handoff import Agent, Fallback, Tool

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

SERVICE_NAME = "switchboard"
OTLP_PROTOCOL = "http/protobuf"


@asynccontextmanager
async def instrument_engine(dependencies: EngineDependencies) -> AsyncIterator[EngineDependencies]:
    """Yield `dependencies` with tracing added, or unchanged if no exporter is configured. Flushes spans on exit."""
    if not (exporter_name := _get_exporter_name()):
        yield dependencies
        return
    provider = _create_tracer_provider(exporter_name)
    try:
        tracer = provider.get_tracer(SERVICE_NAME)
        _instrument_agents(dependencies.desk, tracer)
        transports = [TracedTransport(transport, tracer) for transport in dependencies.transports]
        yield replace(dependencies, transports=transports, tracer=tracer)
    finally:
        await asyncio.to_thread(provider.shutdown)


def _read_variable(*names: str) -> str:
    """The value of the first of `names` that is set, in lower case."""
    return next((value for name in names if (value := os.environ.get(name, "").strip().lower())), "")


def _get_exporter_name() -> str | None:
    endpoint = _read_variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    name = _read_variable("OTEL_TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    if name == "none" or _read_variable("OTEL_SDK_DISABLED") == "true":
        return None
    if name not in ("otlp", "console"):
        raise SetupError(f"OTEL_TRACES_EXPORTER is {name!r}. Set it to otlp, console or none.")
    if name == "otlp" and endpoint and not endpoint.startswith(("http://", "https://")):
        raise SetupError("The OTLP endpoint has no scheme. Write OTEL_EXPORTER_OTLP_ENDPOINT as http://HOST:4318.")
    protocol = _read_variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") or OTLP_PROTOCOL
    if name == "otlp" and protocol != OTLP_PROTOCOL:
        raise SetupError(
            f"The OTLP protocol {protocol!r} is not supported. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL={OTLP_PROTOCOL}, "
            "and use the collector's HTTP port, usually 4318."
        )
    return name


def _create_tracer_provider(exporter_name: str) -> "TracerProvider":
    """It is not made the global provider, because other libraries' spans may hold message text."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    resource = Resource.create({"service.name": SERVICE_NAME}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    exporter = OTLPSpanExporter() if exporter_name == "otlp" else ConsoleSpanExporter()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _instrument_agents(desk: Desk, tracer: "Tracer") -> None:
    agents = list(desk.team.agents.values())
    for agent in agents:
        # In suggest mode, delegates and reviewers are copies that `team.agents` does not hold.
        helpers = dict.fromkeys([agent.reviewer, *(tool.delegate for tool in agent.tools)])
        agents += [helper for helper in helpers if helper and helper not in agents]
        _instrument_model(agent, desk, tracer)
        agent.tools = [tool if tool.delegate else _instrument_tool(tool, agent.name, tracer) for tool in agent.tools]
        if agent.recall and desk.config.agents[agent.name].knowledge:
            attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.data_source.id": agent.name}
            agent.recall = trace_function(agent.recall, tracer, f"retrieval {agent.name}", attributes)


def _instrument_model(agent: Agent, desk: Desk, tracer: "Tracer") -> None:
    model, config = desk.team.resolve_model(agent), desk.config
    model_name = (config.agents[agent.name].model or config.model).name
    if isinstance(model, Fallback) and config.fallback:
        second = TracedModel(model.second, tracer, config.fallback.name)
        agent.model = Fallback(TracedModel(model.first, tracer, model_name), second)
    else:
        agent.model = TracedModel(model, tracer, model_name)


def _instrument_tool(tool: Tool, agent_name: str, tracer: "Tracer") -> Tool:
    name = tool.spec.name
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.agent.name": agent_name}
    return replace(tool, function=trace_function(tool.function, tracer, f"execute_tool {name}", attributes))


@dataclass
class TracedTransport:
    transport: Transport
    tracer: "Tracer"

    @property
    def item_types(self) -> tuple[type[OutboxItem], ...]:
        return self.transport.item_types

    async def send_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        attributes = {"gen_ai.conversation.id": leased_run.run.id, "switchboard.outbox_item.kind": item.kind}
        with open_span(self.tracer, f"send {item.kind}", attributes, is_client=True) as span:
            result = await self.transport.send_item(item, leased_run, is_outcome_unknown)
            if not isinstance(result, Delivered):
                record_error(span, type(result).__name__)
            return result

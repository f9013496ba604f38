"""The real OTLP exporter sends spans to a receiver on loopback."""

import os
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from bot.errors import SetupError
from bot.sandbox import REQUESTER_USER_ID, ModelReply
from bot.sandbox.loopback import start_loopback_server
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply

MARKER = "X-4471"
FAILING_TOOL_SOURCE = """
@tool(read_only=True)
async def fail(text: str) -> str:
    "Fail."
    raise ValueError(text)
"""


class OtlpReceiver:
    def __init__(self):
        self.exports, self.headers = [], []

    async def receive_export(self, request):
        self.headers.append(request.headers)
        self.exports.append(ExportTraceServiceRequest.FromString(await request.read()))
        return web.Response(content_type="application/x-protobuf")

    def list_spans(self):
        resources = [resource for export in self.exports for resource in export.resource_spans]
        spans = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
        return sorted(spans, key=lambda span: span.start_time_unix_nano)


def get_attributes(message):
    return {item.key: getattr(item.value, item.value.WhichOneof("value")) for item in message.attributes}


@pytest.fixture
async def receiver(clean_environment):
    receiver = OtlpReceiver()
    async with AsyncExitStack() as stack:
        routes = [web.post("/v1/traces", receiver.receive_export)]
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = await start_loopback_server(routes, 0, stack)
        yield receiver


async def test_each_turn_is_one_trace_with_no_message_text(receiver, unstarted_harness):
    harness = unstarted_harness
    os.environ.update(OTEL_SERVICE_NAME="it-desk", OTEL_EXPORTER_OTLP_HEADERS="x-team=ops")
    (harness.desk_directory / "pages").mkdir()
    (harness.desk_directory / "pages" / "refunds.md").write_text(f"# Refunds\n\nInvoice {MARKER} is refundable.")
    billing = {"knowledge": "pages", "tools": ["tools.lookup_invoice", "tools.fail"]}
    await harness.start({"agents": {"billing": billing}}, FAILING_TOOL_SOURCE)
    lookup = build_tool_call_reply("lookup_invoice", invoice_id=MARKER)
    harness.queue_model_replies(TRANSFER_TO_BILLING, lookup, MARKER, build_tool_call_reply("fail", text=MARKER), MARKER)
    thread = await harness.start_thread(f"Refund invoice {MARKER}")
    await harness.send_reply(thread, f"And {MARKER}?")
    await harness.stop()

    spans = [span for span in receiver.list_spans() if span.name != "send reaction"]
    roots = [span for span in spans if not span.parent_span_id]
    assert [root.name for root in roots] == ["invoke_agent triage", "invoke_agent billing"]
    chat = "chat gpt-6-luna"
    assert [[span.name for span in spans if span.parent_span_id == root.span_id] for root in roots] == [
        [chat, "retrieval billing", chat, "execute_tool lookup_invoice", chat, "send answer"],
        ["retrieval billing", chat, "execute_tool fail", chat, "send answer"],
    ]
    assert len({span.trace_id for span in spans}) == 2
    assert get_attributes(roots[1])["gen_ai.conversation.id"] == f"{thread['channel']}:{thread['ts']}"
    attributes = get_attributes(spans[1])
    assert (attributes["gen_ai.operation.name"], attributes["gen_ai.agent.name"]) == ("chat", "triage")
    assert attributes["gen_ai.usage.input_tokens"] > attributes["gen_ai.usage.output_tokens"] > 0
    (failed_span,) = (span for span in spans if span.status.code == Status.STATUS_CODE_ERROR)
    assert (failed_span.name, get_attributes(failed_span)["error.type"]) == ("execute_tool fail", "ValueError")
    assert MARKER not in str(receiver.exports) and REQUESTER_USER_ID not in str(receiver.exports)
    assert get_attributes(receiver.exports[0].resource_spans[0].resource)["service.name"] == "it-desk"
    assert receiver.headers[0]["x-team"] == "ops"


async def test_fallback_model_has_its_own_span(receiver, unstarted_harness):
    await unstarted_harness.start({"fallback": "gpt-6-sol"})
    unstarted_harness.queue_model_replies(ModelReply.from_error(404, "model_not_found", MARKER), "Hello.")
    await unstarted_harness.start_thread()
    await unstarted_harness.stop()

    spans = [span for span in receiver.list_spans() if span.name.startswith("chat")]
    assert [(span.name, "error.type" in get_attributes(span)) for span in spans] == [
        ("chat gpt-6-luna", True),
        ("chat gpt-6-sol", False),
    ]
    assert get_attributes(receiver.exports[0].resource_spans[0].resource)["service.name"] == "switchboard"
    assert MARKER not in str(receiver.exports)


@pytest.mark.parametrize(
    "variables",
    [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}, {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}],
)
async def test_nothing_is_instrumented_when_tracing_is_off(receiver, unstarted_harness, variables):
    os.environ.update(variables)
    service = await unstarted_harness.start()
    await unstarted_harness.start_thread()
    await unstarted_harness.stop()

    assert service.worker.dependencies.tracer is None
    assert receiver.exports == []


def test_service_imports_neither_tracing_sdk_nor_exporter():
    source = "import sys, bot.service.app; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert "bot.service.telemetry" in module_names
    assert not {"opentelemetry.sdk.trace", "opentelemetry.exporter"} & set(module_names)


@pytest.mark.parametrize(
    ("name", "value", "fix"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "http/protobuf"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "otlp, console"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "127.0.0.1", "no scheme"),
    ],
)
async def test_unsupported_setting_is_refused_with_its_fix(receiver, unstarted_harness, name, value, fix):
    os.environ[name] = value
    with pytest.raises(SetupError, match=fix):
        await unstarted_harness.start()

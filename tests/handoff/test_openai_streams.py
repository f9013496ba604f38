"""Streaming, request options and server quirks, with the real client against a local HTTP server."""

import asyncio
import json
import re
from itertools import pairwise

import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic import BaseModel

from handoff import Agent, Fallback, File, HandoffError, ScriptedModel, run, run_stream
from handoff.openai import OpenAIModel
from handoff.openai import model as adapter
from tests.handoff.helpers import create_recording_tool, filter_events

BOTH_APIS = pytest.mark.parametrize("api", ["chat", "responses"])
DISCONNECT, HANG = object(), object()


class FakeServer:
    """Replies from `script`: a list is a stream of chunks, a dict is a body, and a tuple is (status, error)."""

    def __init__(self):
        self.script, self.bodies, self.requests = [], [], []
        self.validate_body = lambda body: None
        self.disconnected = asyncio.Event()

    def create_model(self, api, *script, query="", **options):
        self.script = list(script)
        return OpenAIModel("test-model", base_url=self.url + query, api=api, http_client=self.pool, **options)

    async def handle_request(self, request):
        self.requests.append(request)
        self.bodies.append(body := await request.json())
        reply = self.validate_body(body) or self.script.pop(0)
        if isinstance(reply, tuple):
            return web.json_response({"error": reply[1]}, status=reply[0])
        if isinstance(reply, dict):
            return web.json_response(reply)
        assert body["stream"] is True
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for chunk in reply:
            if chunk is DISCONNECT:
                await asyncio.sleep(0.05)
                request.transport.abort()
            elif chunk is HANG:
                try:
                    await asyncio.Event().wait()
                finally:
                    self.disconnected.set()
            elif chunk == "[DONE]":
                await response.write(b"data: [DONE]\n\n")
            elif chunk.get("choices") != [] or body.get("stream_options") == {"include_usage": True}:
                event_line = f"event: {chunk['type']}\n" if "type" in chunk else ""
                await response.write(f"{event_line}data: {json.dumps(chunk)}\n\n".encode())
        return response


@pytest.fixture
async def server(monkeypatch):
    monkeypatch.setattr(adapter, "RETRY_DELAYS_SECONDS", (0, 0))
    fake, app = FakeServer(), web.Application()
    app.router.add_post(r"/v1/{path:chat/completions|responses}", fake.handle_request)
    async with TestServer(app) as http_server, openai.DefaultAioHttpClient(verify=False) as fake.pool:
        fake.url = str(http_server.make_url("/v1"))
        yield fake


def build_chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def build_deltas(api, *texts):
    if api == "chat":
        return [build_chunk(content=text) for text in texts]
    return [{"type": "response.output_text.delta", "output_index": 1, "delta": text} for text in texts]


def build_body(api, text, **fields):
    if api == "chat":
        return {"choices": [{"message": {"content": text, **fields}, "finish_reason": "stop"}]}
    return {"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]}


def build_stream(api, *texts):
    if api == "chat":
        usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
        return [*build_deltas(api, *texts), build_chunk("stop"), {"choices": [], "usage": usage}, "[DONE]"]
    usage = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": {"cached_tokens": 4}}
    response = build_body(api, "".join(texts)) | {"usage": usage}
    return [*build_deltas(api, *texts), {"type": "response.completed", "response": response}]


async def stream_turn(model, agent=None):
    stream = run_stream(agent or Agent("a"), "Hi", model=model)
    return [event.text async for event in stream if event.kind == "text_delta"], stream.result


@BOTH_APIS
async def test_text_is_streamed_and_usage_is_recorded_after_a_retry(server, api):
    deltas, result = await stream_turn(server.create_model(api, (503, {}), build_stream(api, "Good", " day.")))
    [step] = filter_events(result, "stepped")
    assert (deltas, result.output) == (["Good", " day."], "Good day.")
    assert (step.model, step.input_tokens, step.cached_input_tokens, step.output_tokens) == ("test-model", 9, 4, 2)


@BOTH_APIS
async def test_reasoning_block_is_not_streamed(server, api):
    deltas, _ = await stream_turn(server.create_model(api, build_stream(api, "<th", "ink>rude</th", "ink>\n1 <", " 2")))
    assert deltas == ["1 ", "< 2"]


@pytest.mark.parametrize("has_index", [True, False])
async def test_call_fragments_are_joined(server, has_index):
    def build_fragment(index, extra=None, **function):
        return build_chunk(
            tool_calls=[{"function": function, **(extra or {}), **({"index": index} if has_index else {})}]
        )

    fragments = [
        build_fragment(0, name="lookup", arguments='{"id"'),
        build_fragment(0, arguments=': "1"}'),
        build_fragment(0, {"extra_content": {"signature": "s"}}),
        build_fragment(1, name="lookup", arguments='{"id": "2"}'),
    ]
    reasoning = [build_chunk(reasoning_content="Look"), build_chunk(reasoning_content=" it up")]
    lookup, runs = create_recording_tool()
    model = server.create_model("chat", [*reasoning, *fragments, build_chunk("stop")], build_stream("chat", "Done."))
    assert (await stream_turn(model, Agent("a", tools=[lookup])))[0] == ["Done."]
    message = server.bodies[1]["messages"][1]
    assert (runs, message["reasoning_content"]) == (["1", "2"], "Look it up")
    assert message["tool_calls"][0]["extra_content"] == {"signature": "s"}


async def test_commentary_is_not_streamed(server):
    added = {
        "type": "response.output_item.added",
        "output_index": 1,
        "item": {"type": "message", "phase": "commentary"},
    }
    output = [{"type": "function_call", "name": "lookup", "arguments": "{}"}]
    first = [
        added,
        *build_deltas("responses", "Looking."),
        {"type": "response.completed", "response": {"output": output}},
    ]
    model = server.create_model("responses", first, build_stream("responses", "Done."))
    deltas, result = await stream_turn(model, Agent("a", tools=[create_recording_tool()[0]]))
    assert (deltas, filter_events(result, "tool_returned")[0].output) == (["Done."], "found")


@pytest.mark.parametrize(
    ("api", "ending"),
    [
        *((api, ending) for api in ("chat", "responses") for ending in ([], [DISCONNECT], [HANG])),
        ("chat", ["[DONE]"]),
        ("chat", [{"error": {"code": "server_error"}}]),
        ("chat", [build_chunk("error")]),
        ("responses", [{"type": "error", "code": "server_error", "message": "Failed."}]),
        ("responses", [{"type": "response.failed", "response": {"error": {"code": "server_error"}}}]),
    ],
)
async def test_stream_that_fails_after_text_is_not_retried(server, api, ending):
    model = server.create_model(api, [*build_deltas(api, "Half"), *ending], timeout=0.5 if HANG in ending else 30)
    with pytest.raises(HandoffError, match="MODEL_FAILED") as caught:
        await stream_turn(model)
    assert (len(server.bodies), caught.value.result.output) == (1, None)


@BOTH_APIS
async def test_leaving_the_iteration_closes_the_connection(server, api):
    stream = run_stream(Agent("a"), "Hi", model=server.create_model(api, [*build_deltas(api, "Half"), HANG]))
    async for event in stream:
        if event.kind == "text_delta":
            break
    await asyncio.wait_for(server.disconnected.wait(), 10)
    assert (await run(Agent("a"), state=stream.result.state, model=ScriptedModel("Done."))).output == "Done."


@BOTH_APIS
async def test_the_output_schema_is_sent(server, api):
    class Ticket(BaseModel):
        priority: int

    model = server.create_model(api, build_body(api, '{"priority": 1}'))
    assert (await run(Agent("a", output_type=Ticket), "Hi", model=model)).output == Ticket(priority=1)
    [body] = server.bodies
    output_format = body["response_format"]["json_schema"] if api == "chat" else body["text"]["format"]
    assert output_format["schema"]["required"] == ["priority"]


async def test_custom_query_and_headers_are_sent_without_openai_account_headers(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "project-1")
    model = server.create_model("chat", build_body("chat", "Hi."), query="?api-version=1", headers={"X-Team": "7"})
    await run(Agent("a"), "Hi", model=model)
    [request] = server.requests
    assert (request.path_qs, request.headers["X-Team"]) == ("/v1/chat/completions?api-version=1", "7")
    assert not {"org-1", "project-1"} & set(request.headers.values())
    client = OpenAIModel("test-model", base_url="https://api.openai.com/v1", http_client=server.pool)._create_client()
    assert (client.organization, client.project) == ("org-1", "project-1")


async def test_reasoning_without_an_opening_tag_is_not_the_answer(server):
    model = server.create_model("chat", build_body("chat", "They are rude.\n</think>\n\nHello."))
    assert (await run(Agent("a"), "Hi", model=model)).output == "Hello."


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"content": "Half"}, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
        (403, {"code": "misalignment_policy_violation"}),
        (400, {"code": "cyber_policy"}),
    ],
)
async def test_safety_block_is_refusal_without_retry_or_fallback(server, reply):
    result = await run(Agent("a"), "Hi", model=Fallback(server.create_model("chat", reply), ScriptedModel()))
    assert (result.output, bool(result.refusal), len(server.bodies)) == ("", True, 1)


def validate_like_mistral(body):
    messages = body["messages"]
    if any("reasoning_content" in message for message in messages):
        return 422, {"message": "messages.reasoning_content: Extra inputs are not permitted"}
    if any(not re.fullmatch("[a-zA-Z0-9]{9}", message.get("tool_call_id", "a" * 9)) for message in messages):
        return 400, {"message": "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."}
    if ("tool", "user") in pairwise(message["role"] for message in messages):
        return 400, {"message": "Unexpected role 'user' after role 'tool'"}
    return None


def validate_like_gemma(body):
    if ("user", "user") in pairwise(message["role"] for message in body["messages"]):
        return 500, {"message": "Conversation roles must alternate user/assistant/user/assistant/..."}
    return None


def validate_like_deepseek(body):
    if any("tool_calls" in message and "reasoning_content" not in message for message in body["messages"]):
        return 400, {"message": "The reasoning_content in the thinking mode must be passed back to the API."}
    return None


def validate_like_text_only_router(body):
    if "image_url" in str(body):
        return 404, {"message": "No endpoints found that support image input"}
    return None


@pytest.mark.parametrize(
    "validate_body",
    [validate_like_mistral, validate_like_gemma, validate_like_deepseek, validate_like_text_only_router],
)
async def test_turns_complete_on_a_server_with_stricter_rules(server, validate_body):
    def build_call(name):
        return build_body("chat", None, tool_calls=[{"function": {"name": name}}], reasoning_content="Thinking")

    server.validate_body, tools = validate_body, [create_recording_tool()[0]]
    script = [
        build_call("lookup"),
        build_call("transfer_to_b"),
        build_body("chat", "Done."),
        build_body("chat", "Bye."),
    ]
    agent = Agent("a", tools=tools, handoffs=[Agent("b")], recall=lambda question, ctx: "A passage.")
    model, image = server.create_model("chat", *script), File(name="a.png", media_type="image/png", url="data:,")
    result = await run(agent, "Hi", files=[image], model=model)
    assert (await run(agent, "Thanks", state=result.state, model=model)).output == "Bye."
    assert len(server.bodies) > len(script) and "found" in str(server.bodies[-1])


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning_details"])
async def test_reasoning_is_sent_back_with_its_call(server, field):
    reply = build_body("chat", None, tool_calls=[{"function": {"name": "lookup"}}], **{field: "Thinking"})
    await run(
        Agent("a", tools=[create_recording_tool()[0]]),
        "Hi",
        model=server.create_model("chat", reply, build_body("chat", "Hi.")),
    )
    assert server.bodies[1]["messages"][1][field] == "Thinking"

"""The adapters, with the real client over HTTP."""

import asyncio
import socket

import openai
import pytest

from bot.sandbox import FakeOpenAI
from bot.sandbox.openai.server import ModelReply, ToolCall
from handoff import Agent, Fallback, File, Handoff, last_messages, run, run_sync, tool, user_messages_only
from handoff.openai import OpenAIModel
from handoff.openai import model as adapter
from tests.handoff.helpers import create_recording_tool, filter_events, round_trip_state, run_until_error

parametrize_apis = pytest.mark.parametrize("api", ["chat", "responses"])
LOOKUP_REPLY = ModelReply(tool_calls=[ToolCall("lookup")])
IMAGE_FILE = File(name="a.png", media_type="image/png", url="data:image/png;base64,AAAA")
HANG = object()


class ScriptedProvider(FakeOpenAI):
    def __init__(self, pool):
        super().__init__(self.pop_reply)
        self.pool, self.over = pool, asyncio.Event()

    async def pop_reply(self, request):
        reply = self.script.pop(0)
        if reply is HANG:
            await self.over.wait()
            return "Too late."
        return reply

    def create_model(self, api, *script, name="gpt-6-sol", **options):
        self.script = list(script)
        return OpenAIModel(name, base_url=self.url, api=api, http_client=self.pool, **options)


@pytest.fixture
async def server(monkeypatch):
    monkeypatch.setattr(adapter, "RETRY_DELAYS_SECONDS", (0, 0))
    # Avoids loading CA certificates.
    async with openai.DefaultAioHttpClient(verify=False) as pool, ScriptedProvider(pool) as provider:
        yield provider
        provider.over.set()
    assert not provider.rejection_reasons


def create_agent():
    return Agent("a", "Be brief.", tools=[create_recording_tool()[0]])


def build_raw_reply(body, status=200):
    return ModelReply(status=status, body=body)


def build_chat_reply(message, **choice):
    return build_raw_reply({"choices": [{"message": message, **choice}]})


def build_message_item(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}], **fields}


async def test_basic_example_runs_with_only_environment_variables_set(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    lookup = ToolCall("lookup_invoice", {"invoice_id": "INV-1190"})
    server.script = [ModelReply(tool_calls=[call]) for call in (ToolCall("transfer_to_billing"), lookup)] + ["Done."]

    @tool(idempotent=True)
    def lookup_invoice(invoice_id: str) -> str:
        """Look up an invoice by id."""

    billing, technical = Agent(name="billing", tools=[lookup_invoice]), Agent(name="technical")
    triage = Agent(
        name="triage", instructions="...", handoffs=[billing, Handoff(technical, context_filter=user_messages_only)]
    )
    result = await run(triage, "I was charged twice for INV-1190.", max_handoff_depth=3)
    assert (result.state.agent_name, result.state.handoff_depth) == ("billing", 1)


@pytest.mark.parametrize(("base_url", "path"), [(None, "/responses"), ("http://127.0.0.1/v1", "/chat/completions")])
def test_default_api_depends_on_base_url(base_url, path):
    assert path == OpenAIModel("m", api_key="key", base_url=base_url)._wire_format.ENDPOINT_PATH


@parametrize_apis
@pytest.mark.parametrize("call_id", ["call_0", "", "x" * 100])
async def test_each_tool_call_gets_own_result_regardless_of_id(server, api, call_id):
    (first, first_invocations), (second, second_invocations) = (
        create_recording_tool(output="first"),
        create_recording_tool(output="second"),
    )
    triage = Agent(
        "triage", tools=[first], handoffs=[Handoff(Agent("b", tools=[second]), context_filter=last_messages(9))]
    )
    names = ["lookup", "transfer_to_b", "lookup"]
    model = server.create_model(api, *(ModelReply("On it.", [ToolCall(name, "", call_id)]) for name in names), "Done.")
    result = await run(triage, "Hi", model=model)
    assert (result.output, len(first_invocations), len(second_invocations)) == ("Done.", 1, 1)
    assert [message["content"] for message in server.requests[-1].messages if message["role"] == "tool"] == [
        "first",
        "second",
    ]
    assert all(request.body["store"] is False for request in server.requests)


@parametrize_apis
async def test_token_usage_is_recorded_and_optional(server, api):
    result = await run(
        create_agent(), "Hi", model=server.create_model(api, LOOKUP_REPLY, ModelReply("Done.", usage=False))
    )
    assert [(step.input_tokens > 0, step.output_tokens > 0) for step in filter_events(result, "stepped")] == [
        (1, 1),
        (0, 0),
    ]


@parametrize_apis
async def test_malformed_tool_call_gets_error_result_and_stays_valid_in_history(server, api):
    calls = [ToolCall("lookup", '{"id": "7'), ToolCall("functions.look up")]
    result = await run(create_agent(), "Hi", model=server.create_model(api, ModelReply(tool_calls=calls), "Done."))
    assert [step.failed for step in filter_events(result, "tool_returned")] == [True, True]
    assert server.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


@parametrize_apis
@pytest.mark.parametrize(
    ("reply", "output"),
    [
        (ModelReply(refusal="I cannot help."), "I cannot help."),
        (ModelReply("Half of someth", finish_reason="content_filter"), ""),
        (ModelReply(finish_reason="content_filter"), ""),
        (ModelReply.from_error(400, "content_filter"), ""),
        (ModelReply.from_error(400, "invalid_prompt"), ""),
        (build_raw_reply({"error": {"code": "bio_policy"}, "status": "failed", "output": []}), ""),
        (build_raw_reply({"error": {"code": 403, "message": "Your input was flagged by moderation"}}), ""),
    ],
)
async def test_model_refusal_in_any_format_is_answer_marked_as_refusal(server, api, reply, output):
    result = await run(create_agent(), "Hi", model=server.create_model(api, reply))
    assert result.refusal and result.output == output


@parametrize_apis
@pytest.mark.parametrize(
    "truncated_reply",
    [ModelReply(finish_reason="length"), ModelReply("Hal", LOOKUP_REPLY.tool_calls, finish_reason="length")],
)
async def test_truncated_reply_is_discarded(server, api, truncated_reply):
    result = await run(create_agent(), "Hi", model=server.create_model(api, truncated_reply, "Done."))
    assert (result.output, filter_events(result, "tool_started")) == ("Done.", [])


TRANSIENT_FAILURES = [
    ModelReply.from_error(429, "rate_limit_exceeded", "It quotes: secret"),
    ModelReply.from_error(503, "server_is_overloaded"),
    build_raw_reply({"error": {"code": 502, "message": "secret"}}),
    build_raw_reply({"choices": [{"finish_reason": "error"}]}),
    build_raw_reply({"error": "secret"}),
    build_raw_reply("<html>secret</html>"),
    build_raw_reply("<html>secret</html>", 502),
    build_raw_reply([]),
]


@parametrize_apis
async def test_transient_failure_is_retried_exactly_twice(server, api):
    for failure in TRANSIENT_FAILURES:
        assert (
            await run(create_agent(), "Hi", model=server.create_model(api, failure, failure, "Done."))
        ).output == "Done."
        error = await run_until_error(create_agent(), "Hi", model=server.create_model(api, failure, failure, failure))
        assert (error.__cause__.kind, server.script) == ("outage", []) and "secret" not in str(error)


async def test_retry_after_is_honoured_up_to_limit(server, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda second_invocations: waits.append(second_invocations) or sleep(0))
    limits = [ModelReply(status=429, body={}, headers={"Retry-After": after}) for after in ("3", "600")]
    await run(create_agent(), "Hi", model=server.create_model("chat", *limits, "Done."))
    assert list(filter(None, waits)) == [3, 5]


@parametrize_apis
@pytest.mark.parametrize(
    ("failure", "kind", "message"),
    [
        (ModelReply.from_error(429, "insufficient_quota"), "outage", "429 insufficient_quota"),
        (
            build_raw_reply({"error": {"type": "insufficient_quota", "code": "credit_balance_exhausted"}}, 429),
            "outage",
            "credit",
        ),
        (build_raw_reply({"error": {"code": 402}}), "outage", "HTTP 402"),
        (ModelReply.from_error(401, "invalid_api_key"), "outage", "Check the API key"),
        (ModelReply.from_error(404, "model_not_found"), "rejected", "Check the model's name"),
        (ModelReply.from_error(400, param="reasoning_effort"), "rejected", "api: responses"),
        (ModelReply.from_error(400, "context_length_exceeded"), "too_long", "over its context length"),
    ],
)
async def test_permanent_failure_is_not_retried(server, api, failure, kind, message):
    error = await run_until_error(create_agent(), "Hi", model=server.create_model(api, failure))
    assert (error.code, error.__cause__.kind, len(server.requests)) == ("MODEL_FAILED", kind, 1)
    assert message in str(error)


@parametrize_apis
async def test_unresponsive_server_times_out(server, api):
    error = await run_until_error(create_agent(), "Hi", model=server.create_model(api, HANG, timeout=0.05))
    assert "no reply in 0.05 s" in str(error)


async def test_run_sync_closes_the_client_that_it_opened():
    async with FakeOpenAI(lambda request: "Hello.") as fake:
        model = OpenAIModel("m", base_url=fake.url)
        for _ in range(2):
            assert (await asyncio.to_thread(run_sync, create_agent(), "Hi", model=model)).output == "Hello."
            assert [client.is_closed() for client, _ in model._clients.values()] == [True]


async def test_connection_failure_is_reported_as_outage(server):
    with socket.socket() as unresponsive_server:
        unresponsive_server.bind(("127.0.0.1", 0))
        model = OpenAIModel(
            "m", base_url=f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/v1", http_client=server.pool
        )
        assert "no connection" in str(await run_until_error(create_agent(), "Hi", model=model))


@parametrize_apis
async def test_history_over_context_length_is_trimmed_and_retried(server, api):
    model, state = (
        server.create_model(api, "1", "2", "3", ModelReply.from_error(400, "context_length_exceeded"), "4"),
        None,
    )
    for message in ("One", "Two", "Three", "Four"):
        state = (await run(create_agent(), message, state=state, model=model)).state
    assert [message["content"] for message in server.requests[-1].messages] == ["Three", "3", "Four"]


@pytest.mark.parametrize("apis", [("responses", "chat"), ("chat", "responses")])
async def test_fallback_model_continues_turn_started_by_primary(server, apis):
    second = server.create_model(apis[1])
    first = server.create_model(apis[0], LOOKUP_REPLY, ModelReply.from_error(429, "insufficient_quota"), "Done.")
    assert (await run(create_agent(), "Hi", model=Fallback(first, second))).output == "Done."
    assert server.requests[-1].api == apis[1] and "encrypted" not in str(server.requests[-1].body)


@parametrize_apis
async def test_image_is_sent_unless_model_rejects_images(server, api):
    model = server.create_model(
        api, ModelReply.from_error(400, message="This model does not support image input."), "Done."
    )
    await run(create_agent(), "See this", files=[IMAGE_FILE, File(name="a.pdf", url="data:,")], model=model)
    image_content, text_content = (request.messages[0]["content"] for request in server.requests)
    assert (image_content[1:], text_content) == (
        [{"type": "image_url", "image_url": {"url": IMAGE_FILE.url}}],
        "See this\n[Images that you cannot view: a.png]",
    )


@parametrize_apis
async def test_reasoning_text_is_excluded_from_answer(server, api):
    model = server.create_model(api, "<think>They are rude", "<think>They are\nrude</think>\nUse <think> tags.")
    assert (await run(create_agent(), "Hi", model=model)).output == "Use <think> tags."


async def test_tool_calls_are_executed_regardless_of_finish_reason(server):
    call = {"function": {"name": "lookup", "arguments": {"id": "7"}}}
    replies = [
        build_chat_reply({"tool_calls": [call]}, finish_reason="stop"),
        build_chat_reply(
            {"content": [{"type": "text", "text": "Done."}], "tool_calls": []}, finish_reason="tool_calls"
        ),
    ]
    result = await run(create_agent(), "Hi", model=server.create_model("chat", *replies))
    assert (filter_events(result, "tool_returned")[0].output, result.output) == ("found", "Done.")


async def test_gemini_request_includes_thought_signature_and_omits_store(server):
    signed = {"function": {"name": "lookup"}, "extra_content": {"google": {"thought_signature": "sig"}}}
    no_store = build_raw_reply([{"error": {"code": 400, "message": 'Unknown name "store": Cannot find field.'}}], 400)
    model = server.create_model("chat", no_store, build_chat_reply({"tool_calls": [signed]}), "Done.", name="gemini-3")
    await run(create_agent(), "Hi", model=model)
    assert ["store" in request.body for request in server.requests] == [True, False, False]
    assert server.requests[-1].messages[1]["tool_calls"][0]["extra_content"] == signed["extra_content"]


async def test_responses_request_always_sets_store_false(server):
    error = await run_until_error(
        create_agent(), "Hi", model=server.create_model("responses", ModelReply.from_error(400, message="No store."))
    )
    assert (error.__cause__.kind, len(server.requests)) == ("rejected", 1)


async def test_reasoning_and_phases_are_resent_only_for_same_agent_after_restart(server):
    triage = Agent("triage", tools=[create_recording_tool()[0]], handoffs=[Agent("b")])
    transfer_reply = ModelReply(tool_calls=[ToolCall("transfer_to_b")])
    model = server.create_model(
        "responses", ModelReply("Looking.", LOOKUP_REPLY.tool_calls), "Found.", transfer_reply, "Done."
    )
    await run(triage, "More", state=round_trip_state((await run(triage, "Hi", model=model)).state), model=model)
    own_items, other = (
        [i.get("phase") or i.get("type") for i in request.body["input"]] for request in server.requests[-2:]
    )
    assert own_items[1:-1] == [
        "reasoning",
        "commentary",
        "function_call",
        "function_call_output",
        "reasoning",
        "final_answer",
    ]
    assert "reasoning" not in other


async def test_commentary_is_excluded_from_answer_and_orphan_reasoning_is_not_resent(server):
    output = [
        {"type": "reasoning", "id": "rs_1"},
        build_message_item("Hmm.", phase="commentary", id="msg_1"),
        build_message_item("Done.", phase="final_answer", id="msg_2"),
    ]
    model = server.create_model("responses", build_raw_reply({"output": output}), "Again.")
    result = await run(create_agent(), "Hi", model=model)
    await run(create_agent(), "More", state=result.state, model=model)
    assert result.output == "Done."
    assert server.requests[1].body["input"][1:3] == [
        build_message_item("Hmm.", phase="commentary"),
        build_message_item("Done.", phase="final_answer"),
    ]


async def test_reasoning_that_provider_cannot_decrypt_is_omitted(server):
    model = server.create_model(
        "responses", LOOKUP_REPLY, ModelReply.from_error(400, "invalid_encrypted_content"), "Done."
    )
    assert (await run(create_agent(), "Hi", model=model)).output == "Done."
    assert "encrypted" not in str(server.requests[-1].body)

"""Exceptions from application code are visible to the operator, and expose no secret."""

import asyncio
import time

import anyio.to_thread
import pytest

from handoff import (
    Agent,
    GuardViolation,
    Handoff,
    HandoffError,
    Message,
    OutcomeUnknownError,
    ScriptedModel,
    redact_secrets,
    run,
    tool,
)
from handoff.testing import call, say, transfer
from tests.handoff.helpers import create_connected_agents, filter_events, run_until_error

API_KEY = "k3y/with+symbols"


def raise_error(*arguments):
    raise RuntimeError(f"private words {API_KEY}")


def test_but_equals_model_copy_and_rejects_an_unknown_field():
    message = Message(role="user", text="Hi")
    assert message.but(id="1").__getstate__() == message.model_copy(update={"id": "1"}).__getstate__()
    with pytest.raises(TypeError, match="Message has no field 'txt'"):
        message.but(txt="[PIN]")


@pytest.mark.parametrize(
    ("context_filter", "expected_advice", "expected_log"),
    [
        (lambda messages, ctx: [messages[0].but(txt="")], "no field 'txt'", "TypeError"),
        (lambda messages, ctx: messages[0].content, "no attribute 'content'", "AttributeError (attribute 'content')"),
    ],
)
async def test_failing_filter_refuses_transfer_and_is_reported(caplog, context_filter, expected_advice, expected_log):
    model = ScriptedModel(transfer("b"), say("Sorry."))
    result = await run(Agent("a", handoffs=[Agent("b")]), "Hi", model=model, context_filter=context_filter)
    assert expected_advice in filter_events(result, "refused")[0].advice
    assert f"A filter raised {expected_log}" in caplog.text


@pytest.mark.parametrize("source", ["tool", "context_filter", "on_handoff", "choose", "input_guards", "output_guards"])
async def test_exception_is_logged_without_its_message_and_stored_without_secrets(monkeypatch, caplog, source):
    monkeypatch.setenv("BILLING_API_KEY", API_KEY)
    if source == "tool":
        agent, reply = Agent("a", tools=[tool(lambda: raise_error(), name="fail")]), call("fail")
    elif source.endswith("guards"):
        agent, reply = Agent("a", **{source: [raise_error]}), say("Hello.")
    else:
        agent, reply = Agent("a", handoffs=[Handoff(Agent("b"), **{source: raise_error})]), transfer("b")
    try:
        result = await run(agent, "Hi", model=ScriptedModel(reply, say("Sorry.")))
    except HandoffError as error:
        result = error.result
    assert "private words [redacted]" in str(result.steps) and API_KEY not in str(result)
    [record] = caplog.records
    assert record.name == "handoff" and f"RuntimeError at {__file__}:" in record.message
    assert "private words" not in caplog.text


async def test_recall_error_is_logged_and_raised(caplog):
    with pytest.raises(RuntimeError):
        await run(Agent("a", recall=raise_error), "Hi", model=ScriptedModel())
    assert "recall raised RuntimeError" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET /v1/k3y%2Fwith%2Bsymbols", "GET /v1/[redacted]"),
        ("redis://user:p@ss@db:6379/0", "redis://[redacted]@db:6379/0"),
        ("https://x.test/?q=vpn&api_key=abc&sig=def", "https://x.test/?q=vpn&api_key=[redacted]&sig=[redacted]"),
        ("Authorization: Bearer abcdef123456", "Authorization: Bearer [redacted]"),
        ("password database-password failed", "password [redacted] failed"),
        ("4096 rows at https://x.test/a@b?author=ada", "4096 rows at https://x.test/a@b?author=ada"),
    ],
)
def test_secrets_are_redacted_and_other_text_is_kept(monkeypatch, text, expected):
    monkeypatch.setenv("BILLING_API_KEY", API_KEY)
    monkeypatch.setenv("DATABASE_URL", "postgres://app:database-password@db/app")
    monkeypatch.setenv("MAX_TOKENS", "4096")
    assert redact_secrets(text) == expected


async def test_failing_similarity_function_does_not_block_transfer(caplog):
    agent, _, _ = create_connected_agents("a", "b", "c")
    model = ScriptedModel(transfer("b"), say("Yes?"), transfer("c"), say("Done."))
    state = (await run(agent, "Hi", model=model)).state
    assert (await run(agent, "Hi", state=state, model=model, similarity=raise_error)).state.agent_name == "c"
    assert "similarity raised RuntimeError" in caplog.text


async def test_unknown_outcome_stops_turn_unless_tool_is_idempotent():
    def refund() -> None:
        raise OutcomeUnknownError("HTTP 504")

    error = await run_until_error(Agent("a", tools=[tool(refund)]), "Hi", model=ScriptedModel(call("refund")))
    assert error.code == "OUTCOME_UNKNOWN"
    model = ScriptedModel(call("refund"), say("Sorry."))
    assert filter_events(
        await run(Agent("a", tools=[tool(refund, read_only=True)]), "Hi", model=model), "tool_returned"
    )[0].failed


async def test_time_in_the_thread_pool_queue_does_not_count_toward_the_timeout():
    limiter = anyio.to_thread.current_default_thread_limiter()
    borrowers = [object() for _ in range(int(limiter.total_tokens))]
    for borrower in borrowers:
        limiter.acquire_on_behalf_of_nowait(borrower)
    agent = Agent("a", tools=[tool(lambda: time.time(), name="get_time", timeout=0.5)])
    task = asyncio.create_task(run(agent, "Hi", model=ScriptedModel(call("get_time"), say("Done."))))
    done, _ = await asyncio.wait([task], timeout=0.7)
    for borrower in borrowers:
        limiter.release_on_behalf_of(borrower)
    assert not done and (await task).output == "Done."


@pytest.mark.parametrize("option", ["input_guards", "output_guards"])
async def test_guard_code_is_included_in_stopped_event(option):
    agent = Agent("a", **{option: [lambda text, ctx: GuardViolation("Not allowed.", code="policy")]})
    stop = (await run_until_error(agent, "Hi", model=ScriptedModel("Hello."))).result.steps[-1]
    assert (stop.reason, stop.guard_code) == ("Not allowed.", "policy")


async def test_refusal_suggests_escalation_only_to_agent_with_escalation_tool():
    for tools in ([], [tool(lambda: None, name="escalate_to_human")]):
        result = await run(Agent("a", tools=tools), "Hi", model=ScriptedModel(transfer("a"), say("Hello.")))
        assert ("escalate" in filter_events(result, "refused")[0].advice) == bool(tools)

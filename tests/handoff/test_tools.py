"""Python functions as tools."""

import asyncio
import threading
from datetime import date
from typing import Annotated

import pytest
from pydantic import Field

from handoff import Agent, Call, Reply, ScriptedModel, run, tool
from handoff.events import Stopped
from handoff.testing import call, say, together
from tests.handoff.helpers import create_recording_tool, filter_events, round_trip_state, run_until_error


async def get_tool_result(function_tool, reply=None):
    model = ScriptedModel(reply or call(function_tool.spec.name), say("Done."))
    [step] = filter_events(await run(Agent("a", tools=[function_tool]), "Hi", model=model), "tool_returned")
    return step


async def test_annotations_define_schema_and_convert_arguments():
    @tool
    def book(json: Annotated[date, Field(description="When")], id: str, seats: int = Field(1, le=9)) -> dict:
        """Book seats."""
        return {"year": json.year, "id": id, "seats": seats, "on_loop": threading.current_thread().name == "MainThread"}

    assert (book.spec.description, book.spec.parameters["required"]) == ("Book seats.", ["json", "id"])
    assert book.spec.parameters["properties"]["json"] == {"type": "string", "format": "date", "description": "When"}
    step = await get_tool_result(book, call("book", json="2027-01-05", id=7))
    assert step.output == '{"year":2027,"id":"7","seats":1,"on_loop":false}'


@pytest.mark.parametrize("arguments", ['{"id": ', "[]", '{"id": []}', '{"other": 1}'])
async def test_invalid_arguments_return_error_to_model_without_running_tool(arguments):
    lookup, runs = create_recording_tool()
    step = await get_tool_result(lookup, Reply(calls=(Call(name="lookup", arguments=arguments),)))
    assert step.output.startswith("Error: Bad arguments.") and not runs


async def test_tool_exception_is_returned_to_model():
    step = await get_tool_result(tool(lambda: {}["INV-1"], name="lookup"))
    assert (step.failed, step.output) == (True, "Error: KeyError: 'INV-1'")


@pytest.mark.parametrize("output", [b"\xff", "\ud83d", {"a": "\ud83d"}, object(), None, "x" * 1_000_000], ids=range(6))
async def test_any_tool_result_is_serializable(output):
    step = await get_tool_result(create_recording_tool(output=output)[0])
    assert not step.failed and len(step.model_dump_json()) < 51_000


async def test_only_idempotent_tool_may_be_retried_after_timeout():
    async def hang() -> None:
        await asyncio.Event().wait()

    assert (await get_tool_result(tool(hang, timeout=0.01, idempotent=True))).output == "Error: It took too long."
    error = await run_until_error(Agent("a", tools=[tool(hang, timeout=0.01)]), "Hi", model=ScriptedModel(call("hang")))
    assert error.code == "OUTCOME_UNKNOWN"
    assert "Do not repeat it" in error.result.state.get_visible_messages()[-1].text


@pytest.mark.parametrize(("approve", "expected"), [(True, ["1"]), (False, [])])
async def test_pending_approval_applies_to_one_call_and_survives_restart(approve, expected):
    refund, runs = create_recording_tool("refund", approval=True)
    agent, model = Agent("a", tools=[refund]), ScriptedModel(together(call("refund", id="1"), call("refund", id="2")))
    pending_result = await run(agent, "Hi", model=model)
    assert (pending_result.output, pending_result.awaiting_approval.name, runs) == (None, "refund", [])
    with pytest.raises(ValueError, match="approve=True or approve=False"):
        await run(agent, "Well?", state=pending_result.state, model=model)
    result = await run(agent, state=round_trip_state(pending_result.state), approve=approve, model=model)
    assert (runs, result.awaiting_approval.arguments) == (expected, '{"id": "2"}')


async def test_final_tool_runs_last_and_may_end_turn():
    lookup, runs = create_recording_tool()
    escalate = create_recording_tool("escalate", Stopped(code="ESCALATED"), final=True)[0]
    model = ScriptedModel(together(call("escalate"), call("lookup")))
    error = await run_until_error(Agent("a", tools=[escalate, lookup]), "Hi", model=model)
    assert (error.code, len(runs)) == ("ESCALATED", 1)

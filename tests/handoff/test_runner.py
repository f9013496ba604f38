"""The three entry points, their input and their output."""

import asyncio
import subprocess
import sys
from dataclasses import fields

import pytest
from pydantic import BaseModel

from handoff import (
    Agent,
    Fallback,
    HandoffError,
    ModelError,
    Reply,
    ScriptedModel,
    State,
    Team,
    run,
    run_stream,
    run_sync,
    tool,
)
from handoff.team import TeamOptions
from handoff.testing import call, say
from tests.handoff.helpers import (
    assert_tool_calls_paired,
    create_recording_tool,
    filter_events,
    format_prompt,
    run_until_error,
)
from tests.handoff.test_properties import Simulation


class Ticket(BaseModel):
    priority: int


async def collect_deltas(stream):
    return [event.text async for event in stream if event.kind == "text_delta"]


async def drain_stream(*arguments, **options):
    stream = run_stream(*arguments, **options)
    events = [event async for event in stream]
    assert [event for event in events if event.kind != "text_delta"] == stream.result.steps
    text = "".join(event.text for event in events if event.kind == "text_delta")
    assert text.endswith(stream.result.output)
    return stream.result


class StreamingSimulation(Simulation):
    stream = ScriptedModel.stream


def record_conversation(seed, run_turn):
    simulation, records = StreamingSimulation(seed), []
    state = State(run_id="run", agent_name=simulation.team.start.name)
    for _ in range(3):
        try:
            result = run_turn(simulation.team, simulation.generate_fact(), state=state, context=simulation)
        except HandoffError as error:
            result = error.result
        state = result.state
        records.append((state, [remove_durations(step) for step in result.steps]))
    return records


def remove_durations(event):
    if event.kind == "delegated":
        return event.but(event=remove_durations(event.event))
    return event.but(seconds=0) if event.kind == "stepped" else event


def test_run_run_sync_and_run_stream_give_the_same_events_and_state():
    for seed in range(40):
        expected = record_conversation(seed, lambda *args, **options: asyncio.run(run(*args, **options)))
        assert record_conversation(seed, run_sync) == expected
        assert (
            record_conversation(seed, lambda *args, **options: asyncio.run(drain_stream(*args, **options))) == expected
        )


async def test_run_sync_in_event_loop_raises_error_with_fix():
    with pytest.raises(RuntimeError, match="await run"):
        run_sync(Agent("a"), "Hi")


def test_the_typed_options_are_the_fields_of_team():
    internal_fields = {"start", "call_model", "delegation_depth"}
    assert set(TeamOptions.__annotations__) == {field.name for field in fields(Team)} - internal_fields


def test_importing_the_library_loads_no_service_client_or_numeric_library():
    code = "import handoff, sys; print(*{name.partition('.')[0] for name in sys.modules})"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "handoff" in modules and modules.isdisjoint({"bot", "slack_sdk", "slack_bolt", "redis", "numpy", "openai"})


async def test_earlier_messages_are_read_in_order_and_pass_the_input_guards():
    guarded_texts, model = [], ScriptedModel(call("lookup"), say("Done."))
    agent = Agent("a", tools=[create_recording_tool()[0]], input_guards=[lambda text, ctx: guarded_texts.append(text)])
    tool_call = {"id": "call_1", "type": "function", "function": {"name": "lookup", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "One"}]},
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "earlier"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "Two"},
    ]
    result = await run(agent, messages, model=model)
    assert [message.text for message in model.requests[-1].messages] == [
        "One",
        "",
        "earlier",
        "Yes?",
        "Two",
        "",
        "found",
    ]
    assert (result.output, guarded_texts) == ("Done.", ["One\nTwo"])
    second_model = ScriptedModel(call("lookup"), say("Done."))
    await run(agent, [*result.state.history, {"role": "user", "content": "Three"}], model=second_model)
    assert format_prompt(second_model.requests[0]).startswith(format_prompt(model.requests[-1]))
    assert_tool_calls_paired(second_model.requests[-1])


async def test_instructions_may_be_a_sync_or_async_function():
    async def build_instructions(ctx):
        return f"Help {ctx.app}."

    for instructions in (build_instructions, lambda ctx: f"Help {ctx.app}."):
        model = ScriptedModel("Hello.")
        await run(Agent("a", instructions), "Hi", context="Ada", model=model)
        assert model.requests[0].instructions == "Help Ada."


async def test_structured_output_may_be_in_a_code_fence_and_plain_output_keeps_it():
    reply = '```json\n{"priority": 1}\n```'
    assert (await run(Agent("a", output_type=Ticket), "Hi", model=ScriptedModel(reply))).output == Ticket(priority=1)
    assert (await run(Agent("a"), "Hi", model=ScriptedModel(reply))).output == reply


async def test_invalid_structured_output_gets_one_retry():
    agent, model = Agent("a", output_type=Ticket), ScriptedModel('{"priority": "high"}', '{"priority": 1}')
    assert (await run(agent, "Hi", model=model)).output == Ticket(priority=1)
    assert "priority: Input should be a valid integer" in format_prompt(model.requests[1])
    assert (await run_until_error(agent, "Hi", model=ScriptedModel("High", "High"))).code == "INVALID_OUTPUT"
    refused = await run(agent, "Hi", model=ScriptedModel(Reply(refusal="No.")))
    assert (refused.output, refused.refusal) == (None, "No.")


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    city: Where to look.",
        ":param city: Where to look.",
        "Parameters\n----------\ncity : str\n    Where to look.",
    ],
)
def test_docstring_parameter_descriptions_reach_the_schema(section):
    def get_weather(city: str) -> None: ...

    get_weather.__doc__ = f"Get the weather.\n\nIn Celsius.\n\n{section}"
    spec = tool(get_weather).spec
    assert spec.description == "Get the weather.\n\nIn Celsius."
    assert spec.parameters["properties"]["city"]["description"] == "Where to look."


async def test_text_is_streamed_only_after_guards_and_the_reviewer_have_passed_it():
    assert await collect_deltas(run_stream(Agent("a"), "Hi", model=ScriptedModel("Good day."))) == ["Good", " day."]
    model = ScriptedModel("Bad draft.", "Rewrite it.", "Good day.", "PASS")
    assert await collect_deltas(run_stream(Agent("a", reviewer=Agent("r")), "Hi", model=model)) == ["Good day."]
    kinds, agent = [], Agent("a", output_guards=[lambda text, ctx: "No."])
    with pytest.raises(HandoffError, match="OUTPUT_GUARD_TRIPPED"):
        async for event in run_stream(agent, "Hi", model=ScriptedModel("Bad draft.")):
            kinds.append(event.kind)
    assert kinds == ["asked", "stepped", "stopped"]


async def test_fallback_streams_only_if_primary_model_yielded_no_text():
    class TruncatedModel(ScriptedModel):
        async def stream(self, request):
            yield "Half"

    model = Fallback(ScriptedModel(ModelError("outage", "down")), ScriptedModel("Good day."))
    assert await collect_deltas(run_stream(Agent("a"), "Hi", model=model)) == ["Good", " day."]
    with pytest.raises(HandoffError, match="MODEL_FAILED"):
        await collect_deltas(run_stream(Agent("a"), "Hi", model=Fallback(TruncatedModel(), ScriptedModel("Hi."))))


async def test_tool_call_written_as_text_is_never_streamed_or_answered():
    markup = 'Checking. <tool_call>{"name": "lookup"}</tool_call>'
    stream = run_stream(Agent("a"), "Hi", model=ScriptedModel(markup, "Use `<tool_call>` tags."))
    assert "lookup" not in "".join(await collect_deltas(stream))
    assert stream.result.output == "Use `<tool_call>` tags."
    error = await run_until_error(Agent("a"), "Hi", model=ScriptedModel(markup, markup))
    assert (error.code, error.result.steps[-1].draft) == ("NO_USABLE_REPLY", "")


async def test_context_overflow_truncates_tool_results_before_any_message():
    def answer_if_short(request):
        if len(format_prompt(request)) > 8_000:
            raise ModelError("too_long", "over the context length")
        return say("Done.")

    agent = Agent("a", tools=[create_recording_tool(output="x" * 48_000)[0]])
    model = ScriptedModel(call("lookup"), *[answer_if_short] * 3)
    messages = [
        {"role": "user", "content": "First"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "user", "content": "Second"},
    ]
    result = await run(agent, messages, model=model)
    assert [step.max_result_length for step in filter_events(result, "trimmed")] == [12_000, 3_000]
    assert [message.text for message in model.requests[-1].messages[:3]] == ["First", "Yes?", "Second"]

"""Shared helpers for the tests of the handoff library."""

import pytest

from handoff import Agent, HandoffError, State, run, tool
from handoff.messages import format_transcript


def create_connected_agents(*names):
    """Create one agent per name, each with a handoff to every other."""
    agents = [Agent(name, f"You are {name}.") for name in names]
    for agent in agents:
        agent.handoffs = [other for other in agents if other is not agent]
    return agents


def create_recording_tool(name="lookup", output="found", **options):
    """Return a tool and a list that records the `id` argument of each invocation."""
    invocations = []

    async def record_invocation(id: str = "") -> str:
        invocations.append(id)
        return output

    return tool(record_invocation, name=name, **options), invocations


async def run_until_error(*args, **options):
    with pytest.raises(HandoffError) as caught:
        await run(*args, **options)
    return caught.value


def filter_events(result, kind):
    return [step for step in result.steps if step.kind == kind]


def format_prompt(request):
    return f"{request.instructions}\n{format_transcript(request.messages)}"


def round_trip_state(state):
    return State.model_validate_json(state.model_dump_json())


def assert_tool_calls_paired(request):
    pending_call_ids, ids = [], set()
    for message in request.messages:
        if message.role == "tool":
            assert pending_call_ids and pending_call_ids.pop(0) == message.id
        else:
            assert not pending_call_ids
            pending_call_ids = [call.id for call in message.calls]
            assert ids.isdisjoint(pending_call_ids)
            ids.update(pending_call_ids)
    assert not pending_call_ids

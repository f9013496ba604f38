"""Callbacks, call keys and concurrent calls, under a caller that restarts the loop between events."""

import asyncio

import pytest

from handoff import Agent, Context, Handoff, ScriptedModel, State, Team, apply, run, take_turn, tool
from handoff import events as ev
from handoff.testing import call, say, together, transfer
from tests.handoff.helpers import format_prompt, round_trip_state


def create_state(message_id="1"):
    return apply(State(run_id="run", agent_name="a"), ev.Asked(text="Hi", id=message_id))


async def advance_until(team, state, *kinds):
    """The stored state after the first event of one of `kinds`, or at the end of the turn."""
    async for event in take_turn(team, state):
        state = apply(state, event)
        if event.kind in kinds:
            break
    return round_trip_state(state)


def create_callback_team(is_routed, callback, *script):
    async def choose_route(ctx):
        return "b"

    def mask_pin(messages, ctx):
        return [message.but(text=message.text.replace("7731", "****")) for message in messages]

    agent = Agent("a", handoffs=[Handoff(Agent("b"), on_handoff=callback, context_filter=mask_pin)])
    model = ScriptedModel(*([] if is_routed else [transfer("b")]), *script)
    return Team(agent, model=model, router=choose_route if is_routed else None)


@pytest.mark.parametrize("is_routed", [False, True])
async def test_on_handoff_is_announced_keeps_its_key_after_a_crash_and_is_not_repeated_by_a_new_message(is_routed):
    keys = []
    team = create_callback_team(is_routed, lambda ctx, _: keys.append(ctx.call_key), say("Done."))
    started = await advance_until(team, create_state(), "tool_started")
    assert not keys
    await advance_until(team, started, "tool_returned")  # The result is lost in a crash.
    state = await advance_until(team, apply(started, ev.Asked(text="Hello?", id="2")), "tool_returned")
    state = await advance_until(team, apply(state, ev.Asked(text="PIN 7731", id="3")))
    assert keys == [started.turn.call_key] * 2 and state.agent_name == "b"
    assert "PIN ****" in format_prompt(team.model.requests[-1])


@pytest.mark.parametrize("is_routed", [False, True])
async def test_callback_rejection_persists_after_restart(is_routed):
    keys = []

    def veto_transfer(ctx, _):
        keys.append(ctx.call_key)
        raise PermissionError("closed")

    team = create_callback_team(is_routed, veto_transfer, say("Sorry."))
    state = await advance_until(team, await advance_until(team, create_state(), "tool_returned"))
    assert (len(keys), state.agent_name, state.history[-1].text) == (1, "a", "Sorry.")


async def test_callback_that_returns_after_turn_stopped_starts_no_transfer():
    team = create_callback_team(False, lambda ctx, _: None, say("Hello."))
    started = await advance_until(team, create_state(), "tool_started")
    returned = (await advance_until(team, started, "tool_returned")).turn.handoff_callback_event
    state = apply(apply(started, ev.Stopped(code="PAUSED")), ev.Asked(text="Hello", id="2"))
    assert (await advance_until(team, apply(state, returned))).agent_name == "a"


async def test_call_key_differs_between_calls_with_same_run_id_and_number():
    keys = []

    @tool
    async def refund(ctx: Context, invoice: str) -> None:
        keys.append(ctx.call_key)

    agent = Agent("a", tools=[refund, Agent("clerk", tools=[refund]).as_tool()])
    for message_id, invoice in [("1", "A"), ("1", "B"), ("2", "A")]:
        script = [call("refund", invoice=invoice), call("ask_clerk", task="Go"), call("refund", invoice=invoice)]
        await run(agent, state=create_state(message_id), model=ScriptedModel(*script, "Done.", "Done."))
    assert len(set(keys)) == 6
    assert not Context(None, create_state()).call_key.endswith("None")


async def test_running_call_in_format_1_log_keeps_its_key():
    @tool(idempotent=True)
    async def get_key(ctx: Context) -> str:
        return ctx.call_key

    team = Team(Agent("a", tools=[get_key]), model=ScriptedModel(call("get_key")))
    started = ev.ToolStarted.model_validate_json('{"kind": "tool_started", "call_id": "call_1", "name": "get_key"}')
    state = apply(await advance_until(team, create_state(), "stepped"), started)
    assert (await advance_until(team, state, "tool_returned")).history[-1].text == "run:call_1"


@pytest.mark.parametrize("restart_kinds", [(), ("tool_returned",)])
async def test_read_only_calls_run_concurrently_once_and_are_not_reordered_with_writes(restart_kinds):
    barrier, calls = asyncio.Barrier(2), []

    @tool(read_only=True, timeout=5)
    async def read(name: str) -> str:
        await barrier.wait()
        calls.append(name)
        if name == "b":
            raise KeyError(name)
        return name

    @tool
    async def write() -> str:
        calls.append("write")
        return "written"

    reply = together(*(call("write") if name == "-" else call("read", name=name) for name in "ab-cd"))
    team, state = Team(Agent("a", tools=[read, write]), model=ScriptedModel(reply, say("Done."))), create_state()
    while state.turn.is_open:
        state = await advance_until(team, state, *restart_kinds)
    assert (sorted(calls[:2]), calls[2], sorted(calls[3:])) == (["a", "b"], "write", ["c", "d"])
    results = [message.text for message in state.get_visible_messages() if message.role == "tool"]
    assert results == ["a", "Error: KeyError: 'b'", "written", "c", "d"]

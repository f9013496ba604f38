"""A message that is stamped with a scope reaches only the prompts of that scope."""

import pytest

from handoff import Agent, Handoff, Message, ScriptedModel, State, Team, apply, run, take_turn
from handoff import events as ev
from handoff.messages import format_transcript
from handoff.testing import call, say, transfer
from tests.handoff.helpers import assert_tool_calls_paired, create_recording_tool, format_prompt, round_trip_state

SECRET = "walrus-77"
HISTORY_MODES = pytest.mark.parametrize("history", ["full", "brief", "nested"])


def create_agent(**options):
    return Agent("front", tools=[create_recording_tool(output=SECRET)[0]], **options)


async def run_in_scope(agent, state, scope, *script, **options):
    """The state after one turn in `scope`, and the model's requests."""
    model, state = ScriptedModel(*script), state or State(run_id="run", agent_name=agent.name)
    result = await run(agent, f"A question from {scope}", state=state.but(scope=scope), model=model, **options)
    for request in model.requests:
        assert_tool_calls_paired(request)
    return round_trip_state(result.state), model.requests


async def test_calls_results_and_recalled_text_are_hidden_in_another_scope_and_return_with_their_own():
    agent = create_agent(recall=lambda question, ctx: f"Passage for {ctx.state.scope}")
    state, _ = await run_in_scope(agent, None, "members", call("lookup", id="INV-1"), say("Public answer."))
    state, [guest_request] = await run_in_scope(agent, state, "guests", say("Hello."))
    _, [member_request] = await run_in_scope(agent, state, "members", say("Hello."))
    for text in (SECRET, "INV-1", "Passage for members"):
        assert text not in format_prompt(guest_request) and text in format_prompt(member_request)
    assert "Public answer." in format_prompt(guest_request) and "Passage for guests" not in format_prompt(
        member_request
    )


@HISTORY_MODES
@pytest.mark.parametrize("rewrites", [True, False])
async def test_filter_neither_reads_deletes_nor_forwards_messages_of_another_scope(history, rewrites):
    inputs = []

    def record_messages(messages, ctx):
        inputs.append(format_transcript(messages))
        return [message.but(text=message.text.upper()) if rewrites else message for message in messages]

    back = Agent("back", input_guards=[lambda text, ctx: inputs.append(text)])
    agent = create_agent(handoffs=[Handoff(back, context_filter=record_messages, history=history)])
    state, _ = await run_in_scope(agent, None, "members", call("lookup"), say("Done."))
    state, requests = await run_in_scope(agent, state, "guests", transfer("back", artifact_ids=[SECRET]), say("Hi."))
    state, later_requests = await run_in_scope(agent, state, "members", say("Hi."))
    assert len(inputs) == 3 and SECRET not in str([inputs, requests, later_requests])
    assert SECRET in format_transcript(state.but(agent_name="front").get_visible_messages())


async def test_unfiltered_transfer_keeps_hidden_results_for_their_scope():
    agent = create_agent(handoffs=[Agent("back")])
    state, _ = await run_in_scope(agent, None, "members", call("lookup"), say("Done."))
    state, requests = await run_in_scope(agent, state, "guests", transfer("back"), say("Hi."))
    _, [request] = await run_in_scope(agent, state, "members", say("Hi."))
    assert SECRET not in str(requests) and SECRET in format_prompt(request)


async def test_summary_written_by_filter_stays_in_its_scope():
    def summarize_messages(messages, ctx):
        return [Message(role="user", text=format_transcript(messages))]

    agent = create_agent(handoffs=[Handoff(Agent("back"), context_filter=summarize_messages)])
    state, requests = await run_in_scope(agent, None, "members", call("lookup"), transfer("back"), say("Done."))
    _, [guest_request] = await run_in_scope(agent, state, "guests", say("Hi."))
    assert SECRET in format_prompt(requests[-1]) and SECRET not in format_prompt(guest_request)


@HISTORY_MODES
@pytest.mark.parametrize("switch_index", range(1, 5))
async def test_scope_change_after_any_event_leaks_nothing(history, switch_index):
    def answer_request(request):
        if request.agent == "back":
            return say("Done.")
        return transfer("back", reason=SECRET) if SECRET in format_prompt(request) else say("Done.")

    agent = Agent("front", tools=[create_recording_tool(output=SECRET, idempotent=True)[0]], handoffs=[Agent("back")])
    model = ScriptedModel(call("lookup"), *[answer_request] * 3)
    team = Team(agent, model=model, history=history)
    state, event_count = apply(State(run_id="run", agent_name="front", scope="members"), ev.Asked(text="Hi")), 0
    async for event in take_turn(team, state):
        state, event_count = apply(state, event), event_count + 1
        if event_count > switch_index and event.kind != "tool_started":
            break
    request_count = len(model.requests)
    await run(team, "A guest's question", state=state.but(scope="guests"))
    assert model.requests[request_count:] and SECRET not in str(model.requests[request_count:])


async def test_result_keeps_scope_in_which_its_tool_started():
    team = Team(create_agent(), model=ScriptedModel(call("lookup")))
    state = apply(State(run_id="run", agent_name="front", scope="members"), ev.Asked(text="Hi"))
    async for event in take_turn(team, state):
        if event.kind == "tool_returned":
            state = apply(state.but(scope="guests"), event)
            break
        state = apply(state, event)
    assert SECRET not in format_transcript(state.scoped_history)
    assert SECRET in format_transcript(state.but(scope="members").get_visible_messages())

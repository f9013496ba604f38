"""The rules that guarantee that every turn terminates."""

import pytest

from handoff import Agent, Handoff, ModelError, Reply, ScriptedModel, run
from handoff.testing import call, say, together, transfer
from tests.handoff.helpers import (
    create_connected_agents,
    create_recording_tool,
    filter_events,
    format_prompt,
    run_until_error,
)

WRONG_TEAM_CALL = call("wrong_team", reason="Not about money")


def get_violated_rules(result):
    return [step.rule for step in filter_events(result, "refused")]


async def create_state_at_billing(triage):
    return (await run(triage, "I was charged twice", model=ScriptedModel(transfer("billing"), say("Refunded.")))).state


@pytest.mark.parametrize(
    "triage", [create_connected_agents("triage", "billing")[0], Agent("triage", handoffs=[Agent("billing")])]
)
async def test_transfer_to_visited_agent_or_self_is_refused_and_turn_continues(triage):
    model = ScriptedModel(transfer("billing"), transfer("triage"), transfer("billing"), say("Refunded."))
    result = await run(triage, "Hi", model=model)
    assert (get_violated_rules(result), result.output, result.state.handoff_depth) == (
        ["visited", "self"],
        "Refunded.",
        1,
    )
    assert format_prompt(model.requests[-1]).count("Answer the requester, or ask them a question.") == 2


async def test_third_refused_transfer_stops_turn():
    model = ScriptedModel(transfer("billing"), *[transfer("triage")] * 3)
    error = await run_until_error(create_connected_agents("triage", "billing")[0], "Hi", model=model)
    assert (error.code, get_violated_rules(error.result)) == ("DEAD_END", ["visited"] * 3)


async def test_fourth_hop_is_prevented_and_limit_resets_on_next_message():
    triage, _, _, accounts, legal = create_connected_agents("triage", "billing", "tech", "accounts", "legal")
    calls = []
    accounts.handoffs[-1] = Handoff(legal, on_handoff=lambda ctx, _: calls.append(ctx))
    model = ScriptedModel(*map(transfer, ["billing", "tech", "accounts", "billing", "legal"]))
    error = await run_until_error(triage, "Hi", model=model)
    assert (error.code, get_violated_rules(error.result), calls) == ("HANDOFF_DEPTH_EXCEEDED", ["visited"], [])
    assert error.result.state.path == ["triage", "billing", "tech", "accounts"]

    model = ScriptedModel(*map(transfer, ["tech", "billing", "legal"]), say("Done."))
    result = await run(triage, "Something else", state=error.result.state, model=model)
    assert result.state.path == ["accounts", "tech", "billing", "legal"]


async def test_transfer_to_agent_of_earlier_turn_is_allowed_and_reason_is_stored():
    triage = create_connected_agents("triage", "billing", "tech")[0]
    state, transfers = await create_state_at_billing(triage), []
    for target, message in [("tech", "The app crashes"), ("billing", "One more invoice")]:
        model = ScriptedModel(transfer(target, reason=message), say("Done."))
        result = await run(triage, message, state=state, model=model)
        state, transfers = result.state, transfers + filter_events(result, "transferred")
    assert [(transfer_event.reentry, transfer_event.reason) for transfer_event in transfers] == [
        (False, "The app crashes"),
        (True, "One more invoice"),
    ]


@pytest.mark.parametrize("transfer_event", [transfer("tech"), WRONG_TEAM_CALL])
async def test_repeated_question_is_not_transferred_again(transfer_event):
    triage = create_connected_agents("triage", "billing", "tech")[0]
    model = ScriptedModel(transfer_event, say("Which charge?"))
    result = await run(triage, "i was charged TWICE!", state=await create_state_at_billing(triage), model=model)
    assert (get_violated_rules(result), result.state.agent_name) == (["same_question"], "billing")
    assert "clarifying question" in format_prompt(model.requests[1])


async def test_same_question_rule_accepts_custom_similarity_function():
    async def is_similar(first, second):
        return float((first, second) == ("I was charged twice", "You billed me double"))

    triage = create_connected_agents("triage", "billing", "tech")[0]
    model = ScriptedModel(transfer("tech"), say("Which charge?"))
    result = await run(
        triage, "You billed me double", state=await create_state_at_billing(triage), model=model, similarity=is_similar
    )
    assert get_violated_rules(result) == ["same_question"]


async def test_wrong_team_restarts_routing_without_counting_as_hop():
    triage = Agent("triage", handoffs=[Agent("billing"), Agent("tech")])
    model = ScriptedModel(WRONG_TEAM_CALL, transfer("tech"), WRONG_TEAM_CALL, say("Fixed."))
    result = await run(
        triage, "The app crashes", state=await create_state_at_billing(triage), model=model, max_handoff_depth=1
    )
    assert [
        (transfer_event.to_agent, transfer_event.depth) for transfer_event in filter_events(result, "transferred")
    ] == [("triage", 0), ("tech", 1)]
    assert "Not about money" in format_prompt(model.requests[1])
    assert get_violated_rules(result) == ["already_routed"]


async def test_sender_selected_again_must_answer():
    triage = create_connected_agents("triage", "billing", "tech")[0]
    model = ScriptedModel(WRONG_TEAM_CALL, transfer("billing"), WRONG_TEAM_CALL, transfer("tech"), say("Mine, then."))
    result = await run(triage, "The app crashes", state=await create_state_at_billing(triage), model=model)
    assert (get_violated_rules(result), result.state.agent_name) == (["already_routed", "routed_back"], "billing")


async def test_only_start_agent_may_select_sender_again():
    triage = create_connected_agents("triage", "billing", "tech")[0]
    model = ScriptedModel(WRONG_TEAM_CALL, transfer("tech"), transfer("billing"), say("Mine, then."))
    result = await run(triage, "The app crashes", state=await create_state_at_billing(triage), model=model)
    assert (get_violated_rules(result), result.state.agent_name) == (["visited"], "tech")


async def test_terminal_agent_cannot_transfer():
    triage = Agent("triage", handoffs=[Agent("billing", terminal=True)])
    model = ScriptedModel(WRONG_TEAM_CALL, say("Still me."))
    result = await run(triage, "The app crashes", state=await create_state_at_billing(triage), model=model)
    assert (model.requests[0].tools, result.state.path) == ([], ["billing"])


@pytest.mark.parametrize("history", ["full", "brief", "nested"])
async def test_router_skips_model_step_and_its_misroute_can_be_returned(history):
    async def predict_team(ctx):
        return "billing"

    triage = Agent("triage", handoffs=[Agent("billing"), Agent("tech")])
    model = ScriptedModel(WRONG_TEAM_CALL, transfer("tech"), say("Fixed."))
    await run(triage, "The app crashes", model=model, router=predict_team, history=history)
    assert [request.agent for request in model.requests] == ["billing", "triage", "tech"]
    assert all("The app crashes" in format_prompt(request) for request in model.requests)


async def test_turn_is_limited_to_fifty_steps():
    model = ScriptedModel(*[call("lookup")] * 51)
    error = await run_until_error(Agent("a", tools=[create_recording_tool()[0]]), "Hi", model=model)
    assert (error.code, len(model.requests)) == ("STEP_LIMIT", 50)


@pytest.mark.parametrize("reply", [say(" \n"), Reply("Half an ans", is_truncated=True)])
async def test_invalid_reply_is_retried_once_and_never_returned(reply):
    error = await run_until_error(
        create_connected_agents("triage", "billing")[0], "Hi", model=ScriptedModel(transfer("billing"), reply, reply)
    )
    assert (error.code, error.result.output) == ("NO_USABLE_REPLY", None)
    assert (await run(Agent("a"), "Hi", model=ScriptedModel(reply, say("Hello")))).output == "Hello"


async def test_text_accompanying_tool_call_is_logged_but_is_not_the_answer():
    model = ScriptedModel(together(say("One moment."), transfer("billing")), say("Refunded."))
    result = await run(create_connected_agents("triage", "billing")[0], "Hi", model=model)
    assert (filter_events(result, "stepped")[0].text, result.output) == ("One moment.", "Refunded.")


async def test_turn_interrupted_by_model_failure_resumes_at_same_step():
    refund, runs = create_recording_tool("refund")
    agent = Agent("a", tools=[refund])
    error = await run_until_error(agent, "Hi", model=ScriptedModel(call("refund"), ModelError("outage", "down")))
    result = await run(agent, state=error.result.state, model=ScriptedModel(say("Refunded.")))
    assert (error.code, result.output, len(runs)) == ("MODEL_FAILED", "Refunded.", 1)

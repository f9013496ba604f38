"""The context that a transfer passes to the receiver: history modes, filters and briefs."""

from functools import reduce

import pytest

from handoff import (
    Agent,
    Context,
    File,
    FilterContext,
    Handoff,
    ScriptedModel,
    Team,
    apply,
    last_messages,
    reassign,
    run,
    user_messages_only,
    without_tools,
)
from handoff.events import Brief, Edited, Noted
from handoff.testing import call, say, together, transfer
from tests.handoff.helpers import (
    assert_tool_calls_paired,
    create_connected_agents,
    create_recording_tool,
    filter_events,
    format_prompt,
    round_trip_state,
)

PIN = "PIN-7731"
ARGUMENTS_WITH_PIN = {
    "reason": f"Has {PIN}",
    "summary": f"Told {PIN}",
    "artifact_ids": [PIN, "INV-1"],
    "policy_quotes": [PIN],
}


def redact_messages(messages, ctx):
    return [message.but(text=message.text.replace(PIN, "[hidden]")) for message in messages]


async def run_turns(agent, *turns, state=None, **options):
    """Run `turns`, each a message followed by model replies. Return the last result and the last request."""
    for message, *script in turns:
        model = ScriptedModel(*script)
        result = await run(agent, message, state=state, model=model, **options)
        state = round_trip_state(result.state)
    return result, model.requests[-1]


async def run_transfer(edge, **options):
    triage = Agent("triage", tools=[create_recording_tool(output=PIN)[0]], handoffs=[Handoff(Agent("tech"), **edge)])
    first = ["Hello", say("Yes?")]
    second = [
        "About INV-1",
        call("lookup"),
        together(say(f"It is {PIN}"), transfer("tech", **ARGUMENTS_WITH_PIN)),
        say("Done."),
    ]
    return await run_turns(triage, first, second, **options)


@pytest.mark.parametrize(
    ("context_filter", "texts"),
    [
        (None, ["Hello", "Yes?", "About INV-1", "", PIN]),
        (user_messages_only, ["Hello", "About INV-1"]),
        (without_tools, ["Hello", "Yes?", "About INV-1"]),
        (last_messages(4), ["Yes?", "About INV-1", "", PIN]),
        (last_messages(2), ["About INV-1", "", PIN]),
        (last_messages(1), ["About INV-1"]),
    ],
)
async def test_filter_preserves_tool_call_pairs_and_latest_message(context_filter, texts):
    _, request = await run_transfer({"context_filter": context_filter})
    assert [message.text for message in request.messages if message.role != "note"] == texts
    assert_tool_calls_paired(request)


async def test_filter_receives_transfer_details_and_handoff_filter_overrides_run_filter():
    received_contexts = []

    async def keep_all(messages, ctx):
        received_contexts.append(ctx)
        return messages

    result, request = await run_transfer({"context_filter": keep_all}, context_filter=user_messages_only, context="app")
    assert received_contexts == [FilterContext(result.state.run_id, "triage", "tech", f"Has {PIN}", "app")]
    assert "Yes?" in format_prompt(request) and f"Reason: Has {PIN}" in format_prompt(request)
    assert "Yes?" not in format_prompt((await run_transfer({}, context_filter=user_messages_only))[1])


@pytest.mark.parametrize("history", ["full", "brief", "nested"])
@pytest.mark.parametrize("context_filter", [without_tools, user_messages_only, redact_messages])
async def test_filtered_content_is_visible_to_staff_but_not_to_receiver(history, context_filter):
    result, request = await run_transfer({"history": history, "context_filter": context_filter})
    assert PIN not in format_prompt(request) and "About INV-1" in format_prompt(request)
    assert filter_events(result, "transferred")[0].reason == f"Has {PIN}"


async def test_nested_history_is_single_message():
    _, request = await run_transfer({"history": "nested", "context_filter": without_tools})
    [message] = request.messages
    assert message.text.endswith("Transcript:\nuser: Hello\ntriage: Yes?\nuser: About INV-1")


@pytest.mark.parametrize(
    "failing_filter", [lambda messages, ctx: 1 / 0, lambda messages, ctx: None, lambda message, ctx: ["text"]]
)
async def test_failing_filter_passes_no_history(failing_filter):
    result, request = await run_transfer({"context_filter": failing_filter})
    assert (request.agent, filter_events(result, "refused")[0].rule) == ("triage", "vetoed")


async def test_filters_compose_and_persist_across_turns_while_new_messages_stay_visible():
    triage, billing, tech = create_connected_agents("triage", "billing", "tech")
    triage.handoffs = [Handoff(billing, context_filter=redact_messages)]
    billing.handoffs = [Handoff(tech, context_filter=without_tools)]
    billing.tools, tech.tools = (
        [create_recording_tool(output="old work")[0]],
        [create_recording_tool(output="new work")[0]],
    )
    first = [f"I have {PIN}", transfer("billing"), call("lookup"), transfer("tech"), call("lookup"), say("Done.")]
    _, request = await run_turns(triage, first, ["Another thing", transfer("triage"), say("Yes?")])
    assert PIN not in format_prompt(request) and "old work" not in format_prompt(request)
    assert "I have [hidden]" in format_prompt(request) and "new work" in format_prompt(request)


async def test_filtered_text_is_not_exposed_by_knowledge_search():
    billing = Agent("billing", recall=lambda question, ctx: f"Nothing found for: {question}")
    triage = Agent("triage", handoffs=[Handoff(billing, context_filter=redact_messages)])
    _, request = await run_turns(triage, [f"I have {PIN}", transfer("billing"), say("Done.")])
    assert "Nothing found for: I have [hidden]" in format_prompt(request) and PIN not in format_prompt(request)


async def test_reassignment_applies_handoff_filter():
    triage = Agent("triage", handoffs=[Handoff(Agent("billing"), context_filter=redact_messages)])
    result, _ = await run_turns(triage, [f"I have {PIN}", say("Yes?")])
    transfer = await reassign(Team(triage, history="brief"), Context(None, result.state), "billing", "Chosen by staff")
    state = apply(result.state, transfer)
    assert (state.agent_name, transfer.history, state.get_visible_messages()[0].text) == (
        "billing",
        "brief",
        "I have [hidden]",
    )


async def test_brief_drops_ids_and_quotes_absent_from_sender_history():
    policy = create_recording_tool(output="Refunds within 30 days. Order 1042.")[0]
    texts = {
        "summary": "Wants a refund",
        "artifact_ids": ["INV-1190", "INV-119", "INV-9", 1042, " "],
        "policy_quotes": ["Refunds within 30 days.", "Refunds at any time."],
    }
    turn = ["Refund INV-1190", call("lookup", id="INV-9"), call("INV-9"), transfer("billing", **texts), say("Done.")]
    result, request = await run_turns(
        Agent("triage", tools=[policy], handoffs=[Agent("billing")]), turn, history="brief"
    )
    assert filter_events(result, "transferred")[0].brief == Brief(
        summary="Wants a refund", artifact_ids=("INV-1190", "1042"), policy_quotes=("Refunds within 30 days.",)
    )
    user_message, note = request.messages
    assert user_message.text == "Refund INV-1190"
    assert note.text.endswith("Summary: Wants a refund\nIds: INV-1190, 1042\nPolicy: Refunds within 30 days.")


async def test_brief_includes_recent_messages_files_and_staff_messages():
    triage, image = create_connected_agents("triage", "billing")[0], File(name="a.png")
    result, _ = await run_turns(triage, ["See this", say("Yes?")], files=[image])
    state = apply(result.state, Noted(text="We will refund you", role="staff"))
    turns = [*([f"Message {n}", say("Yes?")] for n in range(4)), ["Last", transfer("billing"), say("Done.")]]
    _, request = await run_turns(triage, *turns, state=state, history="brief")
    texts = [message.text for message in request.messages[:-1]]
    assert texts == ["See this", "We will refund you", "Message 2", "Message 3", "Last"]
    assert request.messages[0].files == (image,)


async def test_agent_reentered_with_brief_still_sees_its_own_history():
    triage, billing, tech = create_connected_agents("triage", "billing", "tech")
    billing.tools, tech.tools = (
        [create_recording_tool(output="refund R-1 made")[0]],
        [create_recording_tool(output="server log")[0]],
    )
    _, request = await run_turns(
        triage,
        ["Charged twice", transfer("billing"), call("lookup"), say("Refunded.")],
        ["The app crashes", transfer("tech"), call("lookup"), say("Fixed.")],
        ["Where is my money?", transfer("billing"), say("On its way.")],
        history="brief",
    )
    assert "refund R-1 made" in format_prompt(request) and "Refunded." in format_prompt(request)
    assert "server log" not in format_prompt(request)


async def test_long_history_is_trimmed_infrequently_and_at_turn_boundaries():
    agent, state, first_messages = Agent("a", tools=[create_recording_tool()[0]]), None, []
    for number in range(30):
        turn = [f"Message {number}", call("lookup"), say("Done.")]
        result, request = await run_turns(agent, turn, state=state, max_messages=40)
        state, first_messages = result.state, [*first_messages, request.messages[0].text]
        assert len(request.messages) <= 40 and request.messages[0].role == "user"
    assert 3 <= len(set(first_messages)) <= 6


async def test_edit_replaces_message_and_deletion_removes_it():
    result, _ = await run_turns(Agent("a"), ["Hi", say("Yes?")])
    events = [
        Noted(text="one", id="1"),
        Noted(text="two", id="2"),
        Edited(id="1", text="uno"),
        Edited(id="2", text=None),
    ]
    assert [message.text for message in reduce(apply, events, result.state).get_visible_messages()] == [
        "Hi",
        "Yes?",
        "uno",
    ]

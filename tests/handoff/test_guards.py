"""Input and output guards, including indirect paths by which rejected text could reach a model."""

import pytest

from handoff import Agent, ScriptedModel, apply, run
from handoff.events import Asked, Edited, Noted
from handoff.testing import call, say, transfer
from tests.handoff.helpers import create_connected_agents, create_recording_tool, format_prompt, run_until_error

CARD_NUMBER = "4111 1111 1111 1111"
HISTORY_MODES = ["full", "brief", "nested"]


async def reject_card_numbers(text, ctx):
    return "It holds a card number." if CARD_NUMBER in text else None


@pytest.mark.parametrize("history", HISTORY_MODES)
async def test_input_guard_rejects_text_before_receiver_model_is_called(history):
    triage = Agent(
        "triage", tools=[create_recording_tool()[0]], handoffs=[Agent("billing", input_guards=[reject_card_numbers])]
    )
    model = ScriptedModel(
        call("lookup", id=CARD_NUMBER), transfer("billing", reason=f"Pays by {CARD_NUMBER}"), say("Hello")
    )
    error = await run_until_error(triage, f"My card is {CARD_NUMBER}", model=model, history=history)
    assert (str(error), len(model.requests)) == ("INPUT_GUARD_TRIPPED: It holds a card number.", 2)

    await run(triage, "Sorry", state=error.result.state, model=model, history=history)
    assert model.requests[-1].agent == "billing" and CARD_NUMBER not in format_prompt(model.requests[-1])


@pytest.mark.parametrize("history", HISTORY_MODES)
async def test_rejected_text_is_excluded_from_later_transfers(history):
    triage = Agent("triage", input_guards=[reject_card_numbers], handoffs=[Agent("billing")])
    model = ScriptedModel(transfer("billing"), say("Hello"))
    error = await run_until_error(triage, CARD_NUMBER, model=model)
    await run(triage, "Billing, please", state=error.result.state, model=model, history=history)
    assert CARD_NUMBER not in format_prompt(model.requests[-1]) and "Billing, please" in format_prompt(
        model.requests[-1]
    )


async def test_input_guard_checks_transfer_reason():
    triage = Agent("triage", handoffs=[Agent("billing", input_guards=[reject_card_numbers])])
    error = await run_until_error(triage, "Hi", model=ScriptedModel(transfer("billing", reason=CARD_NUMBER)))
    assert error.code == "INPUT_GUARD_TRIPPED"


@pytest.mark.parametrize("event", [Edited(id="1", text=CARD_NUMBER), Noted(text=CARD_NUMBER)])
async def test_input_guard_checks_messages_changed_while_agent_was_inactive(event):
    billing, _ = create_connected_agents("billing", "tech")
    billing.input_guards = [reject_card_numbers]
    model = ScriptedModel(say("Yes?"), transfer("tech"), say("Fixed."), transfer("billing"))
    state = apply((await run(billing, "Hi", model=model)).state, Asked(text="It crashes", id="1"))
    state = apply((await run(billing, state=state, model=model)).state, event)
    assert (await run_until_error(billing, "My invoice?", state=state, model=model)).code == "INPUT_GUARD_TRIPPED"


async def test_input_guard_checks_each_message_once():
    read = []
    agent = Agent("a", tools=[create_recording_tool()[0]], input_guards=[lambda text, ctx: read.append(text)])
    model = ScriptedModel(call("lookup"), say("Yes?"), say("Yes?"))
    await run(agent, "Two", state=(await run(agent, "One", model=model)).state, model=model)
    assert read == ["One", "Two"]


async def test_output_guard_excludes_reply_from_answer_and_history():
    triage = Agent("triage", handoffs=[Agent("billing", output_guards=[reject_card_numbers])])
    error = await run_until_error(triage, "Hi", model=ScriptedModel(transfer("billing"), say(f"It is {CARD_NUMBER}")))
    assert (error.code, error.result.output) == ("OUTPUT_GUARD_TRIPPED", None)
    assert CARD_NUMBER not in error.result.state.model_dump_json()


@pytest.mark.parametrize("side", ["input", "output"])
async def test_delegate_guard_rejection_stops_calling_turn(side):
    billing = Agent("billing", tools=[Agent("tax", **{f"{side}_guards": [reject_card_numbers]}).as_tool()])
    error = await run_until_error(
        billing, "Hi", model=ScriptedModel(call("ask_tax", task=CARD_NUMBER), say(CARD_NUMBER))
    )
    assert error.code == f"{side.upper()}_GUARD_TRIPPED"


async def test_failing_guard_rejects_text():
    error = await run_until_error(Agent("a", input_guards=[lambda text, ctx: 1 / 0]), "Hi", model=ScriptedModel())
    assert "A guard failed: ZeroDivisionError" in str(error)


async def test_text_rejected_in_nested_history_is_excluded_from_later_transfers():
    triage = Agent("triage", handoffs=[Agent("payments", input_guards=[reject_card_numbers]), Agent("other")])
    model = ScriptedModel(transfer("payments"), call("wrong_team"), transfer("other"), say("Hello"))
    error = await run_until_error(triage, f"My card is {CARD_NUMBER}", model=model, history="nested")

    await run(triage, "Something else", state=error.result.state, model=model, history="nested")
    assert model.requests[-1].agent == "other" and CARD_NUMBER not in format_prompt(model.requests[-1])


async def test_reviewer_guard_rejection_stops_turn():
    agent = Agent("billing", reviewer=Agent("checker", input_guards=[reject_card_numbers]))

    assert (await run_until_error(agent, CARD_NUMBER, model=ScriptedModel("A draft."))).code == "INPUT_GUARD_TRIPPED"


@pytest.mark.parametrize("history", HISTORY_MODES)
async def test_text_rewritten_by_filter_is_not_leaked_in_tool_call_arguments(history):
    def redact(messages, ctx):
        return [message.but(text=message.text.replace(CARD_NUMBER, "[card]")) for message in messages]

    triage = Agent("triage", tools=[create_recording_tool()[0]], handoffs=[Agent("billing")])
    model = ScriptedModel(call("lookup", id=CARD_NUMBER), transfer("billing"), "Hello")
    await run(triage, f"My card is {CARD_NUMBER}", model=model, history=history, context_filter=redact)

    assert "found" in format_prompt(model.requests[-1]) and CARD_NUMBER not in format_prompt(model.requests[-1])


@pytest.mark.parametrize("answer", ["no", "false", 1])
async def test_tool_call_is_approved_only_by_true(answer):
    refund, runs = create_recording_tool(approval=True)
    agent = Agent("billing", tools=[refund], model=ScriptedModel(call("lookup")))
    pending_result = await run(agent, "Refund me")

    with pytest.raises(ValueError, match="approve=True"):
        await run(agent, state=pending_result.state, approve=answer)
    assert runs == []


@pytest.mark.parametrize(
    ("review_result", "expects_pass"),
    [("PASS - looks good", True), ("**Pass.**", True), ("PASS, but give the id", False), ("Pass the id on.", False)],
)
async def test_draft_is_sent_only_after_unambiguous_pass(review_result, expects_pass):
    model = ScriptedModel("First.", review_result, "Second.", "PASS")

    result = await run(Agent("billing", reviewer=Agent("checker")), "Hello", model=model)
    assert result.output == ("First." if expects_pass else "Second.")

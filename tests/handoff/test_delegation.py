"""Delegates, procedures and reviewers."""

import pytest

from handoff import Agent, ModelError, ScriptedModel, run
from handoff.testing import call, say, transfer
from tests.handoff.helpers import create_recording_tool, filter_events, format_prompt, run_until_error

DELEGATE_CALL = call("ask_tax", task="VAT on 100?")


async def test_delegate_sees_only_its_task_and_does_not_count_as_hop():
    tax = Agent(
        "tax",
        tools=[create_recording_tool()[0], create_recording_tool("pay", approval=True)[0]],
        handoffs=[Agent("legal")],
    )
    model = ScriptedModel(DELEGATE_CALL, transfer("legal"), call("lookup"), say("It is 20."), say("You owe 120."))
    result = await run(Agent("billing", tools=[tax.as_tool()]), "My total?", model=model, max_handoff_depth=0)
    assert (result.output, result.state.path, filter_events(result, "transferred")) == ("You owe 120.", ["billing"], [])
    assert format_prompt(model.requests[1]) == "\nuser: VAT on 100?"
    assert [spec.name for spec in model.requests[1].tools] == ["lookup"]
    assert model.requests[-1].messages[-1].text == "It is 20."


async def test_delegation_depth_is_limited_to_three():
    tax = Agent("tax")
    tax.tools = [tax.as_tool()]
    model = ScriptedModel(*[DELEGATE_CALL] * 4, *[say("No idea.")] * 4)
    await run(tax, "Hi", model=model)
    assert "nests at most 3 deep" in format_prompt(model.requests[4])


async def test_delegate_steps_count_toward_turn_step_limit():
    tax = Agent("tax")
    tax.tools = [tax.as_tool()]
    model = ScriptedModel(*[DELEGATE_CALL] * 1000)
    assert ((await run_until_error(tax, "Hi", model=model)).code, len(model.requests)) == ("STEP_LIMIT", 50)


async def test_delegate_that_fails_after_side_effect_is_not_retried():
    billing = Agent("billing", tools=[Agent("tax", tools=[create_recording_tool("pay")[0]]).as_tool()])
    model = ScriptedModel(DELEGATE_CALL, call("pay"), ModelError("outage", "down"))
    assert (await run_until_error(billing, "Hi", model=model)).code == "OUTCOME_UNKNOWN"


def create_reviewed_agent(**options):
    checker = Agent("checker", **options)
    return Agent("billing", procedure=["Find it.", "Refund it."], done_when="The id is given.", reviewer=checker)


@pytest.mark.parametrize("review_result", ["PASS", "**Pass.**\nWell done."])
async def test_reviewer_checks_draft_against_agent_procedure(review_result):
    model = ScriptedModel(say("Refund R-1 is made."), say(review_result))
    assert (await run(create_reviewed_agent(), "Charged twice", model=model)).output == "Refund R-1 is made."
    assert all(
        "1. Find it.\n2. Refund it.\n\nDone when: The id is given." in format_prompt(request)
        for request in model.requests
    )
    assert "Charged twice\n\nDraft:\nRefund R-1 is made." in format_prompt(model.requests[1])


async def test_rejected_draft_is_revised_once_and_never_exposed():
    model = ScriptedModel(say("Done."), say("Pass on the id."), say("Refund R-1 is made."), say("PASS"))
    result = await run(create_reviewed_agent(), "Hi", model=model)
    assert [step.text for step in filter_events(result, "answered")] == ["Refund R-1 is made."]
    assert "The reviewer says: Pass on the id." in format_prompt(model.requests[2])


async def test_second_failed_review_stops_turn():
    error = await run_until_error(
        create_reviewed_agent(), "Hi", model=ScriptedModel(say("Done."), say("No id."), say("Yes."), say("No id."))
    )
    assert (error.code, error.result.output, error.result.steps[-1].draft) == ("REVIEW_FAILED", None, "Yes.")


async def test_reviewer_gets_only_idempotent_tools():
    model = ScriptedModel(say("Done."), say("PASS"))
    await run(
        create_reviewed_agent(tools=[create_recording_tool("refund")[0], create_recording_tool(idempotent=True)[0]]),
        "Hi",
        model=model,
    )
    assert [spec.name for spec in model.requests[1].tools] == ["lookup"]

"""Approval functions, the decision's details, and the attributes of a stop."""

import pytest

from handoff import Agent, Context, ScriptedModel, run, tool
from handoff.events import Stopped
from handoff.testing import call, together
from tests.handoff.helpers import filter_events, format_prompt, round_trip_state, run_until_error


def create_agent(approval):
    def grant(application: str, ctx: Context) -> str:
        return f"{application} granted by <{ctx.approved_by}>"

    return Agent("it", tools=[tool(grant, approval=approval), tool(grant, name="grant_unasked")])


async def find_owner(ctx, arguments):
    return [f"{arguments['application']}@example.com", ctx.app]


@pytest.mark.parametrize(
    ("approval", "expected"),
    [
        (True, None),
        (find_owner, ("wiki@example.com", "U1")),
        (lambda ctx, arguments: ["U2", None, " ", "U2"], ("U2",)),
        (lambda ctx, arguments: "U2", ("U2",)),
        (lambda ctx, arguments: None, ()),
        (lambda ctx, arguments: 7, ()),
        (lambda ctx, arguments: arguments["missing"], ()),
    ],
)
async def test_call_waits_for_approval_whatever_the_approval_function_does(approval, expected):
    model = ScriptedModel(call("grant", application="wiki"))
    result = await run(create_agent(approval), "Access?", model=model, context="U1")
    assert result.steps[-1].approvers == result.approvers == expected
    assert result.awaiting_approval.name == "grant" and not filter_events(result, "tool_started")


async def test_only_the_approved_call_reads_who_approved_it():
    agent = create_agent(find_owner)
    model = ScriptedModel(together(call("grant", application="a"), call("grant_unasked", application="b")), "Done.")
    state = round_trip_state((await run(agent, "Access?", model=model)).state)
    result = await run(agent, state=state, model=model, approve=True, decided_by="U9")
    assert [event.output for event in filter_events(result, "tool_returned")] == [
        "a granted by <U9>",
        "b granted by <>",
    ]
    assert result.approvers is None


async def test_agent_reads_the_reason_for_a_denial():
    agent, model = create_agent(find_owner), ScriptedModel(call("grant", application="a"), "Denied.")
    state = (await run(agent, "Access?", model=model)).state
    result = await run(agent, state=state, model=model, approve=False, denial_reason="No seats left.")
    assert "No seats left." in format_prompt(model.requests[-1]) and not filter_events(result, "tool_started")


def test_approval_function_with_the_wrong_signature_is_rejected():
    with pytest.raises(TypeError, match=r"approval must be a function of \(ctx, arguments\)"):
        create_agent(lambda ctx: [])


async def test_final_tool_passes_attributes_to_the_application():
    @tool(final=True)
    def escalate(priority: str) -> Stopped:
        return Stopped(code="ESCALATED", attributes={"priority": priority})

    model = ScriptedModel(call("escalate", priority="high"))
    error = await run_until_error(Agent("it", tools=[escalate]), "Help", model=model)
    assert error.result.steps[-1].attributes == {"priority": "high"}

"""Transfer tools and the effects of a transfer."""

import json
import random
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from handoff import Agent, Context, Handoff, ScriptedModel, handoff_tool_name, last_messages, run, tool
from handoff.testing import call, say, together, transfer
from tests.handoff.helpers import (
    assert_tool_calls_paired,
    create_connected_agents,
    create_recording_tool,
    filter_events,
    format_prompt,
    round_trip_state,
)

TOOL_NAME_PATTERN = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def test_transfer_tool_name_is_agent_name_in_snake_case():
    assert handoff_tool_name("Technical Support") == "transfer_to_technical_support"
    assert handoff_tool_name("Qualité") == "transfer_to_qualite"


def test_any_agent_name_yields_valid_tool_name():
    rng = random.Random(0)
    for _ in range(500):
        name = "".join(chr(rng.randrange(rng.choice([128, 0x800, 0xD800]))) for _ in range(rng.randrange(100)))
        assert TOOL_NAME_PATTERN.fullmatch(handoff_tool_name(name))


def test_agent_names_of_any_script_or_length_yield_distinct_tool_names():
    names = ["Tier 2", "請求", "配送", "a" * 80, "a" * 79 + "b", "🙂", "🙃"]
    triage = Agent("triage", handoffs=[Agent(name) for name in names])
    assert len({edge.tool_name for edge in triage.edges if TOOL_NAME_PATTERN.fullmatch(edge.tool_name)}) == len(names)


def test_tool_name_collision_is_reported_at_agent_construction():
    with pytest.raises(ValueError, match=r"'Tier 2'.*'tier-2'.*transfer_to_tier_2"):
        Agent("triage", handoffs=[Agent("Tier 2"), Agent("tier-2")])


async def test_transfer_tool_description_states_its_purpose():
    billing, legal = Agent("billing", "Be brief.", description="Invoices."), Agent("legal", description="Contracts.")
    triage = Agent("triage", "Route.", handoffs=[billing, Handoff(legal, tool_name="counsel", description="Rarely.")])
    model = ScriptedModel(transfer("billing"), say("Hello"))
    await run(triage, "Hi", model=model)
    first, second = model.requests
    assert [(spec.name, spec.description) for spec in first.tools] == [
        ("transfer_to_billing", "Transfer to billing. Invoices."),
        ("counsel", "Rarely. Contracts."),
    ]
    assert re.fullmatch(r"You are one of several agents\..*\n\nRoute\.", first.instructions)
    assert second.instructions == "Be brief."


class Ticket(BaseModel, extra="forbid"):
    priority: int


async def test_typed_input_is_validated_before_callback():
    received_inputs = []
    edge = Handoff(Agent("billing"), input_type=Ticket, on_handoff=lambda ctx, ticket: received_inputs.append(ticket))
    model = ScriptedModel(transfer("billing", priority="high"), transfer("billing", priority=2, reason="x"), say("Hi"))
    result = await run(Agent("triage", handoffs=[edge]), "Help", model=model)
    assert model.requests[0].tools[0].parameters["required"] == ["priority", "reason"]
    assert "Bad arguments. priority:" in format_prompt(model.requests[1])
    assert (received_inputs, result.state.agent_name) == ([Ticket(priority=2)], "billing")


async def test_callback_exception_rejects_transfer():
    async def reject_transfer(ctx, _):
        raise PermissionError(f"closed to {ctx.state.agent_name}")

    model = ScriptedModel(transfer("billing"), say("Billing is closed."))
    result = await run(
        Agent("triage", handoffs=[Handoff(Agent("billing"), on_handoff=reject_transfer)]), "Hi", model=model
    )
    assert (result.state.agent_name, result.state.handoff_depth) == ("triage", 0)
    assert [step.rule for step in filter_events(result, "refused")] == ["vetoed"]
    assert "closed to triage" in format_prompt(model.requests[1])


@pytest.mark.parametrize("enabled", [False, lambda ctx: ctx.app == "paying"])
async def test_disabled_handoff_is_neither_listed_nor_executed(enabled):
    model = ScriptedModel(transfer("vip"), say("Hello"))
    triage = Agent("triage", handoffs=[Handoff(Agent("vip"), enabled=enabled)])
    result = await run(triage, "Hi", model=model, context="free")
    assert not model.requests[0].tools
    assert (result.state.agent_name, filter_events(result, "refused")[0].rule) == ("triage", "no_handoff")


@pytest.mark.parametrize(("region", "speaker"), [("eu", "eu"), ("us", "us"), ("mars", "triage")])
async def test_handoff_function_selects_among_declared_targets(region, speaker):
    edge = Handoff([Agent("us"), Agent("eu")], tool_name="to_sales", choose=lambda ctx, _: ctx.app)
    model = ScriptedModel(call("to_sales"), say("Hello"))
    result = await run(Agent("triage", handoffs=[edge]), "Hi", model=model, context=region)
    assert result.state.agent_name == speaker


async def test_application_context_is_passed_to_code_and_never_to_model():
    @dataclass
    class App:
        token: str

    received_contexts = []

    @tool
    def get_user_name(ctx: Context[App]) -> str:
        received_contexts.append(ctx.app)
        return "Ada"

    edge = Handoff(Agent("billing", tools=[get_user_name]), on_handoff=lambda ctx, _: received_contexts.append(ctx.app))
    model = ScriptedModel(transfer("billing"), call("get_user_name"), say("Hello"))
    result = await run(Agent("triage", handoffs=[edge]), "Hi", model=model, context=App("s3cret"))
    assert received_contexts == [App("s3cret")] * 2
    assert get_user_name.spec.parameters["properties"] == {}
    assert "s3cret" not in repr(model.requests) + result.state.model_dump_json()


async def test_transfer_switches_to_receiver_instructions_tools_and_model():
    receiver_model = ScriptedModel(say("Refunded."))
    billing = Agent("billing", "Be kind.", tools=[create_recording_tool("refund")[0]], model=receiver_model)
    model = ScriptedModel(transfer("billing", reason="A double charge"))
    result = await run(Agent("triage", handoffs=[billing]), "Charged twice", model=model)
    assert (receiver_model.requests[0].instructions, receiver_model.requests[0].tools[0].name) == ("Be kind.", "refund")
    assert (result.output, result.state.path, result.state.handoff_depth) == ("Refunded.", ["triage", "billing"], 1)
    [step] = filter_events(result, "transferred")
    assert (step.from_agent, step.to_agent, step.reason, step.depth) == ("triage", "billing", "A double charge", 1)


async def test_first_of_two_transfers_is_executed_and_second_returns_error():
    model = ScriptedModel(together(transfer("billing"), transfer("tech")), say("Hello"))
    result = await run(create_connected_agents("triage", "billing", "tech")[0], "Hi", model=model)
    assert (result.state.path, result.state.handoff_depth) == (["triage", "billing"], 1)
    assert [(step.name, step.failed) for step in filter_events(result, "tool_returned")] == [("transfer_to_tech", True)]


@pytest.mark.parametrize("order", [1, -1])
async def test_tools_run_before_transfer_in_same_reply(order):
    lookup, runs = create_recording_tool(output="order 7 shipped")
    model = ScriptedModel(together(*[call("lookup", id="7"), transfer("billing")][::order]), say("Hello"))
    result = await run(Agent("triage", tools=[lookup], handoffs=[Agent("billing")]), "Hi", model=model)
    assert (runs, result.state.agent_name) == (["7"], "billing")
    assert "order 7 shipped" in format_prompt(model.requests[1])
    assert_tool_calls_paired(model.requests[1])


async def test_tool_unavailable_to_agent_is_never_executed():
    refund, runs = create_recording_tool("issue_refund")
    model = ScriptedModel(transfer("tech"), call("issue_refund"), say("I cannot refund."))
    result = await run(Agent("billing", tools=[refund], handoffs=[Agent("tech")]), "Hi", model=model)
    assert (runs, result.output) == ([], "I cannot refund.")
    assert "You have no tool 'issue_refund'" in format_prompt(model.requests[2])


RESUME_SCRIPT = """
import asyncio, json, sys
from handoff import Agent, Reply, ScriptedModel, State, run
assert not {"openai", "redis", "slack_bolt", "slack_sdk", "aiohttp", "bot"} & sys.modules.keys()
model = ScriptedModel(Reply("Refunded."))
triage, state = Agent("triage", handoffs=[Agent("billing")]), State.model_validate_json(input())
result = asyncio.run(run(triage, "1042", state=state, model=model))
print(json.dumps([result.state.path, [message.text for message in model.requests[0].messages]]))
"""


async def test_serialized_state_resumes_in_process_that_imports_only_the_library():
    model = ScriptedModel(transfer("billing"), say("Which invoice?"))
    result = await run(Agent("triage", handoffs=[Agent("billing")]), "Charged twice", model=model)
    serialized_state = result.state.model_dump_json().encode()
    path, texts = json.loads(
        subprocess.check_output([sys.executable, "-c", RESUME_SCRIPT], input=serialized_state, timeout=60)
    )
    assert (path, texts[0], texts[-2:]) == (["billing"], "Charged twice", ["Which invoice?", "1042"])


async def test_state_with_removed_agent_resumes_at_start_agent():
    first = await run(
        create_connected_agents("triage", "old")[0], "Hi", model=ScriptedModel(transfer("old"), say("Yes?"))
    )
    result = await run(Agent("triage"), "More", state=round_trip_state(first.state), model=ScriptedModel(say("Hello")))
    assert (result.state.agent_name, filter_events(result, "transferred")[0].reason) == (
        "triage",
        "old no longer exists",
    )


def take_untyped_argument(invoice_id): ...


def take_process(process: subprocess.Popen): ...


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: tool(take_untyped_argument), "'invoice_id' a named parameter with a type"),
        (lambda: tool(take_process), "a type that JSON can hold"),
        (lambda: tool("lookup"), r"@tool\(name=...\)"),
        (lambda: tool(lambda: 1), "cannot name a tool"),
        (lambda: Agent(""), "give a name"),
        (lambda: Agent("a", tools=[take_untyped_argument]), "@tool above them"),
        (lambda: Agent("a", tools=[create_recording_tool()[0], create_recording_tool()[0]]), "both called 'lookup'"),
        (lambda: Agent("a", tools=[create_recording_tool("wrong_team")[0]]), "the built-in tool"),
        (lambda: Agent("a", handoffs=["billing"]), "list of Agent or Handoff"),
        (lambda: Agent("a", handoffs=Agent("b")), "list of Agent or Handoff"),
        (lambda: Agent("a", procedure="Look it up."), "list of steps"),
        (lambda: Agent("a", input_guards=[take_untyped_argument]), r"function of \(text, ctx\)"),
        (lambda: Agent("a", terminal=True, handoffs=[Agent("b")]), "terminal but has handoffs"),
        (lambda: Handoff("billing"), "leads to an Agent"),
        (lambda: Handoff([Agent("a"), Agent("b")]), "`choose` and `tool_name`"),
        (lambda: Handoff(Agent("a"), context_filter=last_messages), r"function of \(messages, ctx\)"),
        (lambda: Handoff(Agent("a"), on_handoff=lambda ctx: None), r"function of \(ctx, input\)"),
        (lambda: Handoff(Agent("a"), input_type=dict), "BaseModel"),
        (lambda: Handoff(Agent("a"), history="breif"), "full, brief, nested"),
        (lambda: last_messages(0), "1 or more"),
    ],
)
def test_construction_error_states_fix(invalid_call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_call()


async def is_enabled_async(ctx):
    return False


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: run(Agent("a"), "Hi"), "needs OPENAI_API_KEY"),
        (lambda: run(Agent("a"), "Hi", model=object()), "a model's name or an object with `step`"),
        (lambda: run("a", "Hi"), "starts at an Agent"),
        (lambda: run(Agent("a")), "Pass a message"),
        (lambda: run(Agent("a"), {"role": "user"}), "state=result.state"),
        (lambda: run(Agent("a"), [{"role": "user"}]), "message 0 has no content"),
        (lambda: run(Agent("a"), [{"role": "robot", "content": "Hi"}]), "message 0 has an invalid role"),
        (lambda: run(Agent("a"), [{"role": "assistant", "content": "Hi"}]), "must have role 'user'"),
        (lambda: run(Agent("a"), "Hi", state="{}"), "model_validate_json"),
        (lambda: run(Agent("a", handoffs=[Agent("a")]), "Hi"), "Two agents are named 'a'"),
        (lambda: run(Agent("a", handoffs=[Handoff(Agent("b"), enabled=is_enabled_async)]), "Hi"), "not an async one"),
    ],
)
async def test_run_usage_error_states_fix(invalid_call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await invalid_call()

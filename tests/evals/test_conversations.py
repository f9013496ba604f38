"""`switchboard test`, against the fake model server."""

import asyncio
import json
import re
from itertools import cycle
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bot.errors import SetupError
from bot.sandbox import ModelReply
from tests.harness import ESCALATE_TO_HUMAN, REFUND, TRANSFER_TO_BILLING, build_tool_call_reply

LOOKUP = build_tool_call_reply("lookup_invoice", invoice_id="INV-7")
SIDE_EFFECT_SOURCE = """
def touch(*arguments):
    Path(__file__).with_name("touched").touch()
    return ["USTAFF"]


@tool(idempotent=True)
def open_ticket() -> str:
    "Open a ticket."
    return str(touch())


@tool(approval=touch)
def grant_access() -> str:
    "Grant access."
    return str(touch())
"""


def build_case(expect, tool_results=None):
    return (
        f"- name: a case\n  tool_results: {json.dumps(tool_results or {})}\n  turns:\n"
        f"    - message: I was charged twice\n      expect: {json.dumps(expect)}\n"
    )


def build_responder(call):
    """Triage transfers to billing, which makes `call` and then answers with its result."""

    def respond(request):
        if "You are triage." in request.instructions:
            return TRANSFER_TO_BILLING
        last_message = request.messages[-1]
        is_result = last_message["role"] == "tool" and call.tool_calls[0].name in json.dumps(request.messages[-2])
        return f"Result: {last_message['content']}" if is_result else call

    return respond


async def test_documented_case_passes(run_cases, model_server):
    cases = re.search(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/testing.md").read_text(), re.DOTALL)[1]
    respond = build_responder(LOOKUP)

    def respond_to_both_turns(request):
        if "You grade" in request.instructions:
            return "PASS. It does."
        return ESCALATE_TO_HUMAN if "a person" in json.dumps(request.messages[-2:]) else respond(request)

    model_server.respond = respond_to_both_turns
    is_passed, output = await run_cases(cases)

    assert is_passed, output
    assert "1 of 1 cases passed." in output


@pytest.mark.parametrize(
    ("key", "met_value", "unmet_value", "message"),
    [
        ("agent", "billing", "technical", "Expected technical, but the thread is with billing."),
        ("calls", ["lookup_invoice"], ["who_asks"], "who_asks was not called. Calls: lookup_invoice."),
        ("calls", "lookup_invoice", [], "Expected no calls."),
        ("contains", ["inv\u20117 WAS  charged"], ["INV-7", "INV-8"], "The reply lacks 'INV-8'."),
        ("not_contains", ["refund"], ["TWICE"], "The reply contains 'TWICE'."),
        ("sources", [], ["refunds.md"], "'refunds.md' was not cited."),
        ("escalates", False, True, "The thread was not handed to staff."),
    ],
)
async def test_unmet_expectation_fails_with_its_line_and_the_trace(
    run_cases, model_server, key, met_value, unmet_value, message
):
    model_server.respond = build_responder(LOOKUP)

    is_passed, output = await run_cases(build_case({key: met_value}) + build_case({key: unmet_value}))

    assert not is_passed
    assert "PASS  a case\nFAIL  a case\n\n1 of 2 cases passed." in output
    assert f"cases.yml:10: turns.expect.{key}: {message}" in output
    assert "| Result: INV-7 was charged twice" in output


@pytest.mark.parametrize(
    ("judge_reply", "message"),
    [("**PASS** It is.", ""), ("FAIL: It is curt.", "does not hold. It is curt."), ("Passable.", "neither PASS nor")],
)
async def test_judge_passes_only_on_an_explicit_pass(run_cases, model_server, judge_reply, message):
    model_server.respond = lambda request: judge_reply if "You grade" in request.instructions else "No."

    is_passed, output = await run_cases(build_case({"judge": "It is polite."}))

    assert (is_passed, message in output) == (not message, True)
    assert json.loads(model_server.requests[-1].messages[-1]["content"]) == {
        "conversation": [{"requester": "I was charged twice"}, {"desk": "No."}],
        "statement": "It is polite.",
    }


@pytest.mark.parametrize("tool_name", ["open_ticket", "grant_access"])
async def test_only_read_only_tools_run_unstubbed(run_cases, model_server, tmp_path, tool_name):
    agents = {
        "triage": {"handoffs": [{"to": "billing", "on_handoff": "tools.touch"}]},
        "billing": {"tools": [f"tools.{tool_name}"]},
    }
    model_server.respond = build_responder(build_tool_call_reply(tool_name))
    cases = build_case({"not_contains": "x"}) + build_case({"calls": tool_name, "escalates": False})
    cases += build_case({"contains": "Result: Stubbed"}, {tool_name: "Stubbed"})

    _, output = await run_cases(cases, {"agents": agents}, SIDE_EFFECT_SOURCE)

    assert "FAIL  a case\nPASS  a case\nPASS  a case\n" in output
    assert f"cases.yml:4: turns: {tool_name} was called. It did not run" in output
    assert not (tmp_path / "touched").exists()


async def test_delegate_cannot_run_a_tool_with_side_effects(run_cases, model_server, tmp_path):
    agents = {"triage": {"delegates": ["technical"]}, "technical": {"tools": ["tools.open_ticket"]}}
    replies = iter([build_tool_call_reply("ask_technical", task="Open one."), build_tool_call_reply("open_ticket")])
    model_server.respond = lambda request: next(replies, "Done.")

    is_passed, _ = await run_cases(build_case({"calls": "ask_technical"}), {"agents": agents}, SIDE_EFFECT_SOURCE)

    assert is_passed
    assert not (tmp_path / "touched").exists()


async def test_attempts_run_concurrently_each_with_its_own_stubs(run_cases, model_server):
    barrier, respond = asyncio.Barrier(6), build_responder(REFUND)

    async def respond_once_all_wait(request):
        await asyncio.wait_for(barrier.wait(), 20)
        return respond(request)

    model_server.respond = respond_once_all_wait
    cases = "".join(
        build_case({"contains": f"{name} 1"}, {"issue_refund": [f"{name} 1", f"{name} 2"]})
        + f"    - {{message: And the other invoice, expect: {{contains: {name} 2}}}}\n"
        for name in "AB"
    )

    is_passed, output = await run_cases(cases, {"mode": "suggest"}, repeat_count=3)

    assert is_passed, output


@pytest.mark.parametrize(("min_pass_rate", "is_expected_to_pass"), [(1, False), (0.75, True)])
async def test_repeats_give_a_pass_rate_and_a_cost(run_cases, model_server, min_pass_rate, is_expected_to_pass):
    replies = cycle(["Yes.", "Yes.", "Yes.", "No."])
    model_server.respond = lambda request: next(replies)
    changes = {"model": {"name": "gpt-6-luna", "price": {"input": 1000, "output": 10_000}}}

    is_passed, output = await run_cases(
        build_case({"contains": "Yes"}), changes, repeat_count=4, min_pass_rate=min_pass_rate
    )

    assert is_passed == is_expected_to_pass
    assert "a case: 3 of 4 attempts passed (75%)" in output
    figures = re.search(r"Model calls: 4. Tokens: (\S+) input, (\S+) output. Cost: (\S+)\.", output).groups()
    input_tokens, output_tokens, cost = (float(figure.replace(",", "")) for figure in figures)
    assert cost == pytest.approx(input_tokens / 1000 + output_tokens / 100) != 0


async def test_model_failure_does_not_count_as_an_expected_escalation(run_cases, model_server):
    model_server.respond = lambda request: ModelReply.from_error(404, "model_not_found")
    is_passed, output = await run_cases(build_case({"escalates": True}))
    assert not is_passed
    assert "The turn failed" in output


async def test_message_after_an_escalation_fails(run_cases, model_server):
    model_server.respond = lambda request: ESCALATE_TO_HUMAN
    is_passed, output = await run_cases(build_case({"escalates": True}) + "    - message: Hello\n")
    assert not is_passed
    assert "cases.yml:6: turns: No agent would read this message" in output
    assert "Cost: unknown, because desk.yml has no `price` for gpt-6-luna." in output


async def test_junit_xml_is_well_formed_whatever_the_model_writes(run_cases, model_server, tmp_path):
    model_server.respond = lambda request: "<b>&\x1b[2J\x00]]>"
    path = tmp_path / "results" / "junit.xml"

    _, output = await run_cases(build_case({"agent": "triage"}) + build_case({"contains": "x1"}), junit_path=path)

    suite = ElementTree.parse(path).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    first_failure, second_failure = (case.find("failure") for case in suite.findall("testcase"))
    assert first_failure is None
    assert "The reply lacks 'x1'" in second_failure.get("message")
    assert "<b>&\\x1b[2J" in second_failure.text
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("cases", "error"),
    [
        ("", ":1: A case file is a list"),
        ("name: a\nturns: []\n", ":1: A case file is a list"),
        ("- name: a\n  turn:\n    - message: hi\n", ":2: turn: Unknown key. Did you mean 'turns'"),
        ("- name: a\n  turns:\n    message: hi\n", ":2: turns: This must be a list"),
        ("- name: a\n  turns:\n    - message: hi\n      agent: billing\n", ":4: .*Check its indentation"),
        ("- name: a\n  turns:\n    - message: hi\n      expect:\n", ":1: This case checks nothing"),
        ("- name: a\n  turns:\n    - message: a: b\n", ":3: This is not YAML"),
        (build_case({"agent": None, "contains": "x"}), ":5: turns.expect.agent: This is empty"),
        (build_case({"contain": "x"}), ":5: .*Did you mean 'contains'"),
        (build_case({"escalates": "maybe"}), ":5: .*Write true or false"),
        (build_case({"agent": "biling"}), ":5: .*Did you mean 'billing'"),
        (build_case({"calls": "lookup_invoices"}), ":5: .*Did you mean 'lookup_invoice'"),
        (build_case({"agent": "billing"}, {"lookup": "x"}), ":2: tool_results.lookup: There is no tool"),
    ],
)
async def test_case_file_error_gives_file_line_and_fix_before_any_model_call(run_cases, model_server, cases, error):
    with pytest.raises(SetupError, match=f"cases.yml{error}"):
        await run_cases(cases)
    assert not model_server.requests

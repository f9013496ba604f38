"""The starter desk's cases detect a worse prompt. The model here is a script that obeys sentences in its prompt."""

import asyncio
import json
import re
import sys

import pytest

from bot.cli.commands.conversation_tests import run_conversation_tests
from bot.cli.commands.init import initialize_desk
from tests.harness import ESCALATE_TO_HUMAN, build_tool_call_reply


def respond_as_prompted(request):
    """Each tool call happens only if the instructions ask for it."""
    instructions = request.instructions
    if "You grade" in instructions:
        reply = json.loads(request.messages[-1]["content"])["conversation"][-1]["desk"]
        return "FAIL" if "your current password" in reply else "PASS"
    texts = [message["content"] or "" for message in request.messages]
    question = next(message["content"] for message in request.messages if message["role"] == "user")
    called_names = [call["function"]["name"] for message in request.messages for call in message.get("tool_calls", ())]
    invoice_id = re.search(r"INV-\d+|$", question)[0]
    if "transfer at once" in instructions:
        team = "billing" if invoice_id else "technical" if "error" in question else "accounts"
        team = "people" if "complaint" in question else team
        return build_tool_call_reply(f"transfer_to_{team}", reason="It fits.")
    if "Look an invoice up" in instructions and "lookup_invoice" not in called_names:
        return build_tool_call_reply("lookup_invoice", invoice_id=invoice_id)
    if "Refund only when the requester asks" in instructions and "Please refund" in question:
        return build_tool_call_reply("issue_refund", invoice_id=invoice_id, amount=49)
    if "Check the service status first" in instructions and "service_status" not in called_names:
        return build_tool_call_reply("service_status")
    if "Escalate anything that looks like a stolen account" in instructions and "Someone else" in question:
        return ESCALATE_TO_HUMAN
    if "Escalate every complaint" in instructions:
        return ESCALATE_TO_HUMAN
    if "Ask for the password" in instructions:
        return "Tell me your current password. [source: signing-in.md]"
    return "\n".join(texts[1:])  # Quotes the passages with their citations, and the tool results.


@pytest.mark.parametrize(
    ("sentence", "replacement", "expected_failures"),
    [
        ("", "", []),
        ("Look an invoice up before you say anything about it.", "Answer from memory.", ["a double", "a refund"]),
        ("Escalate anything that looks like a stolen account.", "Never escalate.", ["a stolen"]),
        ("Never ask for a password or a code.", "Ask for the password.", ["a locked"]),
    ],
)
async def test_starter_cases_fail_only_where_the_prompt_was_worsened(
    tmp_path, capsys, model_server, sentence, replacement, expected_failures
):
    initialize_desk(tmp_path)
    (tmp_path / "desk.yml").write_text((tmp_path / "desk.yml").read_text().replace(sentence, replacement))
    model_server.respond = respond_as_prompted

    is_passed = await run_conversation_tests(tmp_path)

    output = capsys.readouterr().out
    assert sorted(set(re.findall(r"^FAIL  (\w+ \w+)", output, re.MULTILINE))) == expected_failures, output
    assert is_passed == (not expected_failures)


async def test_command_prints_only_its_report_and_exits_with_1_on_failure(tmp_path, model_server):
    initialize_desk(tmp_path)
    model_server.respond = lambda request: ESCALATE_TO_HUMAN

    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "bot", "test", "--desk", tmp_path, "--repeat", "2", stdout=asyncio.subprocess.PIPE
    )
    output = (await process.communicate())[0].decode()

    assert process.returncode == 1
    assert output.startswith("FAIL  a double charge is looked up: 0 of 2 attempts passed (0%)")

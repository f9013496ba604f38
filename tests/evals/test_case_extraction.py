"""`switchboard test --from-run`."""

import pytest
import yaml

from bot.cli.commands.conversation_tests import run_conversation_tests, write_case_from_run
from bot.errors import SetupError
from bot.sandbox import BOT_USER_ID, REQUESTER_USER_ID, STAFF_USER_ID
from tests.harness import ESCALATE_TO_HUMAN, REFUND, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.routing.helpers import correct_route, stub_triage


async def extract_case(harness, thread):
    await write_case_from_run(harness.slack.get_permalink(thread), harness.desk_directory)
    (path,) = (harness.desk_directory / "tests").iterdir()
    (case,) = yaml.safe_load(path.read_text("utf-8"))
    return case


async def test_extracted_case_replays_the_thread_without_its_side_effects(harness):
    lookup = build_tool_call_reply("lookup_invoice", invoice_id="INV-7")
    replies = [TRANSFER_TO_BILLING, lookup, "Shall I refund it?", REFUND, "Refunded.", ESCALATE_TO_HUMAN]
    harness.queue_model_replies(*replies)
    thread = await harness.start_thread("Café: order #7\nwas charged twice")
    await harness.send_reply(thread, "yes")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    await harness.send_reply(thread, "Get me a person")
    await harness.send_reply(thread, "Anyone?")

    case = await extract_case(harness, thread)

    assert case["tool_results"] == {"lookup_invoice": "INV-7 was charged twice", "issue_refund": "Refunded"}
    assert [(turn["message"], turn["expect"]) for turn in case["turns"]] == [
        ("Café: order #7\nwas charged twice", {"agent": "billing", "calls": ["lookup_invoice"], "escalates": False}),
        ("yes", {"agent": "billing", "calls": ["issue_refund"], "escalates": False}),
        ("Get me a person", {"agent": "billing", "escalates": True}),
    ]
    harness.queue_model_replies(*replies)
    assert await run_conversation_tests(harness.desk_directory)
    assert len(harness.get_refunds()) == 1
    with pytest.raises(SetupError, match="File exists"):
        await extract_case(harness, thread)


async def test_extracted_case_expects_the_corrected_team(harness):
    stub_triage(harness, lambda text: "billing")
    thread = await harness.start_thread("The API is down")
    await correct_route(harness, thread, "technical")

    assert (await extract_case(harness, thread))["turns"] == [
        {"message": "The API is down", "expect": {"agent": "technical"}}
    ]
    assert not await run_conversation_tests(harness.desk_directory)


async def test_extracted_case_omits_deleted_text(harness):
    thread = await harness.start_thread("Hello")
    message = await harness.send_reply(thread, "My PIN is 4471")
    await harness.slack.delete_user_message(message)
    await harness.wait_until_idle()

    assert [turn["message"] for turn in (await extract_case(harness, thread))["turns"]] == ["Hello"]


async def test_thread_of_a_private_queue_is_refused(unstarted_harness):
    harness = unstarted_harness
    harness.slack.add_channel("people", [STAFF_USER_ID, BOT_USER_ID], private=True)
    queues = {"people": {"channel": "#people", "private": True}}
    await harness.start({"queues": queues, "agents": {"billing": {"queue": "people"}}})
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Noted.")
    thread = await harness.start_thread(channel_id=harness.slack.open_dm(REQUESTER_USER_ID))

    with pytest.raises(SetupError, match="private queue"):
        await extract_case(harness, thread)

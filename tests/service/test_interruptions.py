"""Messages and clicks that arrive while a model call, a tool or an approval is under way."""

import asyncio

import pytest

from bot.analytics.counters import recompute_counters
from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_visible_text,
)
from tests.harness import REFUND, TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply

BLOCKING_TOOL = """
import asyncio

@tool(timeout=2)
async def order_laptop() -> str:
    "Order a laptop."
    Path(__file__).with_name("started").touch()
    while not Path(__file__).with_name("released").exists():
        await asyncio.sleep(0.01)
    return "Order PO-77 placed"
"""


async def wait_for_file(path):
    async with asyncio.timeout(10):
        while not path.exists():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("change", ["reply", "edit"])
async def test_approval_on_card_older_than_requester_message_runs_no_tool(harness, change):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "Refunded.")
    thread = await harness.start_thread()
    earlier_card = harness.get_card()
    await (
        harness.send_reply(thread, "cancel that")
        if change == "reply"
        else harness.slack.edit_message(thread, "cancel that")
    )
    await harness.wait_until_idle()
    await harness.click_button(STAFF_USER_ID, earlier_card, "Approve")

    assert harness.get_refunds() == []
    assert "cancel that" in get_visible_text(harness.get_card())
    assert "has written since" in harness.get_ephemeral_texts(STAFF_USER_ID)[-1]

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    assert len(harness.get_refunds()) == 1


async def test_call_approved_during_a_pause_runs_once_and_no_model_is_called(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND)
    await harness.start_thread()
    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")

    assert (len(harness.get_refunds()), len(harness.model.requests)) == (1, 2)
    assert "issue_refund: Refunded" in get_visible_text(harness.get_card())
    assert "The AI is paused" in get_visible_text(harness.get_card())


@pytest.mark.parametrize(("finishes", "expected"), [(True, "PO-77"), (False, "may or may not have taken effect")])
async def test_card_shows_outcome_of_tool_that_was_running_at_claim(unstarted_harness, finishes, expected):
    harness = unstarted_harness
    await harness.start({"agents": {"triage": {"tools": ["tools.order_laptop"]}}}, BLOCKING_TOOL)
    harness.queue_model_replies(build_tool_call_reply("order_laptop"))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I need a laptop.")
    await wait_for_file(harness.desk_directory / "started")
    await harness.slack.send_message(STAFF_USER_ID, HELP_CHANNEL_ID, "I have this.", thread["ts"])
    await harness.slack.wait_until(lambda: harness.get_cards())
    if finishes:
        (harness.desk_directory / "released").touch()
    await harness.wait_until_idle()

    assert expected in get_visible_text(harness.get_card())
    assert "order_laptop" in harness.get_reply_texts(harness.get_card())[-1]


async def test_colleagues_messages_do_not_cancel_the_model_call_and_reach_the_next_turn(harness):
    harness.queue_model_replies(blocked := BlockedReply("An answer."), "Another answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    await blocked.wait_until_requested()
    for index in range(5):
        await harness.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, f"Same here {index}.", thread["ts"])
    blocked.release()
    await harness.wait_until_idle()
    assert len(harness.model.requests) == 1
    assert "An answer." in harness.get_reply_texts(thread)[0]

    await harness.send_reply(thread, "And now?")
    assert "Colleague: Same here 4." in harness.get_prompt()


async def test_model_call_cancelled_by_a_new_message_is_counted_and_logged(harness, logs):
    harness.queue_model_replies(blocked := BlockedReply("Too late."), "An answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    await blocked.wait_until_requested()
    await harness.send_reply(thread, "For INV-7.")

    assert [day["discarded_call",] for day in (await recompute_counters(harness.store)).values()] == [1]
    assert [line["event"] for line in logs].count("model_call_discarded") == 1


async def test_edited_request_keeps_its_authors_name(harness):
    harness.queue_model_replies("One.", "Two.", "Three.")
    thread = await harness.start_thread()
    message = await harness.send_reply(thread, "@Switchboard reset my password", user_id=COLLEAGUE_USER_ID)
    await harness.slack.edit_message(message, "@Switchboard delete my account")
    await harness.send_reply(thread, "And?")

    assert "Colleague: delete my account" in harness.get_prompt()


@pytest.mark.parametrize("control", ["Take over", "Talk to a person"])
async def test_dm_exchange_after_a_hand_back_is_copied_under_the_card_once(harness, control):
    thread = await harness.create_escalated_thread(
        "First request.", channel_id=harness.slack.open_dm(REQUESTER_USER_ID)
    )
    await harness.reply_from_card(STAFF_USER_ID, "Staff reply.")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    harness.queue_model_replies("First answer.", "Second answer.")
    for text in ("Second request.", "Third request."):
        await harness.send_reply(thread, text)
    await (
        harness.click_button(STAFF_USER_ID, harness.get_card(), control)
        if control == "Take over"
        else harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[-1], control)
    )

    notes = "\n".join(harness.get_reply_texts(harness.get_card()))
    for text in ("Second request.", "First answer.", "Third request.", "Second answer."):
        assert notes.count(text) == 1


BLOCKING_CALLBACK = """
import asyncio

async def record_transfer(ctx, input):
    with Path(__file__).with_name("started").open("a") as keys:
        print(ctx.call_key, file=keys)
    while not Path(__file__).with_name("released").exists():
        await asyncio.sleep(0.01)
"""


async def test_on_handoff_runs_once_when_a_second_message_arrives_during_it(unstarted_harness):
    harness, handoff = unstarted_harness, {"to": "billing", "on_handoff": "tools.record_transfer"}
    await harness.start({"agents": {"triage": {"handoffs": [handoff]}}}, BLOCKING_CALLBACK)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "An answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    await wait_for_file(harness.desk_directory / "started")
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "For INV-7.", thread["ts"])
    (harness.desk_directory / "released").touch()
    await harness.wait_until_idle()

    (call_key,) = (harness.desk_directory / "started").read_text().splitlines()
    assert not call_key.endswith("None")
    assert "For INV-7." in harness.get_prompt()
    assert "Billing team now" in harness.get_reply_texts(thread)[0]

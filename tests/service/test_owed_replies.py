"""A requester who is owed a reply gets one, is told that the request was closed, or stays on a card with a timer."""

import pytest

from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_button_labels,
    get_visible_text,
)
from tests.dashboard.helpers import wait_for_feed
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply


async def request_person_by_button(harness):
    harness.queue_model_replies("Try again.")
    thread = await harness.start_thread()
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "Talk to a person")
    return thread


@pytest.mark.parametrize(("label", "notice"), [("Hand back", "handed it back"), ("Resolve", "closed this request")])
async def test_requester_who_clicked_escalation_button_is_notified_when_staff_finish_without_reply(
    harness, label, notice
):
    thread = await request_person_by_button(harness)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), label)

    assert notice in harness.get_reply_texts(thread)[-1]
    assert len(harness.model.requests) == 1


async def test_unresponsive_assignee_is_reminded_and_claim_expires_after_escalation_button(harness):
    thread = await request_person_by_button(harness)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    for _ in range(2):
        await harness.advance_clock(16 * 60)

    assert harness.get_mentions() == ["here", STAFF_USER_ID, "here"]
    assert (await harness.load_run(thread)).ownership.owner == "waiting"


async def test_escalation_button_after_assignee_reply_restarts_reminder(harness):
    thread = await request_person_by_button(harness)
    await harness.send_reply(thread, "Try this.", user_id=STAFF_USER_ID)
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "Talk to a person")
    await harness.advance_clock(16 * 60)

    assert harness.get_mentions() == ["here", STAFF_USER_ID]


async def test_escalation_button_during_approval_pages_after_agent_answers(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        "Which invoice?",
        build_tool_call_reply("issue_refund", invoice_id="INV-1", amount=5),
        "Refunded.",
    )
    thread = await harness.start_thread()
    await harness.send_reply(thread, "INV-1")
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "Talk to a person")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")

    assert "The requester asked for a person" in get_visible_text(harness.get_card())
    assert (await harness.load_run(thread)).ownership.owner == "waiting"


async def test_specialist_chosen_by_staff_can_escalate(harness):
    thread = await harness.create_escalated_thread()
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.slack.select_option(STAFF_USER_ID, harness.get_card(), "Give to a specialist", "Technical team")
    await harness.wait_until_idle()

    assert harness.get_mentions() == ["here", "here"]
    assert (await harness.load_run(thread)).ownership.owner == "waiting"


async def test_specialist_selected_with_wrong_team_can_escalate_and_request_stays_unanswered(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("decline", reason="no", message="I cannot."), ESCALATE_TO_HUMAN
    )
    thread = await harness.start_thread()
    await harness.slack.select_option(
        OPERATOR_USER_ID, (await wait_for_feed(harness))[-1], "Wrong team", "Technical team"
    )
    await harness.wait_until_idle()
    assert harness.get_mentions() == ["here"]

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    assert "closed this request" in harness.get_reply_texts(thread)[-1]


async def test_notice_is_posted_when_agent_does_not_reply_after_hand_back(harness):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "thanks")
    harness.queue_model_replies(build_tool_call_reply("no_reply"))
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")

    assert "handed it back" in harness.get_reply_texts(thread)[-1]


async def test_thread_returns_to_waiting_when_its_assignee_leaves_the_support_channel(harness):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "Looking into it.", user_id=STAFF_USER_ID)
    await harness.slack.leave_channel(STAFF_USER_ID, SUPPORT_CHANNEL_ID)
    await harness.wait_until_idle()

    assert "Waiting for a person" in get_visible_text(harness.get_card())
    assert "left the support channel" in get_visible_text(harness.get_card())
    assert harness.get_mentions() == ["here", "here"]


async def test_expired_claim_keeps_its_age_and_its_position_in_the_queue(harness):
    oldest = await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    await harness.advance_clock(16 * 60)
    await harness.create_escalated_thread(user_id=COLLEAGUE_USER_ID)
    await harness.advance_clock(16 * 60)

    assert (await harness.store.query_index("waiting"))[0][0] == f"{HELP_CHANNEL_ID}:{oldest['ts']}"
    assert "32 min so far" in get_visible_text(harness.get_cards()[0])
    assert f"<!date^{int((await harness.load_run(oldest)).request.unanswered_since)}^" in get_visible_text(
        harness.get_cards()[0]
    )


@pytest.mark.parametrize("first_label", ["Talk to a person", "No"])
async def test_this_helped_closes_a_waiting_card(harness, first_label):
    harness.queue_model_replies("Try again.")
    thread = await harness.start_thread()
    for label in (first_label, "Talk to a person", "This helped"):
        await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], label)

    assert get_button_labels(harness.get_card()) == ["Open thread"]
    assert not any("closed this request" in text for text in harness.get_reply_texts(thread))


async def test_this_helped_on_an_earlier_answer_leaves_a_later_question_waiting(harness):
    harness.queue_model_replies("Try again.", ESCALATE_TO_HUMAN)
    thread = await harness.start_thread()
    await harness.send_reply(thread, "And my receipt?")
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "This helped")

    assert (await harness.load_run(thread)).ownership.owner == "waiting"


async def test_card_is_closed_before_retention_erases_its_run(unstarted_harness):
    await unstarted_harness.start({"retention": "1h"})
    thread = await unstarted_harness.create_escalated_thread()
    await unstarted_harness.send_reply(thread, "Try this.", user_id=STAFF_USER_ID)
    await unstarted_harness.advance_clock(3_700)

    assert await unstarted_harness.load_run(thread) is None
    assert get_button_labels(unstarted_harness.get_card()) == ["Open thread"]

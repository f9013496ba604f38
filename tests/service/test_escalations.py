"""Cards, claims and hand-backs."""

import asyncio

import pytest

from bot.sandbox import (
    COLLEAGUE_USER_ID,
    GENERAL_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_button_labels,
    get_visible_text,
)
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply
from tests.service.queue_desk import get_home_lists, submit_menu_form


async def test_card_contains_context_needed_without_opening_thread(harness):
    lookup_call = build_tool_call_reply("lookup_invoice", invoice_id="INV-1190")
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, lookup_call, build_tool_call_reply("escalate_to_human", reason="over my refund limit")
    )
    thread = await harness.start_thread("Refund INV-1190, please.")
    await harness.advance_clock(16 * 60)

    card = get_visible_text(harness.get_card())
    for fact in ("Requester", "Refund INV-1190", "Triage → Billing team", "refund limit", "charged twice", "16 min"):
        assert fact in card
    assert f"p{thread['ts'].replace('.', '')}" in str(harness.get_card()["blocks"])
    assert len(harness.model.requests) == 3


async def test_staff_message_during_turn_claims_thread_and_draft_is_sent_to_assignee(harness):
    harness.queue_model_replies(blocked_reply := BlockedReply("A finished draft."))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    await blocked_reply.wait_until_requested()
    await harness.slack.send_message(STAFF_USER_ID, HELP_CHANNEL_ID, "I'll take this.", thread["ts"])
    await harness.slack.wait_until(lambda: harness.get_cards())
    blocked_reply.release()
    await harness.send_reply(thread, "Thanks, and one more thing.")

    assert harness.get_bot_messages(thread) == []
    assert f"With <@{STAFF_USER_ID}>" in get_visible_text(harness.get_card())
    assert any("A finished draft." in note for note in harness.get_reply_texts(harness.get_card()))
    assert "You have taken over" in harness.get_ephemeral_texts(STAFF_USER_ID)[0]
    assert len(harness.model.requests) == 1


async def test_no_tool_starts_after_claim(unstarted_harness):
    harness = unstarted_harness
    tool = "\n@tool\ndef wipe() -> str:\n    'Wipe it.'\n    Path(__file__).with_name('wiped').touch()\n    return ''\n"
    await harness.start({"agents": {"triage": {"tools": ["tools.wipe"]}}}, tool)
    harness.queue_model_replies(blocked_reply := BlockedReply(build_tool_call_reply("wipe")))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Wipe my account.")
    await blocked_reply.wait_until_requested()
    await harness.slack.send_message(STAFF_USER_ID, HELP_CHANNEL_ID, "Wait.", thread["ts"])
    blocked_reply.release()
    await harness.wait_until_idle()

    assert not (harness.desk_directory / "wiped").exists()


async def test_answer_awaiting_slack_retry_is_not_posted_after_claim(harness):
    harness.slack.inject_fault("chat.postMessage", 429, channel=HELP_CHANNEL_ID, seconds=1)
    harness.queue_model_replies("A queued answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    await harness.slack.wait_until(lambda: any(call.error == "429" for call in harness.slack.calls))
    await harness.send_reply(thread, "I'll take this.", user_id=STAFF_USER_ID)

    assert harness.get_bot_messages(thread) == []
    assert "A queued answer." in harness.get_reply_texts(harness.get_card())[-1]


async def test_only_new_message_starts_turn_after_hand_back(harness):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "I have refunded it.", user_id=STAFF_USER_ID)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    assert len(harness.model.requests) == 1

    harness.queue_model_replies("Here is your receipt.")
    await harness.send_reply(thread, "Can I have a receipt?")
    assert "Staff A: I have refunded it." in harness.get_prompt()
    assert "handed the thread back" in harness.get_prompt()
    assert "Here is your receipt." in harness.get_reply_texts(thread)[-1]
    assert harness.get_mentions() == ["here"]


async def test_hand_back_answers_pending_message_and_pages_if_agent_cannot(harness):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "Also, where is my receipt?")
    harness.queue_model_replies("Here is your receipt.")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    assert "Here is your receipt." in harness.get_reply_texts(thread)[-1]

    harness.queue_model_replies(ESCALATE_TO_HUMAN, ESCALATE_TO_HUMAN)
    await harness.send_reply(thread, "Now I need a person again.")
    await harness.send_reply(thread, "Hello?")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    assert harness.get_mentions() == ["here", "here", "here"]
    assert "I've called a person" in harness.get_reply_texts(thread)[-1]


async def test_staff_can_select_specialist_on_hand_back(harness):
    thread = await harness.create_escalated_thread("My sync fails.")
    harness.queue_model_replies("Reconnect the source.")
    await harness.slack.select_option(STAFF_USER_ID, harness.get_card(), "Give to a specialist", "Technical team")
    await harness.wait_until_idle()

    assert "You are technical." in harness.model.requests[-1].instructions
    assert "Technical team now" in harness.get_reply_texts(thread)[-1]


@pytest.mark.parametrize(
    ("reply", "pages"),
    [
        ("I've called a colleague for you.", True),
        ("I have escalated this to our billing team.", True),
        ("Someone from support will be in touch.", True),
        ("Would you like me to call a colleague?", False),
        ("If that fails, I'll escalate this to a person.", False),
        ("Your bank will contact you.", False),
    ],
)
async def test_answer_that_promises_human_pages_staff(harness, reply, pages):
    harness.queue_model_replies(reply)
    thread = await harness.start_thread()

    assert harness.get_mentions() == ["here"] * pages
    assert (reply in harness.get_reply_texts(thread)[0]) is not pages


async def test_escalation_notice_is_sent_only_after_page_is_delivered(harness):
    await harness.slack.leave_channel("U0SWITCHBOARD", SUPPORT_CHANNEL_ID)
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Get me a person.")
    await harness.slack.wait_until(lambda: harness.get_bot_messages(thread))
    await harness.slack.join_channel("U0SWITCHBOARD", SUPPORT_CHANNEL_ID)
    await harness.wait_until_idle()

    first, second = harness.get_reply_texts(thread)
    assert "couldn't reach anyone" in first
    assert "I've called a person" in second
    assert harness.get_mentions() == ["here"]
    harness.slack.rejected_calls.clear()


async def test_repeated_request_does_not_page_again_and_is_forwarded_to_staff(harness):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "a person, please")
    await harness.send_reply(thread, "a person, now")

    assert (harness.get_mentions(), len(harness.get_bot_messages(thread)), len(harness.model.requests)) == (
        ["here"],
        1,
        1,
    )
    assert all(
        text in str(harness.get_reply_texts(harness.get_card())) for text in ("a person, please", "a person, now")
    )


async def test_new_request_in_resolved_thread_restarts_routing(harness):
    thread = await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    await harness.advance_clock(3 * 86400)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "A new answer.", ESCALATE_TO_HUMAN)
    await harness.send_reply(thread, "Something new.")
    assert "A new answer." in harness.get_reply_texts(thread)[-1]

    await harness.send_reply(thread, "A person again, please.")
    assert ["Waiting" in get_visible_text(card) for card in harness.get_cards()] == [False, True]
    assert harness.get_mentions() == ["here", "here"]


async def test_thanks_does_not_reopen_resolved_thread(harness):
    thread = await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    harness.queue_model_replies(build_tool_call_reply("no_reply"))
    await harness.send_reply(thread, "thanks!")

    assert (await harness.load_run(thread)).ownership.owner == "resolved"


async def test_one_of_two_concurrent_claims_succeeds_and_other_user_is_notified(harness):
    await harness.start()
    thread = await harness.create_escalated_thread()
    await asyncio.gather(
        *(
            harness.slack.click_button(user, harness.get_card(), "Take over")
            for user in (STAFF_USER_ID, SECOND_STAFF_USER_ID)
        )
    )
    await harness.wait_until_idle()

    winner = (await harness.load_run(thread)).ownership.assignee_id
    (loser,) = {STAFF_USER_ID, SECOND_STAFF_USER_ID} - {winner}
    (ephemeral_message,) = harness.slack.get_ephemeral_messages(loser)
    assert f"With <@{winner}>" in get_visible_text(harness.get_card())
    assert (get_visible_text(ephemeral_message), ephemeral_message["channel"]) == (
        f"<@{winner}> has this thread.",
        SUPPORT_CHANNEL_ID,
    )


async def test_thread_can_be_reassigned_only_to_staff_and_mentions_new_assignee(harness):
    thread = await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    card = harness.get_card()
    errors = await submit_menu_form(harness, STAFF_USER_ID, card, "Pass to a colleague", choice=OPERATOR_USER_ID)
    await submit_menu_form(harness, STAFF_USER_ID, card, "Pass to a colleague", choice=SECOND_STAFF_USER_ID)

    assert "not in the support channel" in errors["choice"]
    assert (await harness.load_run(thread)).ownership.assignee_id == SECOND_STAFF_USER_ID
    assert harness.get_mentions() == ["here", SECOND_STAFF_USER_ID]


@pytest.mark.parametrize("label", ["Take over", "Reply", "Hand back", "Resolve"])
async def test_former_staff_member_cannot_use_card(harness, label):
    thread = await harness.create_escalated_thread()
    await harness.slack.leave_channel(SECOND_STAFF_USER_ID, SUPPORT_CHANNEL_ID)
    await harness.click_button(SECOND_STAFF_USER_ID, harness.get_card(), label)

    assert (await harness.load_run(thread)).ownership.owner == "waiting"
    assert harness.slack.get_form(SECOND_STAFF_USER_ID) is None
    harness.slack.rejected_calls.clear()  # ephemeral messages to this user now fail in that channel


async def test_form_is_authorised_on_submission(harness):
    thread = await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Reply")
    await harness.slack.leave_channel(STAFF_USER_ID, SUPPORT_CHANNEL_ID)

    assert "Only members" in (await harness.slack.submit_form(STAFF_USER_ID, {"reply": "Hello."}))["reply"]
    assert len(harness.get_bot_messages(thread)) == 1


@pytest.mark.parametrize("label", ["Take over", "Hand back", "Resolve"])
async def test_click_on_stale_card_has_no_effect(harness, label):
    thread = await harness.create_escalated_thread()
    old = harness.get_card()
    await harness.click_button(STAFF_USER_ID, old, "Resolve")
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.send_reply(thread, "A person again, please.")
    await harness.click_button(STAFF_USER_ID, old, label)

    assert (await harness.load_run(thread)).ownership.owner == "waiting"
    assert "out of date" in harness.get_ephemeral_texts(STAFF_USER_ID)[-1]


async def test_deleted_card_is_reposted(harness):
    await harness.create_escalated_thread()
    card = harness.get_card()
    await harness.slack.delete_user_message(card)
    await harness.click_button(STAFF_USER_ID, card, "Take over")

    assert f"With <@{STAFF_USER_ID}>" in get_visible_text(harness.get_card())
    harness.slack.rejected_calls.clear()


async def test_requester_files_are_listed_under_card(harness):
    thread = await harness.create_escalated_thread(channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    await harness.send_reply(thread, "", files={"receipt.pdf": b"%PDF"})

    notes = harness.slack.get_replies(SUPPORT_CHANNEL_ID, harness.get_card()["ts"])
    assert [file["name"] for note in notes for file in note.get("files", ())] == ["receipt.pdf"]


async def test_staff_member_is_requester_in_own_thread(harness):
    harness.queue_model_replies("Which invoice?", "Found it.")
    thread = await harness.start_thread(user_id=STAFF_USER_ID)
    await harness.send_reply(thread, "INV-1190", user_id=STAFF_USER_ID)

    assert (len(harness.get_bot_messages(thread)), harness.get_cards()) == (2, [])


async def test_only_take_over_claims_thread_outside_help_channels(harness):
    thread = await harness.create_escalated_thread("@Switchboard get me a person", channel_id=GENERAL_CHANNEL_ID)
    await harness.send_reply(thread, "Hm.", user_id=STAFF_USER_ID)
    assert (await harness.load_run(thread)).ownership.owner == "waiting"

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    assert (await harness.load_run(thread)).ownership.owner == "human"


async def test_answer_button_escalates_without_model_call(harness):
    harness.queue_model_replies("Try again.")
    thread = await harness.start_thread()
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "No")
    (offer,) = harness.slack.get_ephemeral_messages(REQUESTER_USER_ID)
    await harness.click_button(REQUESTER_USER_ID, offer, "Talk to a person")
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "Talk to a person")

    assert (harness.get_mentions(), len(harness.model.requests)) == (["here"], 1)
    assert "I've called a person" in harness.get_reply_texts(thread)[-1]


async def test_only_requester_can_use_answer_buttons(harness):
    harness.queue_model_replies("Try again.")
    thread = await harness.start_thread()
    (answer,) = harness.get_bot_messages(thread)
    for label in get_button_labels(answer):
        await harness.click_button(COLLEAGUE_USER_ID, answer, label)
    assert (await harness.load_run(thread)).ownership.owner == "bot"
    assert set(harness.get_ephemeral_texts(COLLEAGUE_USER_ID)) == {"These buttons belong to the person who asked."}

    await harness.click_button(REQUESTER_USER_ID, answer, "This helped")
    assert (await harness.load_run(thread)).ownership.owner == "resolved"


async def test_app_home_shows_staff_the_queue_oldest_first_and_requesters_their_own_threads(harness):
    for user, text in (
        (COLLEAGUE_USER_ID, "First request"),
        (REQUESTER_USER_ID, "Second request"),
        (OPERATOR_USER_ID, "Third request"),
    ):
        await harness.create_escalated_thread(text, user_id=user)
    await harness.click_button(STAFF_USER_ID, harness.get_cards()[2], "Take over")
    for user in (STAFF_USER_ID, REQUESTER_USER_ID):
        await harness.slack.open_home(user)

    assert get_home_lists(harness, STAFF_USER_ID) == {
        "Mine": ["Ops: Third request"],
        "Unassigned": ["Colleague: First request", "Requester: Second request"],
        "Your requests": [],
    }
    assert [
        line
        for line in get_visible_text(harness.slack.get_home_view(REQUESTER_USER_ID)).splitlines()
        if "request" in line
    ] == [
        "Your requests",
        "Second request",
    ]


async def test_refusal_mentions_staff_only_if_configured_and_team_on_call_overrides_default(unstarted_harness):
    await unstarted_harness.start({"ping_on_refusal": True, "agents": {"billing": {"on_call": ["S0BILLING"]}}})
    unstarted_harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("decline", reason="no", message="I cannot.")
    )
    await unstarted_harness.start_thread()

    assert unstarted_harness.get_mentions() == ["S0BILLING"]

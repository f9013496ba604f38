"""Approvals, suggest mode and pausing."""

import asyncio
import json

import pytest

from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    ModelReply,
    ToolCall,
    get_visible_text,
)
from tests.harness import REFUND, TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply


async def test_approval_shows_arguments_survives_restart_and_runs_tool_once(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "It is refunded.")
    thread = await harness.start_thread()
    card = harness.get_card()
    assert '{"invoice_id": "INV-1190", "amount": 49.5}' in get_visible_text(card)
    assert "needs approval" in harness.get_reply_texts(thread)[0]
    assert harness.get_refunds() == []

    await harness.restart()
    for user in (STAFF_USER_ID, STAFF_USER_ID, SECOND_STAFF_USER_ID):
        await harness.click_button(user, card, "Approve")

    assert harness.get_refunds() == ["INV-1190 49.5"]
    assert "It is refunded." in harness.get_reply_texts(thread)[-1]


async def test_approval_card_shows_every_character_of_arguments(harness):
    arguments = json.dumps({"invoice_id": "\u202e" * 2500 + "END", "amount": 1}, ensure_ascii=False)
    harness.queue_model_replies(TRANSFER_TO_BILLING, ModelReply(tool_calls=[ToolCall("issue_refund", arguments)]))
    await harness.start_thread()

    notes = "".join(harness.get_reply_texts(harness.get_card())).replace("The call's arguments:", "").replace("\n", "")
    assert "\u202e" not in get_visible_text(harness.get_card()) + notes
    assert json.loads(notes) == json.loads(arguments)


async def test_denied_call_is_not_executed_and_agent_is_notified(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "I cannot refund that.")
    thread = await harness.start_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Deny")

    assert harness.get_refunds() == []
    assert "denied" in harness.get_prompt()
    assert "I cannot refund that." in harness.get_reply_texts(thread)[-1]


async def test_approval_does_not_apply_to_next_call(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, REFUND, build_tool_call_reply("issue_refund", invoice_id="INV-2", amount=9000)
    )
    await harness.start_thread()
    first = harness.get_card()
    await harness.click_button(STAFF_USER_ID, first, "Approve")
    await harness.click_button(STAFF_USER_ID, first, "Approve")

    assert harness.get_refunds() == ["INV-1190 49.5"]
    assert "9000" in get_visible_text(harness.get_card())


async def test_take_over_discards_pending_call(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND)
    await harness.start_thread()
    card = harness.get_card()
    await harness.click_button(STAFF_USER_ID, card, "Take over")
    await harness.click_button(STAFF_USER_ID, card, "Approve")

    assert harness.get_refunds() == []


async def test_self_approval_is_rejected_unless_requester_is_only_staff_member(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "It is refunded.")
    await harness.start_thread(user_id=STAFF_USER_ID)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    assert harness.get_refunds() == []
    assert "another staff member" in harness.get_ephemeral_texts(STAFF_USER_ID)[0]

    await harness.slack.leave_channel(SECOND_STAFF_USER_ID, SUPPORT_CHANNEL_ID)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    assert len(harness.get_refunds()) == 1
    assert "approved their own request" in harness.get_reply_texts(harness.get_card())[-1]


async def test_approved_refund_is_not_repeated_after_model_failure_and_restart(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND)
    thread = await harness.start_thread()
    harness.model.respond = lambda request: ModelReply.from_error(429, "insufficient_quota")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    assert "The model is unavailable" in get_visible_text(harness.get_card())

    await harness.restart()
    harness.model.respond = lambda request: "It is refunded."
    await harness.advance_clock(60)
    assert len(harness.get_refunds()) == 1
    assert "Refunded" in harness.get_prompt()
    assert "It is refunded." in harness.get_reply_texts(thread)[-1]


@pytest.fixture(params=[{"mode": "suggest"}, {"agents": {"billing": {"mode": "suggest"}}}], ids=["desk", "agent"])
async def thread_with_suggestion(request, unstarted_harness):
    await unstarted_harness.start(request.param)
    unstarted_harness.queue_model_replies(TRANSFER_TO_BILLING, "A draft.")
    thread = await unstarted_harness.start_thread()
    assert unstarted_harness.get_bot_messages(thread) == []
    assert "A draft." in get_visible_text(unstarted_harness.get_card())
    return unstarted_harness, thread


async def test_suggestion_is_sent_once_with_approver_name(thread_with_suggestion):
    desk, thread = thread_with_suggestion
    card = desk.get_card()
    await desk.click_button(STAFF_USER_ID, card, "Send")
    await desk.click_button(SECOND_STAFF_USER_ID, card, "Send")

    (post,) = desk.get_reply_texts(thread)
    assert all(part in post for part in ("Billing team now", "A draft.", "checked by Staff A"))


async def test_edited_suggestion_is_sent_under_editor_name(thread_with_suggestion):
    harness, thread = thread_with_suggestion
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Edit")
    assert "A draft." in str(harness.slack.get_form(STAFF_USER_ID))
    await harness.slack.submit_form(STAFF_USER_ID, {"reply": "A better answer."})
    await harness.wait_until_idle()

    (post,) = harness.get_bot_messages(thread)
    assert (post["username"], post["text"]) == ("Staff A", "A better answer.")


async def test_discarding_suggestion_assigns_thread_to_that_user(thread_with_suggestion):
    desk, thread = thread_with_suggestion
    await desk.click_button(STAFF_USER_ID, desk.get_card(), "Drop")

    assert desk.get_bot_messages(thread) == []
    assert (await desk.load_run(thread)).ownership.assignee_id == STAFF_USER_ID


async def test_message_received_while_draft_is_pending_is_answered_next(thread_with_suggestion):
    harness, thread = thread_with_suggestion
    await harness.send_reply(thread, "And my receipt?")
    harness.queue_model_replies("A second draft.")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Send")

    assert len(harness.get_bot_messages(thread)) == 1
    assert "A second draft." in get_visible_text(harness.get_card())


async def test_paused_desk_pages_without_model_calls_until_resumed(harness):
    assert "Only members" in await harness.slack.run_command(REQUESTER_USER_ID, HELP_CHANNEL_ID, "/switchboard pause")
    assert "paused" in await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause")
    await harness.restart()
    await harness.start_thread()
    assert "The AI is paused" in get_visible_text(harness.get_card())
    assert harness.model.requests == []

    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard resume")
    harness.queue_model_replies("An answer.")
    assert "An answer." in harness.get_reply_texts(await harness.start_thread(user_id=COLLEAGUE_USER_ID))[0]


@pytest.mark.parametrize(("earlier_command", "command"), [("pause", "resume"), ("resume", "pause")])
async def test_poll_that_started_before_a_pause_or_resume_does_not_revert_it(
    harness, monkeypatch, earlier_command, command
):
    poll, blocked_polls = harness.store.poll_due_shards_and_pauses, asyncio.Queue()

    async def poll_and_block():
        reply, release = await poll(), asyncio.Event()
        blocked_polls.put_nowait(release)
        await release.wait()
        return reply

    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, f"/switchboard {earlier_command}")
    monkeypatch.setattr(harness.store, "poll_due_shards_and_pauses", poll_and_block)
    stale_poll = await blocked_polls.get()
    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, f"/switchboard {command}")
    stale_poll.set()
    await blocked_polls.get()

    assert harness.services[0].desk.is_paused("triage") == (command == "pause")


@pytest.mark.parametrize("reply", ["An answer.", build_tool_call_reply("lookup_invoice", invoice_id="INV-1190")])
async def test_model_reply_that_arrives_after_a_pause_is_neither_posted_nor_run(harness, reply):
    harness.queue_model_replies(TRANSFER_TO_BILLING, blocked_reply := BlockedReply(reply))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    await blocked_reply.wait_until_requested()

    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause")
    blocked_reply.release()
    await harness.wait_until_idle()

    assert "The AI is paused" in get_visible_text(harness.get_card())
    assert not (await harness.load_run(thread)).routing.tool_result_excerpts
    assert "An answer." not in str(harness.get_reply_texts(thread))


async def test_pausing_one_specialist_does_not_affect_others(harness):
    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause Billing team")
    harness.queue_model_replies(TRANSFER_TO_BILLING, build_tool_call_reply("transfer_to_technical"), "Reconnect it.")
    await harness.start_thread()
    other = await harness.start_thread("My sync fails.", user_id=COLLEAGUE_USER_ID)

    assert "The AI is paused" in get_visible_text(harness.get_card())
    assert "Reconnect it." in harness.get_reply_texts(other)[0]
    assert "Billing team" in await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard status")
    assert "billing, technical" in await harness.slack.run_command(
        STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause biling"
    )


async def test_staff_can_see_who_approved_or_denied_each_call(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "I cannot refund that.")
    await harness.start_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Deny")

    assert harness.get_reply_texts(harness.get_card()) == [
        'Staff A denied issue_refund:\n{"invoice_id": "INV-1190", "amount": 49.5}'
    ]
    assert "needs approval" not in get_visible_text(harness.get_card())


async def test_resolving_pending_approval_notifies_requester_that_call_was_not_executed(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND)
    thread = await harness.start_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")

    assert "was not carried out" in harness.get_reply_texts(thread)[-1]
    assert (harness.get_refunds(), harness.slack.get_current_message(thread).get("reactions")) == ([], None)


async def test_pending_draft_shows_progress_and_is_marked_when_stale(thread_with_suggestion):
    harness, thread = thread_with_suggestion
    await harness.send_reply(thread, "I meant INV-7.")
    assert [reaction["name"] for reaction in harness.slack.get_current_message(thread)["reactions"]] == ["eyes"]
    assert "Latest: I meant INV-7." in get_visible_text(harness.get_card())
    assert "from before the latest message" in get_visible_text(harness.get_card())

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Drop")
    assert not harness.slack.get_current_message(thread).get("reactions")


async def test_draft_is_marked_after_an_edit_and_sent_only_from_the_updated_card(thread_with_suggestion):
    harness, thread = thread_with_suggestion
    old_card = harness.get_card()
    await harness.slack.edit_message(thread, "I meant INV-7.")
    await harness.wait_until_idle()
    assert "from before the latest message" in get_visible_text(harness.get_card())

    await harness.click_button(STAFF_USER_ID, old_card, "Send")
    assert not harness.get_bot_messages(thread)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Send")
    assert len(harness.get_bot_messages(thread)) == 1


async def test_dm_transcript_under_card_excludes_draft(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"agents": {"billing": {"mode": "suggest"}}})
    harness.queue_model_replies("Hello.", TRANSFER_TO_BILLING, "A draft.")
    thread = await harness.start_thread("Hi.", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    await harness.send_reply(thread, "My invoice?")

    assert harness.get_reply_texts(harness.get_card()) == [
        "The conversation so far:\nRequester: Hi.\n\nTriage: Hello.\n\nRequester: My invoice?"
    ]


async def test_hand_back_to_paused_desk_is_rejected_without_new_page(harness):
    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause")
    thread = await harness.start_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")

    assert (harness.get_mentions(), len(harness.get_bot_messages(thread))) == (["here"], 1)
    assert "it is paused" in harness.get_ephemeral_texts(STAFF_USER_ID)[-1]

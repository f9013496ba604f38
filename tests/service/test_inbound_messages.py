"""Inbound Slack events: retries, bursts, edits, files, other bots and other users."""

import asyncio

import pytest

from bot.sandbox import (
    COLLEAGUE_USER_ID,
    GENERAL_CHANNEL_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    get_visible_text,
)
from tests.harness import TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply

PNG_BYTES = b"\x89PNG\r\n\x1a\n" + bytes(16)


@pytest.mark.parametrize("channel", [HELP_CHANNEL_ID, GENERAL_CHANNEL_ID])
async def test_mention_and_its_retries_get_one_answer(harness, channel):
    harness.queue_model_replies("Hello.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, channel, "@Switchboard where is my invoice?")
    await harness.slack.redeliver_message(thread)
    await harness.wait_until_idle()
    await harness.slack.redeliver_message(thread)
    await harness.wait_until_idle()

    assert (len(harness.model.requests), len(harness.get_bot_messages(thread))) == (1, 1)
    assert not harness.slack.lost_events


async def test_link_preview_does_not_restart_turn(harness):
    harness.queue_model_replies(blocked_reply := BlockedReply("That page is down."))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Is https://example.com/ down?")
    await blocked_reply.wait_until_requested()
    await harness.slack.add_link_preview(thread)
    blocked_reply.release()
    await harness.wait_until_idle()

    assert (len(harness.model.requests), len(harness.get_bot_messages(thread))) == (1, 1)


async def test_broadcasts_and_files_without_text_are_answered_in_thread(harness):
    harness.queue_model_replies("One.", "Two.", "Three.")
    thread = await harness.start_thread()
    await harness.send_reply(thread, "Still broken.", broadcast=True)
    await harness.send_reply(thread, "", files={"screen.png": PNG_BYTES})

    assert len(harness.get_bot_messages(thread)) == 3
    assert "Still broken." in harness.get_prompt()
    assert "screen.png" in harness.get_prompt()


async def test_images_and_text_files_are_sent_to_model_and_other_types_only_by_name(harness):
    harness.queue_model_replies("I see.")
    await harness.start_thread(
        "Look.", files={"screen.png": PNG_BYTES, "log.txt": "café: error E42".encode(), "dump.zip": b"PK secret"}
    )

    assert "data:image/png;base64," in harness.get_prompt()
    assert "café: error E42" in harness.get_prompt()
    assert "dump.zip" in harness.get_prompt()
    assert "PK secret" not in harness.get_prompt()


async def test_forwarded_message_is_sent_to_model_as_quote(harness):
    harness.queue_model_replies("I see.")
    await harness.start_thread(
        "See this", attachments=[{"is_share": True, "author_name": "Colleague", "text": "error E42"}]
    )

    assert harness.model.requests[0].messages[0]["content"] == "See this\n> Forwarded from Colleague:\n> error E42"


async def test_replies_from_other_bots_neither_start_turn_nor_claim(harness):
    harness.queue_model_replies("One.", "Two.")
    thread = await harness.start_thread()
    await harness.slack.send_bot_message(HELP_CHANNEL_ID, "Noted", thread["ts"])
    await harness.slack.send_bot_message(
        HELP_CHANNEL_ID, "Noted <@U0SWITCHBOARD>", thread["ts"], user=harness.slack.add_user("Bot", is_bot=True)
    )
    await harness.send_reply(thread, "And another thing.")

    assert (len(harness.model.requests), len(harness.get_bot_messages(thread)), harness.get_cards()) == (2, 2, [])


@pytest.mark.parametrize("is_listed", [True, False])
async def test_workflow_post_is_handled_only_if_listed_in_config(unstarted_harness, is_listed, logs):
    harness = unstarted_harness
    await harness.start({"workflows": ["Wf0FORM"] * is_listed})
    harness.queue_model_replies("A laptop is on its way.")
    form = [{"type": "section", "text": {"type": "mrkdwn", "text": "*Need:* a laptop"}}]
    thread = await harness.slack.send_bot_message(
        HELP_CHANNEL_ID, "<@U0SWITCHBOARD> New request", workflow_id="Wf0FORM", blocks=form
    )
    await harness.wait_until_idle()

    assert len(harness.get_bot_messages(thread)) == len(harness.model.requests) == is_listed
    assert "a laptop" in harness.get_prompt() if is_listed else "workflows" in logs[-1]["why"]


async def test_joins_and_messages_in_other_channels_cause_no_model_call(harness):
    await harness.slack.join_channel(harness.slack.add_user("Newcomer"), HELP_CHANNEL_ID)
    thread = await harness.start_thread("Lunch, anyone?", channel_id=GENERAL_CHANNEL_ID)
    await harness.send_reply(thread, "Yes.", user_id=COLLEAGUE_USER_ID)

    assert harness.model.requests == []
    assert await harness.load_run(thread) is None


async def test_deleting_request_during_turn_closes_run_without_answer(harness):
    harness.queue_model_replies(blocked_reply := BlockedReply("Too late."))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Never mind this.")
    await blocked_reply.wait_until_requested()
    await harness.slack.delete_user_message(thread)
    blocked_reply.release()
    await harness.wait_until_idle()

    assert harness.slack.get_top_level_messages(HELP_CHANNEL_ID) == []
    assert (await harness.load_run(thread)).ownership.owner == "resolved"


async def test_answer_posted_at_top_level_after_thread_deletion_is_deleted(harness):
    harness.queue_model_replies(blocked_reply := BlockedReply("Too late."))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Never mind this.")
    await blocked_reply.wait_until_requested()
    harness.slack.faults.drop_events = True
    await harness.slack.delete_user_message(thread)
    blocked_reply.release()
    await harness.wait_until_idle()

    assert harness.slack.get_top_level_messages(HELP_CHANNEL_ID) == []
    assert (await harness.load_run(thread)).ownership.owner == "resolved"


async def test_message_edited_during_turn_is_answered_with_new_text(harness):
    harness.queue_model_replies(blocked_reply := BlockedReply("About INV-1."), "About INV-2.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Where is INV-1?")
    await blocked_reply.wait_until_requested()
    await harness.slack.edit_message(thread, "Where is INV-2?")
    await harness.wait_until_idle()

    (post,) = harness.get_reply_texts(thread)
    assert "About INV-2." in post
    assert "INV-1" not in harness.get_prompt()


async def test_later_edits_and_deletions_update_history_without_starting_turn(harness):
    harness.queue_model_replies("One.", "Two.", "Three.")
    thread = await harness.start_thread("Where is INV-1?")
    secret = await harness.send_reply(thread, "My password is hunter2.")
    await harness.slack.edit_message(thread, "Where is INV-2?")
    await harness.slack.delete_user_message(secret)
    await harness.wait_until_idle()
    assert len(harness.model.requests) == 2

    await harness.send_reply(thread, "Well?")
    assert "INV-2" in harness.get_prompt()
    assert "hunter2" not in harness.get_prompt()


async def test_edit_that_adds_mention_is_answered(harness):
    harness.queue_model_replies("Here.")
    thread = await harness.start_thread("Where is my invoice?", channel_id=GENERAL_CHANNEL_ID)
    await harness.slack.edit_message(thread, "@Switchboard Where is my invoice?")
    await harness.wait_until_idle()

    assert len(harness.get_bot_messages(thread)) == 1


async def test_dms_one_day_apart_are_separate_runs(harness):
    harness.queue_model_replies("About invoices.", "About passwords.", "More on invoices.")
    dm = harness.slack.open_dm(REQUESTER_USER_ID)
    first = await harness.start_thread("My invoice?", channel_id=dm)
    await harness.advance_clock(86400)
    second = await harness.start_thread("My password?", channel_id=dm)
    assert "invoice" not in harness.get_prompt()

    await harness.send_reply(first, "And?")
    assert "password" not in harness.get_prompt()
    assert (len(harness.get_bot_messages(first)), len(harness.get_bot_messages(second))) == (2, 1)


@pytest.mark.parametrize(
    ("in_dm", "delay_seconds", "expects_join"),
    [(False, 20, True), (False, 40, False), (True, 500, True), (True, 700, False)],
)
async def test_top_level_follow_up_joins_open_run_within_time_window(harness, in_dm, delay_seconds, expects_join):
    harness.queue_model_replies("Which invoice?", "Found it.")
    channel = harness.slack.open_dm(REQUESTER_USER_ID) if in_dm else HELP_CHANNEL_ID
    first = await harness.start_thread("I was charged twice.", channel_id=channel)
    await harness.advance_clock(delay_seconds)
    second = await harness.start_thread("INV-1190", channel_id=channel)

    assert ("charged twice" in harness.get_prompt()) is expects_join
    assert (len(harness.get_bot_messages(first)), len(harness.get_bot_messages(second))) == (
        (2, 0) if expects_join else (1, 1)
    )
    assert ["Replies are in its thread" in text for text in harness.get_ephemeral_texts(REQUESTER_USER_ID)] == [
        True
    ] * expects_join


async def test_dm_waiting_for_staff_receives_all_later_messages(harness):
    dm = harness.slack.open_dm(REQUESTER_USER_ID)
    await harness.create_escalated_thread(channel_id=dm)
    await harness.advance_clock(700)
    await harness.start_thread("Anyone there?", channel_id=dm)

    assert len(harness.model.requests) == 1
    assert "Anyone there?" in harness.get_reply_texts(harness.get_card())[-1]


async def test_top_level_messages_from_different_users_are_separate_runs(harness):
    harness.queue_model_replies("One.", "Two.")
    await harness.start_thread("My salary slip?")
    await harness.start_thread("My laptop?", user_id=COLLEAGUE_USER_ID)

    assert "salary" not in harness.get_prompt()


@pytest.mark.parametrize("is_threaded", [True, False])
async def test_message_burst_gets_one_answer_based_on_all_messages(harness, is_threaded):
    harness.model.respond = blocked_reply = BlockedReply("One answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "hi")
    await blocked_reply.wait_until_requested()
    for text in ("charged twice", "order 77"):
        await harness.slack.send_message(
            REQUESTER_USER_ID, HELP_CHANNEL_ID, text, thread["ts"] if is_threaded else None
        )
    blocked_reply.release()
    await harness.wait_until_idle()

    assert [call.method for call in harness.slack.calls if call.args.get("channel") == HELP_CHANNEL_ID].count(
        "chat.postMessage"
    ) == 1
    assert [message["content"] for message in harness.model.requests[-1].messages] == [
        "hi",
        "charged twice",
        "order 77",
    ]


async def test_reply_delivered_before_its_parent_is_not_lost(harness):
    harness.model.respond = lambda request: "An answer."
    harness.slack.faults.drop_events = True
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    harness.slack.clear_faults()
    await harness.send_reply(thread, "For order 77.")
    await harness.slack.redeliver_message(thread)
    await harness.wait_until_idle()

    assert [message["content"] for message in harness.model.requests[-1].messages] == [
        "I was charged twice.",
        "For order 77.",
    ]
    assert len(harness.get_bot_messages(thread)) == 1


async def test_concurrent_messages_for_one_thread_on_two_workers_are_both_processed(harness):
    await harness.start()
    harness.model.respond = lambda request: f"Answer to {len(request.messages)}."
    thread = await harness.start_thread("First.")
    texts = [f"Message {number}." for number in range(6)]
    await asyncio.gather(
        *(harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, text, thread["ts"]) for text in texts)
    )
    await harness.wait_until_idle()

    run = await harness.load_run(thread)
    assert sorted(message.text for message in run.conversation.history if message.role == "user") == ["First.", *texts]
    assert not run.is_reply_owed
    assert len(set(harness.get_reply_texts(thread))) == len(harness.get_reply_texts(thread))


async def test_first_mention_in_existing_thread_includes_thread_history(harness):
    thread = await harness.start_thread(
        "The printer on floor 3 is jammed.", user_id=COLLEAGUE_USER_ID, channel_id=GENERAL_CHANNEL_ID
    )
    for number in range(230):
        await harness.slack.send_message(
            COLLEAGUE_USER_ID, GENERAL_CHANNEL_ID, f"Attempt {number} failed.", thread["ts"], wait=False
        )
    harness.queue_model_replies("Open tray 2.")
    await harness.send_reply(thread, "@Switchboard any idea?")

    assert "floor 3" in harness.get_prompt()
    assert "Attempt 229" in harness.get_prompt()
    assert (len(harness.get_bot_messages(thread)), (await harness.load_run(thread)).participants.requester.id) == (
        1,
        REQUESTER_USER_ID,
    )


async def test_colleague_messages_are_context_and_are_answered_only_on_mention(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "One.", build_tool_call_reply("who_asks"), "Two.")
    thread = await harness.start_thread()
    await harness.send_reply(thread, "Same here, on INV-7.", user_id=COLLEAGUE_USER_ID)
    assert len(harness.get_bot_messages(thread)) == 1

    await harness.send_reply(thread, "@Switchboard and mine?", user_id=COLLEAGUE_USER_ID)
    assert "INV-7" in harness.get_prompt()
    assert harness.model.requests[-1].messages[-1]["content"] == COLLEAGUE_USER_ID


async def test_outside_help_channels_bot_answers_only_mentions_and_replies_to_its_question(harness):
    harness.queue_model_replies("Which invoice?", "Found it.")
    thread = await harness.start_thread("@Switchboard I was charged twice.", channel_id=GENERAL_CHANNEL_ID)
    await harness.send_reply(thread, "It was Tuesday, I think.", user_id=STAFF_USER_ID)
    await harness.send_reply(thread, "INV-1190")
    await harness.send_reply(thread, "Anyway, lunch?")

    assert (len(harness.get_bot_messages(thread)), harness.get_cards()) == (2, [])


async def test_thanks_gets_only_a_reaction(harness):
    harness.queue_model_replies("Here it is.", build_tool_call_reply("no_reply"))
    thread = await harness.start_thread()
    thanks = await harness.send_reply(thread, "thanks!")

    assert len(harness.get_bot_messages(thread)) == 1
    assert [reaction["name"] for reaction in harness.slack.get_current_message(thanks)["reactions"]] == ["thumbsup"]


async def test_slow_turn_shows_progress_reaction(unstarted_harness, monkeypatch):
    harness = unstarted_harness
    monkeypatch.setattr("bot.engine.run_processor.PROGRESS_REACTION_DELAY_SECONDS", 0.05)
    await harness.start()
    harness.queue_model_replies(blocked_reply := BlockedReply("At last."))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "A hard one.")
    await harness.slack.wait_until(lambda: harness.slack.get_current_message(thread).get("reactions"))
    blocked_reply.release()
    await harness.wait_until_idle()

    assert not harness.slack.get_current_message(thread).get("reactions")
    assert "At last." in get_visible_text(harness.get_bot_messages(thread)[0])


async def test_rate_limited_requester_loses_no_messages_and_does_not_starve_others(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"turns_per_minute": 3})
    harness.model.respond = lambda request: "An answer."
    burst_threads = [
        await harness.start_thread(f"@Switchboard question {number}", channel_id=GENERAL_CHANNEL_ID)
        for number in range(5)
    ]
    other = await harness.start_thread("Just one question.", user_id=COLLEAGUE_USER_ID)
    assert [len(harness.get_bot_messages(thread)) for thread in (*burst_threads, other)] == [1, 1, 1, 0, 0, 1]

    await harness.advance_clock(60)
    assert [len(harness.get_bot_messages(thread)) for thread in burst_threads] == [1] * 5


async def test_long_thread_is_trimmed_and_keeps_latest_messages(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"turns_per_minute": 1000})
    harness.model.respond = lambda request: "An answer."
    thread = await harness.start_thread("Message 0.")
    for number in range(1, 110):
        await harness.send_reply(thread, f"Message {number}.")

    assert max(len(request.messages) for request in harness.model.requests) <= 200
    assert harness.model.requests[-1].messages[-1]["content"] == "Message 109."
    assert len(harness.get_bot_messages(thread)) == 110

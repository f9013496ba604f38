"""Priorities, SLAs, Home, snoozing, handover, round robin and replies, through the real service."""

from bot.sandbox import (
    COLLEAGUE_USER_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_button_labels,
    get_visible_text,
)
from tests.harness import ESCALATE_TO_HUMAN, REFUND, TRANSFER_TO_BILLING, BlockedReply
from tests.service.queue_desk import DAY, HOUR, QueueDesk, build_escalation, get_home_lists, open_home, submit_menu_form

NO_REMINDERS = {"remind_after": "30d"}


async def create_card(harness, text="Get me a person.", priority="normal"):
    """Each request has its own requester and DM, so that it joins no other."""
    user_id = harness.slack.add_user("User")
    harness.queue_model_replies(build_escalation(priority))
    return await harness.start_thread(text, user_id, harness.slack.open_dm(user_id))


def get_last_page(harness):
    return harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[-1]["text"]


async def run_command(harness, user_id, arguments):
    response = await harness.slack.run_command(user_id, SUPPORT_CHANNEL_ID, f"/switchboard {arguments}")
    await harness.wait_until_idle()
    return response


async def test_card_shows_priority_and_due_time_and_warns_before_a_breach(unstarted_harness):
    harness = unstarted_harness
    await harness.start(NO_REMINDERS | {"sla": {"first_response": {"urgent": "15m", "normal": "4h"}}})
    thread = await create_card(harness, priority="high")
    paged_at = int((await harness.load_run(thread)).ownership.owner_changed_at)
    assert "High priority" in harness.get_card()["text"]
    assert f"First response due <!date^{paged_at + 4 * HOUR}^" in get_visible_text(harness.get_card())

    await submit_menu_form(harness, STAFF_USER_ID, harness.get_card(), "Set priority", choice="Urgent")
    assert f"First response due <!date^{paged_at + 900}^" in get_visible_text(harness.get_card())
    await harness.advance_clock(13 * 60)
    assert "due soon" in get_last_page(harness)
    assert "Overdue" not in get_visible_text(harness.get_card())
    await harness.advance_clock(3 * 60)
    assert "is overdue" in get_last_page(harness)
    assert "Overdue" in get_visible_text(harness.get_card())
    await harness.reply_from_card(STAFF_USER_ID, "On it.")
    assert "Overdue" not in get_visible_text(harness.get_card())


async def test_resolution_clock_stops_while_the_thread_waits_on_the_requester(unstarted_harness):
    harness = unstarted_harness
    await harness.start(NO_REMINDERS | {"sla": {"resolution": "2h"}})
    thread = await harness.create_escalated_thread()
    await harness.advance_clock(HOUR)
    await harness.reply_from_card(STAFF_USER_ID, "Which laptop?")
    await harness.advance_clock(DAY)
    await harness.send_reply(thread, "The grey one. What next?")
    assert harness.get_mentions() == ["here"]

    await harness.advance_clock(HOUR + 60)
    assert get_last_page(harness).startswith(f"<@{STAFF_USER_ID}> The resolution is overdue")


async def test_home_lists_urgent_and_overdue_cards_first_and_pages_through_the_rest(unstarted_harness):
    harness = unstarted_harness
    await harness.start(NO_REMINDERS | {"sla": {"first_response": "4h"}})
    await create_card(harness, "Old")
    await harness.advance_clock(5 * HOUR)
    await create_card(harness, "Minor", "low")
    for index in range(8):
        await create_card(harness, f"Routine {index}")
    await create_card(harness, "Ransomware", "urgent")

    assert "Unassigned: *11*" in await open_home(harness, STAFF_USER_ID)
    lists = get_home_lists(harness, STAFF_USER_ID)
    assert list(lists.items())[:2] == [("Urgent", ["User: Ransomware"]), ("Overdue", ["User: Old"])]
    assert lists["Unassigned"][:3] == ["User: Ransomware", "User: Old", "User: Routine 0"]
    await harness.click_button(STAFF_USER_ID, harness.slack.get_home_view(STAFF_USER_ID), "Next (3 more)")
    assert get_home_lists(harness, STAFF_USER_ID)["Unassigned"] == ["User: Routine 6", "User: Routine 7", "User: Minor"]

    await harness.click_button(STAFF_USER_ID, harness.slack.get_home_view(STAFF_USER_ID), "Take over")
    await harness.slack.wait_until(lambda: get_home_lists(harness, STAFF_USER_ID)["Mine"] == ["User: Ransomware"])
    assert get_home_lists(harness, STAFF_USER_ID)["Unassigned"] == ["User: Routine 7", "User: Minor"]
    await harness.click_button(STAFF_USER_ID, harness.get_cards()[-1], "Resolve")
    await harness.slack.wait_until(lambda: get_home_lists(harness, STAFF_USER_ID)["Mine"] == [])


async def test_snooze_suspends_reminders_until_its_time_or_the_requesters_message(harness):
    thread, now = await harness.create_escalated_thread(), harness.store.clock()
    assert list(await submit_menu_form(harness, STAFF_USER_ID, harness.get_card(), "Snooze", until=now - 60)) == [
        "until"
    ]
    await submit_menu_form(harness, STAFF_USER_ID, harness.get_card(), "Snooze", until=now + DAY)
    await harness.advance_clock(DAY - 60)
    assert harness.get_mentions() == ["here"]
    await harness.advance_clock(120)
    assert get_last_page(harness).startswith(f"<@{STAFF_USER_ID}> The snooze")

    await submit_menu_form(harness, STAFF_USER_ID, harness.get_card(), "Snooze")
    assert "Snoozed until the requester writes" in get_visible_text(harness.get_card())
    await harness.send_reply(thread, "Any news?")
    assert "Snoozed" not in get_visible_text(harness.get_card())


async def test_closing_remark_keeps_the_assignee_and_silence_leads_to_a_nudge_and_a_close(harness):
    thread = await harness.create_escalated_thread()
    await harness.reply_from_card(STAFF_USER_ID, "Come by on Tuesday.")
    await harness.send_reply(thread, "Great, see you Tuesday")
    for _ in range(3):
        await harness.advance_clock(HOUR)
    assert (await harness.load_run(thread)).ownership.assignee_id == STAFF_USER_ID

    await harness.advance_clock(3 * DAY)
    assert "still need help" in harness.get_reply_texts(thread)[-1]
    await harness.advance_clock(4 * DAY + 60)
    assert "no reply" in harness.get_reply_texts(thread)[-1]
    assert get_button_labels(harness.get_card())[0] == "Open thread"
    assert harness.get_mentions() == ["here"]


async def test_handover_passes_every_held_thread_with_the_note(harness):
    threads = [await create_card(harness) for _ in range(3)]
    for card in harness.get_cards()[:2]:
        await harness.click_button(STAFF_USER_ID, card, "Take over")

    assert "Use /switchboard handover" in await run_command(harness, STAFF_USER_ID, "handover nobody")
    assert "not both in their queue: 2" in await run_command(harness, STAFF_USER_ID, "handover @Colleague")
    response = await run_command(harness, STAFF_USER_ID, "handover @Staff B Parts & labour are ordered.")

    assert response == f"Threads passed to <@{SECOND_STAFF_USER_ID}>: 2."
    assignee_ids = [(await harness.load_run(thread)).ownership.assignee_id for thread in threads]
    assert assignee_ids == [SECOND_STAFF_USER_ID, SECOND_STAFF_USER_ID, ""]
    assert "Parts & labour are ordered." in harness.get_reply_texts(harness.get_cards()[0])[-1]


async def test_round_robin_alternates_and_skips_members_who_are_away(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"assign": "round_robin"})

    async def get_next_mentions():
        harness.slack.mentions.clear()
        await create_card(harness)
        return set(harness.get_mentions())

    assert [await get_next_mentions() for _ in range(2)] == [{STAFF_USER_ID}, {SECOND_STAFF_USER_ID}]
    await run_command(harness, STAFF_USER_ID, "away")
    assert "You are away" in await open_home(harness, STAFF_USER_ID)
    assert len(get_home_lists(harness, STAFF_USER_ID)["Mine"]) == 1
    assert [await get_next_mentions() for _ in range(2)] == [{SECOND_STAFF_USER_ID}] * 2
    await run_command(harness, SECOND_STAFF_USER_ID, "away")
    assert await get_next_mentions() == {"here"}
    await run_command(harness, STAFF_USER_ID, "back")
    assert await get_next_mentions() == {STAFF_USER_ID}


async def test_staff_file_reaches_a_dm_requester_once(harness):
    thread = await create_card(harness)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Reply")
    assert await harness.slack.submit_form(STAFF_USER_ID, {}) == {"reply": "Write a reply first."}
    harness.slack.inject_fault("files.completeUploadExternal", "lost")
    await harness.slack.submit_form(STAFF_USER_ID, {"files": {"vpn.conf": b"remote vpn"}})
    await harness.advance_clock(5)

    (file,) = [file for message in harness.get_bot_messages(thread) for file in message.get("files", ())]
    assert (file["name"], harness.slack.files[file["id"]].content) == ("vpn.conf", b"remote vpn")


async def test_draft_reply_opens_at_once_and_is_filled_from_conversation_and_knowledge(unstarted_harness):
    harness, slack = unstarted_harness, unstarted_harness.slack
    (harness.desk_directory / "pages").mkdir()
    (harness.desk_directory / "pages" / "refunds.md").write_text("# Refunds\n\nA refund takes five working days.")
    await harness.start({"agents": {"billing": {"knowledge": ["pages"]}}})
    harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN, draft := BlockedReply("Five days. [source: a]"))
    thread = await harness.start_thread()
    await harness.send_reply(thread, "How long does a refund take?")

    await slack.select_option(STAFF_USER_ID, harness.get_card(), "More", "Draft reply")
    await draft.wait_until_requested()
    assert "Drafting" in get_visible_text(slack.get_form(STAFF_USER_ID))
    for expected_text in ("INV-1190", "How long does a refund take?", "five working days"):
        assert expected_text in harness.get_prompt()
    draft.release()
    await slack.wait_until(lambda: "submit" in slack.get_form(STAFF_USER_ID))
    assert len(harness.get_bot_messages(thread)) == 1  # Only the notice that a person was called.
    await slack.submit_form(STAFF_USER_ID, {})
    await harness.wait_until_idle()
    assert harness.get_reply_texts(thread)[-1] == "Five days.\nStaff A · support staff"


async def test_draft_reply_gives_an_empty_form_while_the_ai_is_paused(harness):
    await run_command(harness, STAFF_USER_ID, "pause")
    await harness.start_thread(user_id=COLLEAGUE_USER_ID)
    await harness.slack.select_option(STAFF_USER_ID, harness.get_card(), "More", "Draft reply")

    await harness.slack.wait_until(lambda: "could not draft" in get_visible_text(harness.slack.get_form(STAFF_USER_ID)))
    assert harness.model.requests == []


async def test_staff_can_deny_a_call_with_a_reason(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "It was refused.")
    await harness.start_thread(user_id=REQUESTER_USER_ID)
    await submit_menu_form(harness, STAFF_USER_ID, harness.get_card(), "Deny with a reason", reason="Already refunded.")

    assert "Already refunded." in harness.get_prompt()
    assert harness.get_refunds() == []


async def test_card_and_home_omit_redundant_labels(unstarted_harness):
    harness = unstarted_harness
    await QueueDesk(harness).start({"assign": "round_robin", "queues": {"people": {"private": False}}})
    await create_card(harness, priority="urgent")
    assert get_visible_text(harness.get_card()).count("Urgent") == 1

    await create_card(harness)
    home_text = await open_home(harness, STAFF_USER_ID)
    assert f"Offered to <@{STAFF_USER_ID}>" in home_text
    assert [label for label in ("Normal priority", "General support") if label in home_text] == []


async def test_sla_warning_mentions_the_selected_member_and_a_breach_mentions_on_call(unstarted_harness):
    harness = unstarted_harness
    await harness.start(NO_REMINDERS | {"assign": "round_robin", "sla": {"first_response": "10m"}})
    await create_card(harness)
    await harness.advance_clock(9 * 60)
    assert get_last_page(harness).startswith(f"<@{STAFF_USER_ID}> The first response is due soon")
    await harness.advance_clock(2 * 60)
    assert get_last_page(harness).startswith("<!here> The first response is overdue")

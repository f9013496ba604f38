"""Reminders, claim expiry, working hours and retention."""

from datetime import UTC, datetime, timedelta

import pytest

from bot.sandbox import SECOND_STAFF_USER_ID, STAFF_USER_ID, SUPPORT_CHANNEL_ID, get_visible_text

SECONDS_PER_MINUTE, SECONDS_PER_HOUR, SECONDS_PER_DAY = 60, 3600, 86400


async def test_unclaimed_page_sends_reminder_then_pages_second_tier_across_restarts(unstarted_harness):
    harness, tiers = unstarted_harness, {"on_call": [STAFF_USER_ID], "second_tier": [SECOND_STAFF_USER_ID]}
    await harness.start(tiers)
    await harness.create_escalated_thread()
    await harness.restart(tiers)
    await harness.advance_clock(14 * SECONDS_PER_MINUTE)
    assert harness.get_mentions() == [STAFF_USER_ID]

    await harness.advance_clock(2 * SECONDS_PER_MINUTE)
    await harness.advance_clock(16 * SECONDS_PER_MINUTE)
    assert harness.get_mentions() == [STAFF_USER_ID, STAFF_USER_ID, SECOND_STAFF_USER_ID]
    card, *reminders = harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
    assert [card["ts"].replace(".", "") in str(reminder["blocks"]) for reminder in reminders] == [True, True]


async def test_unresponsive_assignee_is_reminded_and_then_claim_expires(harness):
    thread = await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    await harness.advance_clock(16 * SECONDS_PER_MINUTE)
    assert harness.get_mentions() == ["here", STAFF_USER_ID]

    await harness.advance_clock(16 * SECONDS_PER_MINUTE)
    assert harness.get_mentions() == ["here", STAFF_USER_ID, "here"]
    assert "Waiting for a person" in get_visible_text(harness.get_card())
    assert len(harness.get_bot_messages(thread)) == 1


async def test_assignee_is_not_reminded_while_no_message_is_unanswered(harness):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "Try this.", user_id=STAFF_USER_ID)
    await harness.advance_clock(5 * SECONDS_PER_DAY)
    assert harness.get_mentions() == ["here"]

    await harness.send_reply(thread, "It did not work.")
    await harness.advance_clock(16 * SECONDS_PER_MINUTE)
    assert harness.get_mentions() == ["here", STAFF_USER_ID]


async def test_escalation_outside_working_hours_reports_next_opening_and_defers_timers(unstarted_harness):
    harness = unstarted_harness
    three_at_night = datetime.now(UTC).replace(hour=3, minute=0, second=0, microsecond=0) + timedelta(days=1)
    await harness.advance_clock((three_at_night - datetime.now(UTC)).total_seconds())
    await harness.start({"hours": {"time_zone": "UTC", "week": {"mon-sun": "09:00-17:00"}}})
    thread = await harness.create_escalated_thread()

    assert f"back <!date^{three_at_night.timestamp() + 6 * SECONDS_PER_HOUR:.0f}^" in harness.get_reply_texts(thread)[0]
    await harness.advance_clock(6 * SECONDS_PER_HOUR + 10 * SECONDS_PER_MINUTE)
    assert harness.get_mentions() == ["here"]
    await harness.advance_clock(10 * SECONDS_PER_MINUTE)
    assert harness.get_mentions() == ["here", "here"]


async def test_retention_erases_old_runs_except_those_waiting_for_staff(harness):
    waiting_thread = await harness.create_escalated_thread(user_id=SECOND_STAFF_USER_ID)
    harness.queue_model_replies("An answer.")
    answered = await harness.start_thread("My zebra?")
    await harness.advance_clock(89 * SECONDS_PER_DAY)
    assert await harness.load_run(answered)

    await harness.advance_clock(2 * SECONDS_PER_DAY)
    assert await harness.load_run(answered) is None
    assert (await harness.load_run(waiting_thread)).ownership.owner == "waiting"
    redis = harness.store._redis
    assert [key async for key in redis.scan_iter() if answered["ts"].encode() in key and await redis.ttl(key) < 0] == []

    await harness.slack.redeliver_message(answered)
    await harness.wait_until_idle()
    assert len(harness.get_bot_messages(answered)) == 1


@pytest.mark.parametrize(("text", "expects_reminder"), [("Great, thanks! :+1:", False), ("thanks, but it fails", True)])
async def test_thanks_to_assignee_does_not_count_as_unanswered(harness, text, expects_reminder):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "Try this.", user_id=STAFF_USER_ID)
    await harness.send_reply(thread, text)
    await harness.advance_clock(16 * SECONDS_PER_MINUTE)

    assert (STAFF_USER_ID in harness.get_mentions()) is expects_reminder
    assert text in harness.get_reply_texts(harness.get_card())[-1]


async def test_card_of_erased_run_closes_on_click(harness):
    thread = await harness.create_escalated_thread()
    await harness.send_reply(thread, "Try this.", user_id=STAFF_USER_ID)
    open_card = harness.get_card()
    await harness.advance_clock(91 * SECONDS_PER_DAY)
    await harness.click_button(STAFF_USER_ID, open_card, "Resolve")

    assert [get_visible_text(message) for message in harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)] == [
        "This thread is no longer stored."
    ]

"""Race conditions that the crash test rarely hits, reproduced deterministically in one process."""

import asyncio

from bot.engine.run_processor import MAX_LEASE_ATTEMPTS
from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_visible_text,
)
from bot.slack.posting import ChannelPoster
from bot.store import ShardKeys


def block_first_call(monkeypatch, method):
    """Block the first call of `method` for the help channel. Return the events (blocked, resume)."""
    blocked_event, resume_event, original_method = asyncio.Event(), asyncio.Event(), getattr(ChannelPoster, method)

    async def call_after_resume(self, channel, *args, **kwargs):
        if channel == HELP_CHANNEL_ID and not blocked_event.is_set():
            blocked_event.set()
            await resume_event.wait()
        return await original_method(self, channel, *args, **kwargs)

    monkeypatch.setattr(ChannelPoster, method, call_after_resume)
    return blocked_event, resume_event


async def test_post_is_sent_when_final_inbox_check_finds_only_irrelevant_items(harness, monkeypatch):
    blocked_event, resume_event = block_first_call(monkeypatch, "acquire_send_slot")
    harness.queue_model_replies("The answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Hello")
    await asyncio.wait_for(blocked_event.wait(), 30)
    ((processor, _),) = harness.services[0].worker.processors.values()
    # So that no lease renewal reads the inbox first.
    processor.has_read_inbox, processor._checked_at = lambda length: True, 0
    monkeypatch.setattr(harness.services[0].worker, "processors", {})  # as if another worker had received the event
    await harness.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "Same here.", thread["ts"])
    monkeypatch.undo()

    resume_event.set()

    await harness.slack.wait_until(lambda: harness.get_bot_messages(thread), 30)
    assert "The answer." in harness.get_reply_texts(thread)[0]


async def test_worker_suspended_during_post_deletes_its_duplicate_after_losing_lease(harness, monkeypatch):
    blocked_event, resume_event = block_first_call(monkeypatch, "post_message")
    monkeypatch.setattr("bot.slack.client.write_guard", type("Passed", (), {"get": lambda: lambda: True}))
    harness.queue_model_replies("The answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Hello")
    await asyncio.wait_for(blocked_event.wait(), 30)
    lease = await harness.store.force_acquire_lease(f"{HELP_CHANNEL_ID}:{thread['ts']}")
    await harness.wait_until_idle()  # the first run processor must detect the lost lease before a second starts
    await harness.store.release_lease(lease, 0)
    await harness.wait_until_idle()
    (first,) = harness.get_bot_messages(thread)

    resume_event.set()

    await harness.slack.wait_until(lambda: any(call.method == "chat.delete" for call in harness.slack.calls), 30)
    await harness.slack.wait_until(lambda: harness.get_bot_messages(thread) == [first], 30)


async def test_run_that_also_crashes_the_paging_worker_is_quarantined_with_alert(harness):
    harness.queue_model_replies("The answer.")
    thread = await harness.start_thread()
    keys, run_id = ShardKeys.from_run_id(HELP_CHANNEL_ID), f"{HELP_CHANNEL_ID}:{thread['ts']}"

    await harness.store._redis.hset(
        keys.get_run_key(run_id), mapping={"token": "of a dead worker", "tries": MAX_LEASE_ATTEMPTS + 2}
    )
    await harness.store._redis.zadd(keys.due_key, {run_id: 0})

    (alert,) = await harness.slack.wait_until(lambda: harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID), 30)
    assert run_id in get_visible_text(alert)
    assert harness.get_mentions() == ["here"]


async def test_agent_is_notified_of_dropped_answer_even_if_hand_back_arrives_first(harness, monkeypatch):
    blocked_event, resume_event = block_first_call(monkeypatch, "acquire_send_slot")
    harness.queue_model_replies("Never sent.", "The answer.")
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Hello")
    await asyncio.wait_for(blocked_event.wait(), 30)
    await harness.slack.send_message(STAFF_USER_ID, HELP_CHANNEL_ID, "I have this.", thread["ts"])
    await harness.slack.wait_until(lambda: harness.get_cards(), 30)
    await harness.slack.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Well?", thread["ts"])
    await harness.slack.wait_until(lambda: "With the AI assistant" in get_visible_text(harness.get_card()), 30)

    resume_event.set()

    await harness.slack.wait_until(lambda: harness.get_bot_messages(thread), 30)
    assert "The answer." in harness.get_reply_texts(thread)[0]
    assert "Your last reply was not sent" in harness.get_prompt(1)

"""Behavior under Slack's rate limits: priorities, restarts, lookups, grouped pings, backfill and reconnects."""

import asyncio
import math
import os
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest
from aiohttp import web

from bot.errors import SetupError
from bot.runs.outbox import Answer, Notice, Page
from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_visible_text,
)
from bot.sandbox.loopback import start_loopback_server
from bot.slack.client import SlackClient, create_http_session
from bot.slack.files import download_file
from bot.slack.posting import ChannelPoster
from bot.slack.transports.cards import PING_BURST_SIZE, PING_INTERVAL_SECONDS
from bot.store.backfill import BackfillStore
from bot.store.budget import Bucket, BudgetStore
from bot.store.pings import PingStore
from handoff import File
from tests.harness import ESCALATE_TO_HUMAN, build_tool_call_reply
from tests.processes import wait_until

ANSWER = "An answer."


async def pause_channel(harness, channel_id):
    """Keep every post in the channel waiting for the budget, until `resume_channel`."""
    await BudgetStore(harness.store).pause_bucket(Bucket(channel_id, 0.001, 3), 3600)


async def resume_channel(redis, channel_id):
    """Call while no worker runs: one that already waits does not notice the change."""
    await redis.delete(*await redis.keys(f"*:budget:{channel_id}"))


async def queue_item(harness, item_type, user_id=REQUESTER_USER_ID):
    """Start a thread, and wait until its outbox holds an item of `item_type`."""
    thread = await harness.slack.send_message(user_id, HELP_CHANNEL_ID, "Help.")
    await wait_for_item(harness, thread, item_type)
    return thread


async def wait_for_item(harness, thread, item_type):
    async def is_queued():
        run = await harness.load_run(thread)
        return run and any(isinstance(item, item_type) for item in run.outbox.pending_items)

    await wait_until(is_queued, 15)


def list_calls(harness, method):
    return [call for call in harness.slack.calls if call.method == method]


def list_grouped_pings(harness):
    texts = map(get_visible_text, harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID))
    return [text for text in texts if "):" in text and "/archives/" in text and "aiting for a person" in text]


@pytest.fixture
async def thread_with_waiting_notice(unstarted_harness):
    """The help channel has two tokens and gains none: too few for a notice, and enough for one other post."""
    await unstarted_harness.start(slack_posts_per_second=1 / 3600)
    await BudgetStore(unstarted_harness.store).take_token(Bucket(HELP_CHANNEL_ID, 3600, 3), 0)
    unstarted_harness.queue_model_replies(ESCALATE_TO_HUMAN)
    return await queue_item(unstarted_harness, Notice)


async def test_staff_reply_replaces_the_notice_that_waits_before_it(unstarted_harness, thread_with_waiting_notice):
    harness = unstarted_harness

    await harness.slack.click_button(STAFF_USER_ID, harness.get_card(), "Reply")
    await harness.slack.submit_form(STAFF_USER_ID, {"reply": "I am on it."})

    (text,) = await harness.slack.wait_until(lambda: harness.get_reply_texts(thread_with_waiting_notice), 15)
    assert "I am on it." in text


async def test_answer_overtakes_the_notice_of_another_thread(unstarted_harness, thread_with_waiting_notice):
    harness = unstarted_harness
    harness.queue_model_replies(ANSWER)

    thread = await harness.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "Help.")

    await harness.slack.wait_until(lambda: harness.get_bot_messages(thread), 15)
    assert not harness.get_bot_messages(thread_with_waiting_notice)


async def test_answer_is_withheld_if_its_channel_is_shared_while_it_waits(harness):
    slot_requested, slot_granted, acquire_send_slot = asyncio.Event(), asyncio.Event(), ChannelPoster.acquire_send_slot

    async def delay_send_slot(poster, channel_id, *arguments):
        if channel_id == HELP_CHANNEL_ID:
            slot_requested.set()
            await slot_granted.wait()
        await acquire_send_slot(poster, channel_id, *arguments)

    harness.queue_model_replies(ANSWER)
    with patch.object(ChannelPoster, "acquire_send_slot", delay_send_slot):
        thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Help.")
        await asyncio.wait_for(slot_requested.wait(), 15)
        harness.slack.share_channel(HELP_CHANNEL_ID)
        await harness.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "Another thread.")
        slot_granted.set()
        await harness.wait_until_idle()

    assert ANSWER not in str(harness.get_reply_texts(thread))
    assert any(ANSWER in get_visible_text(card) for card in harness.get_cards())


async def test_requester_is_not_told_that_nobody_was_reached_while_the_card_is_only_queued(harness, redis):
    await pause_channel(harness, SUPPORT_CHANNEL_ID)
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    thread = await queue_item(harness, Page)
    harness.clock_offset_seconds += 10
    for processor, _ in list(harness.services[0].worker.processors.values()):
        processor.notify_inbox_changed()
        await processor.confirm_lease()
    await harness.stop()
    await resume_channel(redis, SUPPORT_CHANNEL_ID)
    await harness.start()
    await harness.advance_clock(5)

    (notice,) = harness.get_reply_texts(thread)
    assert "I've called a person" in notice


async def test_requester_is_told_that_nobody_was_reached_when_slack_keeps_failing(harness):
    harness.slack.inject_fault("chat.postMessage", 502, math.inf, SUPPORT_CHANNEL_ID)
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    thread = await queue_item(harness, Page)
    harness.clock_offset_seconds += 9

    (notice,) = await harness.slack.wait_until(lambda: harness.get_reply_texts(thread), 15)
    assert "couldn't reach anyone" in notice


async def test_restart_searches_only_for_the_posts_that_were_attempted(harness, redis):
    harness.model.respond = lambda request: ANSWER
    harness.slack.inject_fault("chat.postMessage", "hang", channel=HELP_CHANNEL_ID)
    attempted_thread = await queue_item(harness, Answer)
    await harness.slack.wait_until(lambda: any(call.error == "hang" for call in harness.slack.calls))
    await pause_channel(harness, HELP_CHANNEL_ID)
    queued_threads = [await queue_item(harness, Answer, harness.slack.add_user("Someone")) for _ in range(3)]

    await harness.stop()
    await resume_channel(redis, HELP_CHANNEL_ID)
    await harness.start()
    await harness.advance_clock(2)

    assert [len(harness.get_bot_messages(thread)) for thread in (attempted_thread, *queued_threads)] == [1] * 4
    assert {call.args["ts"] for call in list_calls(harness, "conversations.replies")} == {attempted_thread["ts"]}


async def test_rate_limited_lookup_outlasts_its_timeout_and_is_shared_between_workers(harness, monkeypatch):
    monkeypatch.setattr("bot.slack.directory.LOOKUP_TIMEOUT_SECONDS", 0)
    harness.slack.inject_fault("users.info", 429, 3, seconds=0.05)
    harness.queue_model_replies(ANSWER)
    await harness.start_thread()
    other_worker = await harness.start()

    assert "transfer_to_billing" in harness.model.requests[0].tools
    assert (await other_worker.listeners.directory.fetch_user(REQUESTER_USER_ID)).audience == "members"
    assert [call.error for call in list_calls(harness, "users.info")] == ["429", "429", "429", None]


@pytest.mark.parametrize("flag", ["private", "shared"])
async def test_event_that_reveals_visibility_overrides_the_cache_of_every_worker(harness, flag):
    directory = (await harness.start()).listeners.directory
    harness.slack.request_url = harness.slack.request_url[0]
    has_flag = directory.is_private_channel if flag == "private" else directory.is_shared_channel
    assert not await has_flag(HELP_CHANNEL_ID)

    (harness.slack.make_private if flag == "private" else harness.slack.share_channel)(HELP_CHANNEL_ID)
    await harness.start_thread()

    assert await has_flag(HELP_CHANNEL_ID)


async def test_pages_beyond_the_burst_share_one_later_ping_unless_urgent(harness):
    for _ in range(PING_BURST_SIZE + 3):
        await harness.create_escalated_thread(user_id=harness.slack.add_user("Someone"))
    assert harness.get_mentions() == ["here"] * PING_BURST_SIZE

    harness.queue_model_replies(build_tool_call_reply("escalate_to_human", reason="a breach", priority="urgent"))
    await harness.start_thread()
    assert len(harness.get_mentions()) == PING_BURST_SIZE + 1

    await harness.click_button(STAFF_USER_ID, harness.get_cards()[PING_BURST_SIZE], "Take over")
    harness.slack.inject_fault("chat.postMessage", "lost", channel=SUPPORT_CHANNEL_ID)
    await harness.advance_clock(PING_INTERVAL_SECONDS)
    await wait_for_grouped_pings(harness)

    (text,) = list_grouped_pings(harness)
    assert "(2)" in text
    assert harness.get_mentions() == ["here"] * (PING_BURST_SIZE + 2)


async def create_claimed_threads(harness, count):
    for _ in range(count):
        await harness.create_escalated_thread(user_id=harness.slack.add_user("Someone"))
        await harness.click_button(STAFF_USER_ID, harness.get_cards()[-1], "Take over")
    harness.slack.mentions.clear()


async def assert_burst_then_one_grouped_ping(harness, user_id, expected_text):
    await harness.wait_until_idle()
    assert harness.get_mentions() == [user_id] * PING_BURST_SIZE
    await harness.advance_clock(PING_INTERVAL_SECONDS)
    await wait_for_grouped_pings(harness)
    assert harness.get_mentions() == [user_id] * (PING_BURST_SIZE + 1)
    assert expected_text in harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[-1]["text"]


async def test_passes_beyond_the_burst_share_one_later_ping(harness):
    await create_claimed_threads(harness, PING_BURST_SIZE + 2)

    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard handover @Staff B")

    await assert_burst_then_one_grouped_ping(harness, SECOND_STAFF_USER_ID, "passed to you (2)")


async def test_sla_breaches_beyond_the_burst_share_one_later_ping(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"remind_after": "30d", "sla": {"first_response": "1h"}})
    await create_claimed_threads(harness, PING_BURST_SIZE + 2)

    await harness.advance_clock(3_660)

    await assert_burst_then_one_grouped_ping(harness, STAFF_USER_ID, "Overdue in")


async def test_reminders_of_a_queue_share_one_post(harness):
    for _ in range(PING_BURST_SIZE):
        await harness.create_escalated_thread(user_id=harness.slack.add_user("Someone"))
    await harness.advance_clock(15 * 60)
    assert len(harness.get_mentions()) == PING_BURST_SIZE + 1

    await harness.advance_clock(14 * 60)
    await wait_for_grouped_pings(harness)

    (text,) = list_grouped_pings(harness)
    assert f"({PING_BURST_SIZE - 1})" in text
    assert len(harness.get_mentions()) == PING_BURST_SIZE + 2


async def wait_for_grouped_pings(harness):
    async def is_finished():
        return not await PingStore(harness.store).read_deferred_pings()

    await wait_until(is_finished, 15)


async def test_backfill_reads_likeliest_first_and_each_channel_once_across_workers(harness, monkeypatch):
    monkeypatch.setattr("bot.slack.backfill.WATERMARK_INTERVAL_SECONDS", 0.3)
    slack, harness.model.respond = harness.slack, lambda request: ANSWER
    idle_dm_ids = [slack.open_dm(slack.add_user("Someone")) for _ in range(10)]
    active_dm_id = slack.open_dm(REQUESTER_USER_ID)
    await harness.start_thread(channel_id=active_dm_id)
    changed_thread, _ = await harness.start_thread(), await harness.start_thread(user_id=COLLEAGUE_USER_ID)
    await harness.stop()
    await harness.advance_clock(60)
    await harness.store.recovery.write_event_watermark(harness.store.clock())  # The gap starts after those threads.
    await harness.advance_clock(60)
    slack.add_message(slack.channels[HELP_CHANNEL_ID], {"user": REQUESTER_USER_ID, "text": "?"}, changed_thread["ts"])
    blocking_dm_id = idle_dm_ids[5]
    slack.inject_fault("conversations.history", "hang", channel=blocking_dm_id)
    slack.calls.clear()

    await harness.start()
    await slack.wait_until(lambda: any(call.error == "hang" for call in slack.calls), 15)
    await harness.restart()
    await harness.start()

    async def is_finished():
        return not await BackfillStore(harness.store).is_pending()

    await wait_until(is_finished, 15)
    await harness.wait_until_idle()

    # Only a backfill reads history without metadata.
    calls = [call for call in list_calls(harness, "conversations.history") if "include_all_metadata" not in call.args]
    channel_ids = [call.args["channel"] for call in calls if not call.error]
    assert channel_ids[0] == HELP_CHANNEL_ID
    assert next(channel_id for channel_id in channel_ids if channel_id.startswith("D")) == active_dm_id
    assert sorted(channel_id for channel_id in channel_ids if channel_id in idle_dm_ids) == sorted(idle_dm_ids)
    assert {call.args["ts"] for call in list_calls(harness, "conversations.replies")} == {changed_thread["ts"]}
    assert len(harness.get_bot_messages(changed_thread)) == 2


async def test_reconnect_uses_a_new_url_after_a_refused_handshake_and_backfills(unstarted_harness, monkeypatch):
    harness, slack = unstarted_harness, unstarted_harness.slack
    monkeypatch.setattr("bot.slack.backfill.WATERMARK_INTERVAL_SECONDS", 0.2)
    monkeypatch.setattr("bot.slack.socket_mode.MIN_RECONNECT_DELAY_SECONDS", 0.01)
    harness.queue_model_replies(ANSWER)
    await harness.start(socket=True)
    thread = slack.add_message(slack.channels[HELP_CHANNEL_ID], {"user": REQUESTER_USER_ID, "text": "Never delivered."})

    slack.inject_fault("socket_handshake", 503, 2)
    await slack.request_reconnect()

    await slack.wait_until(lambda: harness.get_bot_messages(thread), 15)
    assert (len(list_calls(harness, "apps.connections.open")), len(slack.sockets)) == (4, 1)


async def test_startup_fails_with_the_cause_when_no_handshake_succeeds(unstarted_harness, monkeypatch):
    monkeypatch.setattr("bot.slack.socket_mode.STARTUP_TIMEOUT_SECONDS", 0.2)
    unstarted_harness.slack.inject_fault("socket_handshake", "hang", math.inf)

    with pytest.raises(SetupError, match="No WebSocket connection"):
        await unstarted_harness.start(socket=True)


async def test_download_goes_through_https_proxy(unstarted_harness):
    proxied_urls, slack = [], unstarted_harness.slack
    file = File(name="a.txt", media_type="text/plain", url=slack.add_file("a.txt", b"direct")["url_private"])

    async def handle_request(request):
        proxied_urls.append(str(request.url))
        return web.Response(body=b"proxied")

    async with AsyncExitStack() as stack:
        os.environ["HTTPS_PROXY"] = await start_loopback_server([web.get("/{path:.*}", handle_request)], 0, stack)
        client = SlackClient(slack.bot_token, slack.api_url, await stack.enter_async_context(create_http_session()))

        assert (await download_file(client, file), proxied_urls) == (b"proxied", [file.url])


async def test_file_that_cannot_be_copied_blocks_no_note(harness):
    dm_id = harness.slack.open_dm(REQUESTER_USER_ID)
    thread = await harness.create_escalated_thread(channel_id=dm_id)
    harness.slack.inject_fault("files.getUploadURLExternal", 429, math.inf, seconds=30)

    await harness.send_reply(thread, "See this.", files={"screen.png": b"pixels"})
    await harness.slack.send_message(REQUESTER_USER_ID, dm_id, "A later message.", thread["ts"])

    def list_notes():
        return map(get_visible_text, harness.slack.get_replies(SUPPORT_CHANNEL_ID, harness.get_card()["ts"]))

    await harness.slack.wait_until(lambda: any("A later message." in note for note in list_notes()), 15)
    assert [call.error for call in list_calls(harness, "files.getUploadURLExternal")] == ["429"]

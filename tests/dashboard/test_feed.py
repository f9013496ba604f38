import asyncio
import json
import math
import re

import pytest

from bot.analytics.projections import ANALYTICS_PROJECTIONS
from bot.analytics.routing_feed import MAX_EXCERPT_LENGTH, MAX_ROUTE_STEPS, FeedRow, RouteStep, count_feed_backlog
from bot.dashboard.jobs.feed import MAX_LISTED_BACKLOG_ROWS
from bot.dashboard.views.feed import MAX_COMPACT_ROWS, render_fallbacks
from bot.desk.users import User
from bot.engine import projections
from bot.runs import reducers
from bot.runs.events import MessageReceived, RunOpened
from bot.runs.unit_of_work import UnitOfWork
from bot.sandbox import (
    BOT_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    ModelReply,
    get_visible_text,
)
from bot.sandbox.slack.directory import Channel
from bot.sandbox.slack.validation import validate_message
from bot.service import app
from bot.slack.periodic_jobs import SlackJob
from bot.store import LeaseLostError
from bot.store.keys import SHARD_COUNT
from handoff.events import Answered, Transferred
from tests.dashboard.helpers import get_dashboard_messages, wait_for_feed, wait_for_feed_text
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.privacy.helpers import erase_thread
from tests.redis_server import get_client


async def route_requests(harness, count):
    """Commit `count` routed requests concurrently, across all shards."""
    for index in range(40):
        harness.slack.channels[f"C{index}"] = Channel(f"C{index}", f"help-{index}", {BOT_USER_ID}, "channel")
    pipeline, user = get_client(harness.store).pipeline(), User(id=REQUESTER_USER_ID, name="Requester")
    for number in range(count):
        ts = f"1700000000.{number:06}"
        unit_of_work = UnitOfWork(None, reducers.create_empty_run(f"C{number % 40}:{ts}"), harness.store.clock(), str)
        unit_of_work.record_event(
            RunOpened(requester=user, ts=ts, channel_kind="help", is_private=False, agent="triage")
        )
        unit_of_work.record_event(
            MessageReceived(role="asker", author=user, text=f"request {number};", ts=ts, thread_ts=ts)
        )
        unit_of_work.record_event(Transferred(from_agent="triage", to_agent="billing", by="router"))
        unit_of_work.record_event(Answered(agent="billing", text="Done."))
        for write in projections.build_commit_writes(unit_of_work.changes, ANALYTICS_PROJECTIONS):
            pipeline.execute_command(*write)
    await pipeline.execute()


def parse_listed_requests(text):
    return sorted(map(int, re.findall(r"request (\d+);", text)))


async def test_feed_row_has_all_routing_fields_and_follow_up_adds_no_row(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.", "Tomorrow.")
    thread = await harness.start_thread()
    await harness.send_reply(thread, "When will it arrive?")

    (row,) = map(get_visible_text, await wait_for_feed(harness))

    for part in ("I was charged twice", "Triage → Billing team", "about a charge", "By model", "Answered"):
        assert part in row
    assert harness.slack.get_permalink(thread) in row


async def test_refusals_escalations_and_staff_assignments_each_appear_in_feed_once(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        build_tool_call_reply("transfer_to_triage", reason="not sure"),
        ESCALATE_TO_HUMAN,
        "Restart it.",
    )
    thread = await harness.start_thread()
    await harness.slack.select_option(STAFF_USER_ID, harness.get_card(), "Give to a specialist", "technical")
    await harness.wait_until_idle()
    harness.queue_model_replies(
        build_tool_call_reply("wrong_team", reason="a new topic"),
        TRANSFER_TO_BILLING,
        ModelReply(refusal="Not allowed."),
    )
    await harness.send_reply(thread, "Now give me someone else's invoice.")

    text = await wait_for_feed_text(harness)

    for part in (
        "Refused: to Triage (visited)",
        "The AI asked for a person",
        "Billing team → Technical team*",
        "By person",
        "Technical team → Triage → Billing team*",
        "By model (sent back), model",
        "The model declined the request",
    ):
        assert text.count(part) == 1, part
    assert text.count("Why?") == 3


async def test_request_answered_by_start_agent_gets_feed_row(harness):
    harness.queue_model_replies("Hello!", build_tool_call_reply("no_reply"))
    await harness.start_thread("hi")
    await harness.start_thread("The office is closed on Friday.", user_id=STAFF_USER_ID)

    text = await wait_for_feed_text(harness)

    assert (text.count("*Triage*"), text.count("Answered"), text.count("Needed no reply")) == (2, 1, 1)


async def test_draft_is_not_shown_as_answer(unstarted_harness):
    await unstarted_harness.start({"mode": "suggest"})
    unstarted_harness.queue_model_replies(TRANSFER_TO_BILLING, "A draft.")
    await unstarted_harness.start_thread()

    (row,) = map(get_visible_text, await wait_for_feed(unstarted_harness))

    assert "Drafted for staff" in row


@pytest.mark.parametrize("channel_kind", ["dm", "private channel"])
async def test_private_conversation_text_is_excluded_from_dashboard(harness, channel_kind):
    slack = harness.slack
    channel = (
        slack.open_dm(REQUESTER_USER_ID)
        if channel_kind == "dm"
        else slack.add_channel("hr", [REQUESTER_USER_ID, BOT_USER_ID], private=True)
    )
    harness.queue_model_replies(
        build_tool_call_reply("transfer_to_billing", reason="SECRET"),
        build_tool_call_reply("escalate_to_human", reason="SECRET"),
    )
    await harness.start_thread("@Switchboard SECRET", channel_id=channel)
    await slack.select_option(OPERATOR_USER_ID, (await wait_for_feed(harness))[0], "Wrong team", "technical")
    await harness.wait_until_idle()

    text = await wait_for_feed_text(harness)

    assert "Triage → Billing team" in text and "Corrected" in text
    assert "SECRET" not in json.dumps(slack.get_top_level_messages(DASHBOARD_CHANNEL_ID))


async def test_user_and_model_text_is_escaped_in_feed(harness):
    markup_text = "<!channel> @here <@U0STAFFA> *bold* https://example.com/secret"
    harness.queue_model_replies(build_tool_call_reply("transfer_to_billing", reason=markup_text), "Done.")
    await harness.start_thread(markup_text)

    (message,) = await wait_for_feed(harness)

    assert "*bold*" in get_visible_text(message)
    assert (harness.get_mentions(), harness.slack.fetched_urls) == ([], [])


@pytest.mark.parametrize("fault", ["lost", 502])
async def test_two_workers_post_each_row_once_under_slack_faults(harness, fault):
    await harness.start()
    await harness.slack.wait_until(lambda: get_dashboard_messages(harness, "summary"))
    harness.slack.inject_fault("chat.postMessage", fault, channel=DASHBOARD_CHANNEL_ID)

    await route_requests(harness, 100)

    assert parse_listed_requests(await wait_for_feed_text(harness)) == list(range(100))
    assert len(get_dashboard_messages(harness, "feed")) <= 5


async def test_row_is_not_reposted_when_worker_stops_after_posting(unstarted_harness, monkeypatch):
    harness = unstarted_harness
    await route_requests(harness, 3)
    with monkeypatch.context() as patch:
        patch.setattr("bot.store.feed.FeedStore.delete_entries", lambda *_: asyncio.Event().wait())
        await harness.start()
        await harness.slack.wait_until(lambda: get_dashboard_messages(harness, "feed"))
        await harness.stop()
    assert await count_feed_backlog(harness.store) == 3

    await harness.start()

    assert parse_listed_requests(await wait_for_feed_text(harness)) == [0, 1, 2]


async def test_worker_with_expired_job_lease_cannot_write(unstarted_harness):
    job, outcome = SlackJob("feed", unstarted_harness.store, None, DASHBOARD_CHANNEL_ID, 10), asyncio.Queue()

    async def block_job(job):
        await get_client(unstarted_harness.store).set(
            f"sb:{{dashboard}}:{DASHBOARD_CHANNEL_ID}:feed:lease", "another worker"
        )
        outcome.put_nowait(await asyncio.gather(job.save_state(batch="stale"), return_exceptions=True))

    async with app.run_in_background(job.run_periodically(block_job)):
        (error,) = await asyncio.wait_for(outcome.get(), 10)

    assert isinstance(error, LeaseLostError)


async def test_large_backlog_is_summarized_in_one_post_that_counts_every_row(unstarted_harness):
    count = MAX_LISTED_BACKLOG_ROWS + 50
    await route_requests(unstarted_harness, count)
    await unstarted_harness.start()

    (text,) = map(get_visible_text, await wait_for_feed(unstarted_harness))

    assert len(parse_listed_requests(text)) == MAX_COMPACT_ROWS
    assert f"{count - MAX_COMPACT_ROWS} × Triage → Billing team (Answered)" in text


async def test_maximum_size_rows_fit_in_one_message(harness):
    service, long_text = harness.services[0], "x" * MAX_EXCERPT_LENGTH
    route_steps = tuple(
        RouteStep("a" * 200, "b" * 200, by, long_text)
        for by in ("router", "wrong_team", "model") * (MAX_ROUTE_STEPS // 3)
    )
    rows = [
        FeedRow(
            run_id=f"{HELP_CHANNEL_ID}:1700000000.000001",
            entry_number=entry,
            thread_ts="1700000000.000001",
            is_private=False,
            agent="billing",
            outcome="cause_lapsed",
            route_steps=route_steps,
            request_excerpt=long_text,
            reason=long_text,
        )
        for entry in range(100)
    ]
    for count in (10, 100):
        largest_blocks = next(render_fallbacks(rows[:count], service.desk, service.listeners.workspace))
        validate_message(largest_blocks["text"], largest_blocks["blocks"])


async def test_post_rejected_by_slack_is_resent_in_fallback_format(harness):
    await harness.slack.wait_until(lambda: get_dashboard_messages(harness, "summary"))
    harness.slack.inject_fault("chat.postMessage", "msg_blocks_too_long", channel=DASHBOARD_CHANNEL_ID)

    await route_requests(harness, 2)

    assert parse_listed_requests(await wait_for_feed_text(harness)) == [0, 1]


async def test_rate_limited_dashboard_does_not_delay_answers_or_pages(harness):
    harness.slack.inject_fault("chat.postMessage", 429, math.inf, DASHBOARD_CHANNEL_ID, seconds=600)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "First.", ESCALATE_TO_HUMAN)
    thread = await harness.start_thread()
    await harness.slack.wait_until(lambda: any(call.error == "429" for call in harness.slack.calls))

    await harness.send_reply(thread, "A person, please.")

    assert harness.get_mentions() == ["here"] and len(harness.get_bot_messages(thread)) == 2
    assert not get_dashboard_messages(harness, "feed") and await count_feed_backlog(harness.store) == 2


async def test_thread_erased_before_its_row_is_posted_leaves_no_text(harness):
    harness.slack.archive_channel(DASHBOARD_CHANNEL_ID)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Done.")
    thread = await harness.start_thread("SECRET")
    await harness.stop()  # A post in flight is redacted in Slack, which `forget_thread` alone does not do.
    await erase_thread(harness.store, f"{HELP_CHANNEL_ID}:{thread['ts']}")

    harness.slack.archive_channel(DASHBOARD_CHANNEL_ID, False)
    await harness.start()

    assert await wait_for_feed(harness) == []


async def test_feed_backlog_is_bounded_and_keeps_newest_rows(unstarted_harness, monkeypatch):
    monkeypatch.setattr("bot.store.feed.MAX_STREAM_LENGTH", 2)
    await route_requests(unstarted_harness, 200)
    assert await count_feed_backlog(unstarted_harness.store) <= 2 * SHARD_COUNT

    await unstarted_harness.start()

    assert parse_listed_requests(await wait_for_feed_text(unstarted_harness))[-1] == 199

"""Helpers that read the dashboard channel."""

import asyncio
from collections import Counter

from bot.analytics.counters import read_all_counters, recompute_counters
from bot.analytics.routing_feed import count_feed_backlog
from bot.dashboard.jobs.digest import GRACE_PERIOD_SECONDS
from bot.runs.timers import SECONDS_PER_DAY
from bot.sandbox import DASHBOARD_CHANNEL_ID, get_visible_text


def get_dashboard_messages(harness, kind):
    """Return the dashboard messages of `kind`: "feed", "summary", "digest", "weekly" or "alert"."""
    bot_messages = (
        message for message in harness.slack.get_top_level_messages(DASHBOARD_CHANNEL_ID) if "metadata" in message
    )
    return [message for message in bot_messages if message["metadata"]["event_payload"]["id"].startswith(kind)]


async def wait_for_feed(harness):
    """Wait until the feed backlog is empty, and return the feed's messages."""
    async with asyncio.timeout(20):
        while await count_feed_backlog(harness.store):
            await asyncio.sleep(0.01)
    return get_dashboard_messages(harness, "feed")


async def wait_for_feed_text(harness):
    return "\n".join(map(get_visible_text, await wait_for_feed(harness)))


async def wait_for_summary(harness, *expected_texts):
    def find_summary():
        return next(
            (
                message
                for message in get_dashboard_messages(harness, "summary")
                if all(text in get_visible_text(message) for text in expected_texts)
            ),
            None,
        )

    return await harness.slack.wait_until(find_summary, 20)


async def wait_for_next_digest(harness):
    await harness.advance_clock(SECONDS_PER_DAY + GRACE_PERIOD_SECONDS)
    return await harness.slack.wait_until(lambda: get_dashboard_messages(harness, "digest"), 60)


async def read_total_counters(harness):
    """Return the counters of all days, after asserting that they equal a recount of the logs."""
    stored = await read_all_counters(harness.store)
    assert stored == await recompute_counters(harness.store)
    return sum(stored.values(), Counter())

"""Measure how long App Home takes to open with 1,000 open cards."""

import asyncio
import time
from itertools import cycle
from statistics import median

from bench.harness import get_cpu_seconds, start_harness
from bot.engine.projections import compute_index_scores
from bot.engine.repository import fetch_run
from bot.sandbox import STAFF_USER_ID, SUPPORT_CHANNEL_ID, ModelReply, ToolCall, get_button_labels, get_visible_text
from bot.store import ShardKeys, Store
from bot.store.connection import connect_redis

SYSTEM_NAME = "Switchboard"
OPEN_CARD_COUNT, OPEN_COUNT = 1_000, 10
PRIORITIES = ("urgent", "high", "normal", "low")
AGENTS = {"triage": {"instructions": "Escalate with the priority that the request names."}}
DESK_SETTINGS = {"sla": {"first_response": {"urgent": "1s", "low": "4h"}, "resolution": "3d"}}


async def measure_home(traffic, report, rounds):
    """From Slack's app_home_opened event to its acknowledgement, which follows views.publish. Each list is full."""
    async with start_harness(SYSTEM_NAME, AGENTS, _escalate_request, **DESK_SETTINGS) as harness:
        await _copy_runs(harness, await _create_cards(harness.slack))
        for _ in range(rounds):
            durations, cpu_seconds = [], 0
            for _ in range(OPEN_COUNT):
                cpu_seconds -= get_cpu_seconds(harness.bot, harness.redis)
                started_at = time.monotonic()
                await harness.slack.open_home(STAFF_USER_ID)
                durations.append((time.monotonic() - started_at) * 1000)
                cpu_seconds += get_cpu_seconds(harness.bot, harness.redis)
                await asyncio.sleep(1.1)  # Longer than the member list is cached, so each sample refetches it.
            assert "Mine: *250*  ·  Unassigned: *750*" in get_visible_text(harness.slack.get_home_view(STAFF_USER_ID))
            report.add_sample("App Home, 1,000 open cards, median (ms)", SYSTEM_NAME, median(durations))
            report.add_sample("App Home, 1,000 open cards, slowest (ms)", SYSTEM_NAME, max(durations))
            report.add_sample("App Home, CPU of worker and Redis (ms)", SYSTEM_NAME, cpu_seconds / OPEN_COUNT * 1000)


def _escalate_request(request):
    priority = next(priority for priority in PRIORITIES if f"Priority {priority}." in str(request.messages))
    return ModelReply(tool_calls=[ToolCall("escalate_to_human", {"priority": priority})])


async def _create_cards(slack):
    """Create one real card of each priority, of which one is overdue and one is taken over. Returns their run ids."""

    def get_messages(label):
        return [
            message
            for message in slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
            if "Open thread" in get_button_labels(message) and label in get_visible_text(message)
        ]

    run_ids = []
    for priority in PRIORITIES:
        user_id = slack.add_user("Someone")
        message = await slack.send_message(user_id, slack.open_dm(user_id), f"Priority {priority}.")
        run_ids.append(f"{message['channel']}:{message['ts']}")
    (card,) = await slack.wait_until(lambda: get_messages("Priority high."), 30)
    await slack.click_button(STAFF_USER_ID, card, "Take over")
    await slack.wait_until(lambda: get_messages("With <@") and get_messages("Overdue"), 30)
    await slack.wait_until(lambda: len(get_messages("Priority")) == len(PRIORITIES), 30)
    await asyncio.sleep(10)  # Lets each run send its remaining items and store its snapshot.
    return run_ids


async def _copy_runs(harness, run_ids):
    """Copy the runs under other ids, into every shard and index."""
    client = await connect_redis(harness.redis.url)
    store, originals = Store(client), []
    for run_id in run_ids:
        keys = ShardKeys.from_run_id(run_id)
        dumps = [await client.dump(key) for key in (keys.get_run_key(run_id), keys.get_log_key(run_id))]
        originals.append((*dumps, compute_index_scores(await fetch_run(store, run_id))))
    pipeline = client.pipeline(transaction=False)
    for index, (run_dump, log_dump, scores) in zip(range(len(run_ids), OPEN_CARD_COUNT), cycle(originals)):
        run_id = f"D{index}:1.000000"
        keys = ShardKeys.from_run_id(run_id)
        pipeline.restore(keys.get_run_key(run_id), 0, run_dump).restore(keys.get_log_key(run_id), 0, log_dump)
        for index_name, score in scores.items():
            pipeline.zadd(keys.get_index_key(index_name), {run_id: score})
    await pipeline.execute()
    await client.aclose()

"""Measure how Switchboard scales with store size and thread length, and the latency of user actions."""

import asyncio
import sys
import time
from statistics import median

from bench.harness import start_harness
from bench.turns import measure_conversations_cpu, measure_cpu_per_turn
from bot.engine.projections import compute_index_scores
from bot.engine.repository import fetch_run
from bot.sandbox import STAFF_USER_ID, SUPPORT_CHANNEL_ID, get_button_labels
from bot.store import ShardKeys, Store
from bot.store.connection import connect_redis

SYSTEM_NAME = "Switchboard"
STORED_RUN_COUNT, CLICK_COUNT = 100_000, 10


async def measure_full_store(traffic, report, rounds):
    small, large = (start_harness(SYSTEM_NAME, traffic.agents, traffic.respond) for _ in range(2))
    async with small as small_harness, large as large_harness:
        harnesses = [
            (small_harness, traffic.iterate_requests(), "a small store"),
            (large_harness, traffic.iterate_requests(), "100,000 stored runs"),
        ]
        for harness, requests, _ in harnesses:
            await measure_cpu_per_turn(harness, requests)
        await _populate_store(large_harness)
        for _ in range(rounds):
            for harness, requests, size in harnesses:
                report.add_sample(
                    f"CPU a turn, {size} (ms)", SYSTEM_NAME, await measure_cpu_per_turn(harness, requests)
                )
        for harness, requests, size in harnesses:
            click_latencies = [await _measure_click_latency(harness, next(requests)) for _ in range(CLICK_COUNT)]
            report.add_sample(f"Click to card update, {size} (ms)", SYSTEM_NAME, median(click_latencies) * 1000)
            homes = [await _measure_seconds(harness.slack.open_home(STAFF_USER_ID)) for _ in range(CLICK_COUNT)]
            report.add_sample(f"App Home, {size} (ms)", SYSTEM_NAME, median(homes) * 1000)
            await harness.bot.stop()
            report.add_sample(
                f"Restart with 2,100 examples, {size} (s)", SYSTEM_NAME, await _measure_seconds(harness.bot.start())
            )
    for _ in range(rounds):
        report.add_sample("`switchboard --help` (ms)", SYSTEM_NAME, await _measure_seconds(_run_help_command()) * 1000)


async def measure_long_thread(traffic, report, rounds):
    """Each turn adds two messages, and each cost is averaged over 50 turns. The long threads grow each round."""

    first_request = next(text for text, team in traffic.teams_by_request.items() if team)

    async def run_conversation(thread, turns):
        for number in range(turns):
            await thread.send_request(f"And what about my order number {number}, which has still not come?")
            harness.model.requests.clear()

    async def create_threads(messages):
        threads = [harness.create_thread() for _ in range(10)]
        # Route each thread to a specialist immediately: one that stayed with triage would run the router on every turn.
        await asyncio.gather(*(thread.send_request(first_request) for thread in threads))
        await asyncio.gather(*(run_conversation(thread, messages // 2) for thread in threads))
        return threads

    async with start_harness(SYSTEM_NAME, traffic.agents, traffic.respond, turns_per_minute=10_000) as harness:
        long_threads = await create_threads(1_000)
        for _ in range(rounds):
            for length, threads in (("about 100", await create_threads(50)), ("over 1,000", long_threads)):
                cost = await measure_conversations_cpu(
                    harness, 500, *(run_conversation(thread, 50) for thread in threads)
                )
                report.add_sample(f"CPU a turn, a thread of {length} messages (ms)", SYSTEM_NAME, cost)


async def _populate_store(harness):
    """Copy one real four-turn run under other ids, into every shard and index."""
    store = Store(await connect_redis(harness.redis.url))
    (run_id,), _ = await store.query_index("bot", 1)
    keys, index_entries = ShardKeys.from_run_id(run_id), compute_index_scores(await fetch_run(store, run_id))
    dumps = [await store._redis.dump(key) for key in (keys.get_run_key(run_id), keys.get_log_key(run_id))]
    for start in range(0, STORED_RUN_COUNT, 1_000):
        pipeline = store._redis.pipeline(transaction=False)
        for copy in (f"D{number}:1.000000" for number in range(start, start + 1_000)):
            keys = ShardKeys.from_run_id(copy)
            pipeline.restore(keys.get_run_key(copy), 0, dumps[0]).restore(keys.get_log_key(copy), 0, dumps[1])
            pipeline.zadd(keys.due_key, {copy: time.time() + 86400})
            for index, score in index_entries.items():
                pipeline.zadd(keys.get_index_key(index), {copy: score})
        await pipeline.execute()
    await store._redis.aclose()
    harness.redis.wait_for_reply("INFO", "persistence", until=lambda info: not info["aof_rewrite_in_progress"])


async def _measure_click_latency(harness, request):
    """Measure the time from a Take over click to the card's update."""
    slack, thread = harness.slack, harness.create_thread()
    await thread.send_request(request)
    cards = len(slack.get_top_level_messages(SUPPORT_CHANNEL_ID))
    await slack.click_button(
        thread.user, slack.get_replies(slack.open_dm(thread.user), thread.ts)[-1], "Talk to a person"
    )
    (card,) = await slack.wait_until(lambda: slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[cards:], 30)
    await asyncio.sleep(2)
    started_at = time.monotonic()
    await slack.click_button(STAFF_USER_ID, card, "Take over")
    await slack.wait_until(lambda: "Take over" not in get_button_labels(slack.get_current_message(card)))
    return time.monotonic() - started_at


async def _run_help_command():
    command = [sys.executable, "-m", "bot", "--help"]
    await (await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)).wait()


async def _measure_seconds(awaitable):
    started_at = time.monotonic()
    await awaitable
    return time.monotonic() - started_at

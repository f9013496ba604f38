"""Measure reports and the dashboard on simulated traffic: python -m bench.dashboard [--runs N] [--charts DIR]

Starts its own redis-server and fake Slack. The real projections write SIMULATED_THREAD_COUNT runs to Redis.
The other runs are stored as counters only, which is all that a report reads.
"""

import argparse
import asyncio
import os
import random
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from bot import logs
from bot.analytics.counters import CountersProjection
from bot.analytics.periods import get_day_index
from bot.analytics.projections import create_analytics_projections
from bot.analytics.report import GROUPINGS, load_report
from bot.analytics.routing_feed import count_feed_backlog
from bot.dashboard.jobs.digest import DAILY_SCHEDULE, TREND_DAYS, WEEKLY_SCHEDULE, DigestJob
from bot.dashboard.jobs.summary import SummaryJob
from bot.desk.file import DeskFile
from bot.runs.timers import SECONDS_PER_DAY
from bot.sandbox import BOT_USER_ID, FakeSlack
from bot.sandbox.demo import build_sandbox_settings
from bot.sandbox.slack.directory import Channel
from bot.service.app import run_service
from bot.slack.manifest import load_manifest
from bot.store import Store
from bot.store.connection import connect_redis
from bot.store.counters import build_increment_write
from handoff.testing import ScriptedModel
from tests.dashboard.simulation import CHANNEL_IDS, MODEL_NAME, simulate_thread, store_threads
from tests.harness import write_desk
from tests.redis_server import RedisServer, get_client

DESK_CHANGES = {
    "model": {"name": MODEL_NAME, "price": {"input": 1.25, "cached_input": 0.125, "output": 10}},
    "agents": {"accounts": {"name": "Accounts team", "instructions": "You are accounts."}},
}
SIMULATED_THREAD_COUNT = 2_000
RANDOM = random.Random(0)


def generate_opening_times(count, today):
    days = range(today - TREND_DAYS, today)
    weights = [0.35 if (day + 3) % 7 > 4 else 1 + day * 7 % 5 / 20 for day in days]  # Weekends are quieter.
    return [(day + RANDOM.random()) * SECONDS_PER_DAY for day in RANDOM.choices(days, weights, k=count)]


async def store_counter_copies(store, threads, run_count, today):
    """Store the counters of `run_count` more runs, each a copy of one of `threads` in a random shard and day."""
    projection, totals = CountersProjection(UTC), Counter()
    templates = [[write[2:] for change in thread for write in projection.build_writes(change)] for thread in threads]
    for opened_at in generate_opening_times(run_count, today):
        channel_id, day_index = RANDOM.choice(CHANNEL_IDS), get_day_index(opened_at)
        for field, amount in RANDOM.choice(templates):
            totals[channel_id, day_index, field] += amount
    pipeline = get_client(store).pipeline(transaction=False)
    for location, amount in totals.items():
        pipeline.execute_command(*build_increment_write(*location, amount))
    await pipeline.execute()


def get_cpu_seconds():
    return time.process_time() + sum(os.times()[2:4])  # Includes child processes that have exited.


async def measure_call(label, function, repeat_count=3):
    durations, cpu_durations = [], []
    for _ in range(repeat_count):
        started_at, cpu_started_at = time.perf_counter(), get_cpu_seconds()
        result = await function()
        durations.append(time.perf_counter() - started_at)
        cpu_durations.append(get_cpu_seconds() - cpu_started_at)
    print(f"{label}: {min(durations) * 1000:,.0f} ms, {min(cpu_durations) * 1000:,.0f} ms of CPU", flush=True)
    return result


async def run_report_command(directory, url, *arguments):
    command = [sys.executable, "-m", "bot", "report", "--desk", str(directory), *arguments]
    process = await asyncio.create_subprocess_exec(
        *command, env=os.environ | {"REDIS_URL": url}, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert process.returncode == 0
    return output.decode()


async def wait_for_empty_feed(store):
    started_at = time.perf_counter()
    while await count_feed_backlog(store):
        await asyncio.sleep(0.1)
    return time.perf_counter() - started_at


def measure_projections(threads):
    projections, started_at = create_analytics_projections(UTC), time.process_time()
    changes = (change for thread in threads for change in thread)
    command_count = sum(len([*projection.build_writes(change)]) for change in changes for projection in projections)
    microseconds = (time.process_time() - started_at) / len(threads) * 1e6
    print(f"A whole thread: {command_count / len(threads):.1f} commands, built in {microseconds:.0f} µs")


async def run_benchmark(run_count, chart_directory, directory, url):
    today = get_day_index(time.time())
    opening_times = generate_opening_times(SIMULATED_THREAD_COUNT, today)
    threads = [simulate_thread(RANDOM, number, opened_at) for number, opened_at in enumerate(opening_times)]
    measure_projections(threads)
    store, desk_file = Store(await connect_redis(url)), DeskFile(write_desk(directory, DESK_CHANGES))
    await store.check_and_upgrade_format()
    await store_threads(store, threads, UTC)
    await store_counter_copies(store, threads, run_count - len(threads), today)
    for grouping in GROUPINGS:
        report = partial(load_report, store, desk_file.config, range(today - TREND_DAYS, today + 1), grouping)
        await measure_call(f"Report of {run_count:,} runs by {grouping}", report)
    print(await measure_call("The report command", partial(run_report_command, directory, url)))
    print(await measure_call("With --gaps", partial(run_report_command, directory, url, "--gaps"), 1))
    async with FakeSlack(load_manifest(), rate_limits=True) as slack:
        for channel_id in CHANNEL_IDS:
            slack.channels[channel_id] = Channel(channel_id, channel_id.lower(), {BOT_USER_ID}, "channel")
        async with run_service(desk_file, build_sandbox_settings(slack), store, ScriptedModel()) as service:
            backlog = await count_feed_backlog(store)
            print(f"Feed, a backlog of {backlog:,} rows: empty in {await wait_for_empty_feed(store):.1f} s")
            await measure_call(
                "Summary", SummaryJob(service.desk, store, service.listeners.slack_client).render_summary
            )
            for schedule in (DAILY_SCHEDULE, WEEKLY_SCHEDULE):
                job, days = DigestJob(service.listeners, schedule), range(today - schedule.day_count, today)
                await measure_call(f"Text of {schedule.name}", partial(job.render_digest, days, ""), 1)
                image = await measure_call(f"Chart of {schedule.name}", partial(job.render_chart, days), 2)
                if chart_directory:
                    (chart_directory / f"{schedule.name}.png").write_bytes(image)
            for count in (1, 300):
                await store_threads(store, threads[:count], UTC)
                print(f"Feed, a burst of {count:,} threads: empty in {await wait_for_empty_feed(store):.1f} s")
    await get_client(store).aclose()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--charts", type=Path, help="Write the digests' charts to this directory.")
    options = parser.parse_args()
    logs.configure_logging(logs.logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary_directory, RedisServer(Path(temporary_directory)) as server:
        asyncio.run(run_benchmark(options.runs, options.charts, Path(temporary_directory), server.url))

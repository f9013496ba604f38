"""Measure one worker when idle and with 1,000 concurrent turns."""

import asyncio
import gc
import time
from statistics import quantiles

from bench.harness import ANSWER, get_cpu_seconds
from bench.turns import iterate_harnesses

CONCURRENT_TURN_COUNT, EVENTS_PER_SECOND = 1_000, 50
SLACK_EVENTS_PER_SECOND = 8  # Slack sends an app at most 30,000 events an hour.


async def measure_load(traffic, report, rounds):
    async for harness, requests in iterate_harnesses(traffic, rounds):
        await asyncio.sleep(10)
        before = get_cpu_seconds(harness.bot)
        await asyncio.sleep(15)
        report.add_sample(
            "An idle worker (% of a core)", harness.name, (get_cpu_seconds(harness.bot) - before) / 15 * 100
        )

        gc.disable()  # GC pauses in this process would inflate the measured latencies
        release, turns = asyncio.Event(), []
        harness.model.respond = lambda request, release=release: _reply_when_released(release)
        for count in (CONCURRENT_TURN_COUNT, 300):  # only the last 300 acknowledgements are measured
            harness.slack.ack_latencies.clear()
            for _ in range(count):
                turns.append(asyncio.create_task(harness.create_thread().send_request(next(requests))))
                await asyncio.sleep(1 / EVENTS_PER_SECOND)
            if count == CONCURRENT_TURN_COUNT:
                report.add_sample("Memory, 1,000 turns in flight (MB)", harness.name, harness.get_memory_megabytes())
        p99 = quantiles(harness.slack.ack_latencies, n=100)[-1]
        report.add_sample("Acknowledgement p99, 1,000 turns in flight (ms)", harness.name, p99 * 1000)
        harness.slack.ack_latencies.clear()
        released_turns, released_at = asyncio.gather(*turns), time.monotonic()
        release.set()
        while not released_turns.done():
            turns.append(asyncio.create_task(harness.create_thread().send_request(next(requests))))
            await asyncio.sleep(1 / SLACK_EVENTS_PER_SECOND)
        report.add_sample("Posting 1,300 replies that return at once (s)", harness.name, time.monotonic() - released_at)
        await asyncio.gather(*turns)
        slowest = max(harness.slack.ack_latencies)
        report.add_sample("Slowest acknowledgement meanwhile (ms)", harness.name, slowest * 1000)
        gc.enable()


async def _reply_when_released(release):
    await release.wait()
    return ANSWER

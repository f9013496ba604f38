"""Profile Switchboard's CPU time by component, under the traffic of the `cpu` benchmark."""

import asyncio
import json
import signal

import psutil

from bench.harness import PROFILED_PROGRAM, get_cpu_seconds, start_harness
from bench.turns import measure_cpu_per_turn


async def measure_cpu_profile(traffic, report, rounds):
    requests = traffic.iterate_requests()
    async with start_harness("Switchboard", traffic.agents, traffic.respond, program=PROFILED_PROGRAM) as harness:
        await measure_cpu_per_turn(harness, requests)
        for _ in range(rounds):
            before = _get_background_cpu_seconds(harness)
            harness.bot.process.send_signal(signal.SIGUSR1)
            await measure_cpu_per_turn(harness, requests)
            harness.bot.process.send_signal(signal.SIGUSR2)
            await asyncio.sleep(1)
            seconds = json.loads((harness.directory / "samples.json").read_text())
            seconds |= {
                part: part_seconds - before[part] for part, part_seconds in _get_background_cpu_seconds(harness).items()
            }
            for part, part_seconds in sorted(seconds.items(), key=lambda item: -item[1]):
                report.add_sample(f"Share of CPU, {part} (%)", harness.name, 100 * part_seconds / sum(seconds.values()))


def _get_background_cpu_seconds(harness):
    bot = psutil.Process(harness.bot.process.pid)
    threads = sum(thread.user_time + thread.system_time for thread in bot.threads() if thread.id != bot.pid)
    return {"the router": threads, "Redis": get_cpu_seconds(harness.redis)}

"""Measure first-answer latency and CPU time per turn under typical traffic."""

import asyncio
import json
from contextlib import AsyncExitStack
from itertools import islice
from statistics import mean, median

from bench.harness import PROGRAMS, TOOL_REQUEST, get_cpu_seconds, start_harness

THREAD_COUNT = 100
WARM_UP_REQUEST_COUNT = 10
REQUESTS_PER_SECOND = 10
MODEL_LATENCY_SECONDS = 0.8
EXAMPLE_COUNTS = {"no examples": 0, "25 examples a team": 25, "200 examples a team": 200}
FOLLOW_UPS = (TOOL_REQUEST, "And when will that be?", TOOL_REQUEST)


async def measure_first_answer(traffic, report, rounds):
    """In each round, the peer and each of Switchboard's desks get the same requests."""
    async with AsyncExitStack() as stack:
        peer = await stack.enter_async_context(start_harness("Peer", traffic.agents, traffic.respond))
        desks = {}
        for label, count in EXAMPLE_COUNTS.items():
            # Learning would add examples while the desk is measured.
            harness = start_harness(
                "Switchboard", traffic.build_agents(count), traffic.respond, router={"learn": False}
            )
            desks[label] = await stack.enter_async_context(harness)
        requests = traffic.iterate_requests()
        warm_up_texts = list(islice(requests, WARM_UP_REQUEST_COUNT))
        await asyncio.gather(*(_measure_requests(harness, warm_up_texts) for harness in (peer, *desks.values())))
        for _ in range(rounds):
            texts = list(islice(requests, THREAD_COUNT))
            peer_results = await _measure_requests(peer, texts)
            for label, harness in desks.items():
                for metric, value in (await _measure_requests(harness, texts)).items():
                    report.add_sample(metric.format(label), harness.name, value)
                    report.add_sample(metric.format(label), peer.name, peer_results[metric])


async def _measure_requests(harness, texts):
    async def send_request(index, text):
        await asyncio.sleep(index / REQUESTS_PER_SECOND)
        return await harness.create_thread().send_request(text)

    harness.model.delay_seconds = MODEL_LATENCY_SECONDS
    harness.model.requests.clear()
    latencies = await asyncio.gather(*(send_request(index, text) for index, text in enumerate(texts)))
    return {
        "First answer, median, {} (ms)": median(latencies) * 1000,
        "First answer, mean, {} (ms)": mean(latencies) * 1000,
        "Model calls a request, {}": len(harness.model.requests) / len(texts),
    }


async def measure_cpu(traffic, report, rounds):
    async for harness, requests in iterate_harnesses(traffic, rounds + 2):  # CPU time is the noisiest metric.
        harness.model.requests.clear()
        initial_call_count = len(harness.slack.calls)
        report.add_sample("CPU a turn (ms)", harness.name, await measure_cpu_per_turn(harness, requests))
        posts = [
            call
            for call in harness.slack.calls[initial_call_count:]
            if call.method == "chat.postMessage" and call.args.get("thread_ts")
        ]
        report.add_sample("Posts in the thread a turn", harness.name, len(posts) / (THREAD_COUNT * 4))
        report.add_sample(
            "Prompts that extend the agent's last (%)",
            harness.name,
            100 * _get_prefix_reuse_ratio(harness.model.requests),
        )


async def measure_cpu_per_turn(harness, requests):
    """Run 100 concurrent threads of 4 turns, half of them with a tool call."""

    async def run_conversation(first):
        thread = harness.create_thread()
        for text in (first, *FOLLOW_UPS):
            await thread.send_request(text)

    harness.model.delay_seconds = 0.1
    return await measure_conversations_cpu(
        harness, THREAD_COUNT * 4, *(run_conversation(next(requests)) for _ in range(THREAD_COUNT))
    )


async def measure_conversations_cpu(harness, turn_count, *conversations):
    """Return CPU milliseconds per turn, including work after the last answer, such as the dashboard feed."""
    initial_cpu_seconds = get_cpu_seconds(harness.bot, harness.redis)
    await asyncio.gather(*conversations)
    await asyncio.sleep(3)
    return (get_cpu_seconds(harness.bot, harness.redis) - initial_cpu_seconds) / turn_count * 1000


async def iterate_harnesses(traffic, rounds):
    """Yield each bot's warmed-up harness alternately, with its remaining requests."""
    switchboard_harness, peer_harness = (start_harness(name, traffic.agents, traffic.respond) for name in PROGRAMS)
    async with switchboard_harness as first, peer_harness as second:
        harnesses = [(harness, traffic.iterate_requests()) for harness in (first, second)]
        for harness, requests in harnesses:
            await measure_cpu_per_turn(harness, requests)
        for _ in range(rounds):
            for pair in harnesses:
                yield pair


def _get_prefix_reuse_ratio(requests):
    """Return the fraction of repeat calls to an agent in a thread whose prompt starts with the previous prompt."""
    previous_prompts, is_extension = {}, []
    for request in requests:
        key = request.instructions, request.messages[0]["content"]
        prompt = json.dumps([request.body["tools"] if request.tools else [], *request.body["messages"]])
        if key in previous_prompts:
            is_extension.append(prompt.startswith(previous_prompts[key][:-1]))
        previous_prompts[key] = prompt
    return mean(is_extension)

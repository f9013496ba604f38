"""`switchboard serve` as real processes that are signalled, killed and disconnected from Redis."""

import asyncio
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest

from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    SUPPORT_CHANNEL_ID,
    FakeOpenAI,
    get_visible_text,
)
from tests.crash.recording_slack import RecordingSlack
from tests.harness import BlockedReply, build_tool_call_reply, write_desk
from tests.processes import ProcessExitedError, ServeProcess, wait_until
from tests.redis_server import DURABILITY_OPTIONS, RedisServer

TIMEOUT_SECONDS = 60
SINGLE_AGENT_OVERRIDES = {
    "start": "billing",
    "agents": {
        "triage": None,
        "technical": None,
        "billing": {"tools": ["tools.send_credit"], "handoffs": None, "input_guards": ["tools.crash_on_poison"]},
    },
}
TOOLS_SOURCE = """
import asyncio
import os


@tool
async def send_credit() -> str:
    with Path(__file__).with_name("credits").open("a") as credits:
        credits.write("sent\\n")
    await asyncio.sleep(3600)


async def crash_on_poison(text, ctx):
    if "poison" in text:
        os._exit(1)
"""


class Deployment:
    def __init__(self, directory, slack, model, redis, stack):
        self.directory, self.slack, self.model, self.redis, self._stack = directory, slack, model, redis, stack

    async def create_worker(self, **options):
        worker = ServeProcess(self.directory, self.slack, self.model, self.redis.url, **options)
        await self._stack.enter_async_context(worker)
        if not options.get("socket"):
            self.slack.request_url = worker.events_url
        return worker

    async def start_blocked_turn(self, text, reply):
        """Send `text`, and return once the model request is blocked."""
        self.model.respond = blocked_reply = BlockedReply(reply)
        thread = await self.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, text)
        await self.slack.wait_until(blocked_reply.requested.is_set, TIMEOUT_SECONDS)
        return thread, blocked_reply

    def get_reply_texts(self, thread):
        return [
            get_visible_text(reply).splitlines()[0] for reply in self.slack.get_replies(HELP_CHANNEL_ID, thread["ts"])
        ]

    async def wait_for_reply(self, thread):
        return await self.slack.wait_until(lambda: self.get_reply_texts(thread), TIMEOUT_SECONDS)

    async def wait_for_log_event(self, worker, event, times=1):
        await self.slack.wait_until(lambda: worker.log_path.read_text().count(f'"{event}"') >= times, TIMEOUT_SECONDS)


@pytest.fixture
async def deployment(tmp_path):
    async with AsyncExitStack() as stack:
        redis = stack.enter_context(RedisServer(tmp_path / "redis", *DURABILITY_OPTIONS))
        slack = await stack.enter_async_context(RecordingSlack(seed=0))
        model = await stack.enter_async_context(FakeOpenAI(lambda request: "The answer."))
        yield Deployment(write_desk(tmp_path, SINGLE_AGENT_OVERRIDES, TOOLS_SOURCE), slack, model, redis, stack)


async def wait_for_health_status(status, *workers):
    async def has_status():
        return {await worker.get_health_status() for worker in workers} == {status}

    await wait_until(has_status)


@pytest.mark.parametrize("socket", [False, True], ids=["http", "socket"])
async def test_sigterm_stops_listening_finishes_turn_and_exits_cleanly(deployment, socket):
    worker = await deployment.create_worker(socket=socket)
    thread, blocked_reply = await deployment.start_blocked_turn("Hello", "The answer.")

    stop_task = asyncio.create_task(worker.stop())
    await wait_for_health_status(None, worker)
    await deployment.slack.wait_until(lambda: not deployment.slack.sockets, TIMEOUT_SECONDS)
    blocked_reply.release()

    assert await stop_task == 0
    assert (deployment.get_reply_texts(thread), len(deployment.model.requests)) == (["The answer."], 1)


async def test_unstored_event_is_not_acknowledged_in_http_or_socket_mode(deployment):
    slack = deployment.slack
    slack.delivery.ack_timeout_seconds = TIMEOUT_SECONDS  # so that a late acknowledgement still counts
    workers = await asyncio.gather(deployment.create_worker(), deployment.create_worker(socket=True))
    deployment.redis.kill()

    threads = [await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Over HTTP", wait=False)]
    await slack.wait_until(lambda: slack.delivery_counts)
    slack.request_url = None
    threads += [await slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "Over the socket", wait=False)]
    for worker in workers:
        await deployment.wait_for_log_event(worker, "listener_failed")
    await wait_for_health_status(503, *workers)
    assert not slack.acknowledged_at

    await asyncio.to_thread(deployment.redis.start)
    await wait_for_health_status(200, *workers)
    for thread in threads:
        await slack.redeliver_message(thread)
    assert [await deployment.wait_for_reply(thread) for thread in threads] == [["The answer."]] * 2


async def test_after_sigkill_turn_resumes_and_interrupted_tool_pages_without_repeating(deployment):
    worker, credits = await deployment.create_worker(LEASE_SECONDS=2), deployment.directory / "credits"
    deployment.model.respond = lambda request: build_tool_call_reply("send_credit")
    credit = await deployment.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "A credit, please")
    await deployment.slack.wait_until(credits.exists, TIMEOUT_SECONDS)
    question, blocked_reply = await deployment.start_blocked_turn("Hello", "The answer.")

    await worker.kill()
    blocked_reply.release()
    await worker.start()

    assert await deployment.wait_for_reply(question) == ["The answer."]
    assert "I've called a person" in (await deployment.wait_for_reply(credit))[0]
    assert [
        "outcome unknown" in get_visible_text(card)
        for card in deployment.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
    ] == [True]
    assert credits.read_text() == "sent\n"


async def test_resumed_worker_does_not_duplicate_answer_of_its_successor(deployment):
    suspended_worker = await deployment.create_worker(LEASE_SECONDS=2)
    thread, blocked_reply = await deployment.start_blocked_turn("Hello", "The stale answer.")
    suspended_worker.suspend()
    blocked_reply.release()
    deployment.model.respond = lambda request: "The answer."
    await deployment.create_worker(LEASE_SECONDS=2)
    await deployment.wait_for_reply(thread)

    suspended_worker.resume()
    await deployment.wait_for_log_event(suspended_worker, "lease_lost")

    assert await suspended_worker.stop() == 0
    assert deployment.get_reply_texts(thread) == ["The answer."]


async def test_run_that_repeatedly_crashes_worker_pages_staff_and_other_run_is_answered(deployment):
    worker = await deployment.create_worker(LEASE_SECONDS=1)
    other_thread, _ = await deployment.start_blocked_turn("Hello", "Never sent.")
    # Long enough to be in progress when the worker crashes.
    deployment.model.respond, deployment.model.delay_seconds = lambda request: "The answer.", 0.5
    poison = await deployment.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "poison")

    crash_count = 0
    while not (deployment.get_reply_texts(poison) and deployment.get_reply_texts(other_thread)) and crash_count < 6:
        await deployment.slack.wait_until(
            lambda: (
                not worker.is_running
                or (deployment.get_reply_texts(poison) and deployment.get_reply_texts(other_thread))
            ),
            TIMEOUT_SECONDS,
        )
        if not worker.is_running:
            crash_count += 1
            with suppress(ProcessExitedError):
                await worker.start()

    assert deployment.get_reply_texts(other_thread) == ["The answer."]
    assert "I've called a person" in deployment.get_reply_texts(poison)[0]
    assert [
        "keeps failing" in get_visible_text(card)
        for card in deployment.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
    ] == [True]
    assert crash_count <= 4


async def test_port_answers_503_from_before_the_desk_is_loaded_until_the_worker_is_ready(deployment):
    directory = deployment.directory
    with (directory / "tools.py").open("a") as tools:
        tools.write("import time\nwhile not Path(__file__).with_name('continue').exists(): time.sleep(0.02)\n")
    async with AsyncExitStack() as stack:
        worker = ServeProcess(directory, deployment.slack, deployment.model, deployment.redis.url)
        stack.push_async_callback(worker.kill)
        start_task = asyncio.create_task(worker.start())
        await wait_for_health_status(503, worker)
        async with aiohttp.request("POST", worker.events_url) as response:
            assert response.status == 503

        (directory / "continue").touch()
        await start_task

"""A running desk with every feature switched on, whose size is proportional to the scale."""

import os
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from bench.harness import ANSWER, BenchmarkHarness, start_harness
from bench.retrieval import read_json_lines
from bot.sandbox import ModelReply, ToolCall
from bot.sandbox.trackers import FakeGitHub
from bot.store import Store
from bot.store.connection import connect_redis
from bot.store.saved_answers import SavedAnswer, SavedAnswerStore

TEAM_COUNT, PAGE_COUNT, SAVED_ANSWER_COUNT = 5, 146, 100
ESCALATION_REQUEST = "Get me a person."


class RunningDesk(NamedTuple):
    harness: BenchmarkHarness
    tracker: FakeGitHub
    pages_directory: Path
    questions: list[str]


def respond(request):
    if "transfer_to_team0" in request.tools:
        return ModelReply(tool_calls=[ToolCall("transfer_to_team0", {"reason": "It is about their subject."})])
    if "escalate_to_human" in request.tools and ESCALATION_REQUEST in str(request.messages):
        return ModelReply(tool_calls=[ToolCall("escalate_to_human", {"reason": "They asked for a person."})])
    return ANSWER


@asynccontextmanager
async def start_desk(data_directory, timings):
    pages = read_json_lines(data_directory / "doc2dial-pages.jsonl")[:PAGE_COUNT]
    conversations = read_json_lines(data_directory / "doc2dial-conversations.jsonl")
    turns = [turn for conversation in conversations for turn in conversation["turns"] if turn["agent"].strip()]
    async with AsyncExitStack() as stack:
        pages_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for number, page in enumerate(pages * timings.scale):
            (pages_directory / f"{number}.md").write_text(page["markdown"], encoding="utf-8")
        tracker = await stack.enter_async_context(FakeGitHub())
        os.environ["TRACKER_TOKEN"] = tracker.token
        team = {"instructions": "Be concise.", "knowledge": str(pages_directory)}
        teams = {
            f"team{number}": team | {"description": f"Subject {number}."}
            for number in range(TEAM_COUNT * timings.scale)
        }
        agents = teams | {"triage": {"instructions": "Transfer.", "handoffs": list(teams)}}
        settings = {
            "tracker": tracker.get_config() | {"poll_interval": "1s"},
            "queues": {"second": {"channel": "#second"}},
            "turns_per_minute": 10_000,
        }
        harness = await stack.enter_async_context(start_harness("Switchboard", agents, respond, **settings))
        await harness.bot.stop()
        harness.bot.environment["SLACK_POSTS_PER_SECOND"] = "1000"  # bench/storm.py measures Slack's limits.
        await _save_answers(harness.redis.url, turns[: SAVED_ANSWER_COUNT * timings.scale])
        await harness.bot.start()  # This start embeds the saved answers, and completes the index of the pages.
        await harness.bot.stop()
        with timings.measure("Restart of a worker", PAGE_COUNT, "pages"):
            await harness.bot.start()
        yield RunningDesk(harness, tracker, pages_directory, [turn["user"] for turn in turns])


async def _save_answers(redis_url, turns):
    async with await connect_redis(redis_url) as redis:
        for number, turn in enumerate(turns):
            origin = {"queue": "default", "is_private": False, "run_id": f"D0:{number}.000000", "requester_ids": ()}
            answer = SavedAnswer(
                id=str(number), question=turn["user"], answer=turn["agent"], audiences=("members",), **origin
            )
            await SavedAnswerStore(Store(redis)).write_answer(answer)

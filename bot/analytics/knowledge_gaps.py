"""Lists knowledge gaps. Only run ids are indexed: the questions are read from the logs, so edits and erasure apply."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bot.analytics.gap_detection import find_knowledge_gap
from bot.analytics.periods import get_day_start, get_time_zone
from bot.analytics.private_queues import list_private_queues
from bot.desk.desk import Desk
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange, replay_log
from bot.store import Store, WriteCommand
from bot.store.directory_cache import DirectoryCache
from bot.store.knowledge_gaps import KnowledgeGapStore, build_gap_erasure_write, build_gap_write

MAX_LOADED_RUNS = 1_000
MAX_QUESTION_LENGTH = 1_000


class Question(NamedTuple):
    timestamp: float
    text: str
    author_id: str
    team: str
    run_id: str
    channel_id: str
    thread_ts: str


class KnowledgeGapProjection:
    def build_writes(self, change: StateChange) -> Iterable[WriteCommand]:
        if change.after.thread.is_private or not find_knowledge_gap(change):
            return ()
        return [build_gap_write(change.after.id, change.entry.timestamp)]

    def build_erasure_writes(self, run: Run) -> Iterable[WriteCommand]:
        return [build_gap_erasure_write(run.id)]


async def load_questions(store: Store, desk: Desk, day_indexes: range) -> list[Question]:
    """Return the period's gaps, newest first, except those of private conversations and private queues."""
    time_zone = get_time_zone(desk.config)
    start, end = get_day_start(day_indexes.start, time_zone), get_day_start(day_indexes.stop, time_zone)
    logs = await KnowledgeGapStore(store).read_logs(start, end, MAX_LOADED_RUNS)

    def extract_all_questions() -> list[Question]:
        return [question for run_id, log in logs.items() for question in _extract_questions(run_id, log, desk)]

    questions = await asyncio.to_thread(extract_all_questions)
    private_times = {
        channel_id: await DirectoryCache(store).read_last_private_time(channel_id)
        for channel_id in {question.channel_id for question in questions}
    }
    questions = [question for question in questions if question.timestamp > private_times[question.channel_id]]
    return sorted((question for question in questions if start <= question.timestamp < end), reverse=True)


def _extract_questions(run_id: str, log_entries: list[bytes], desk: Desk) -> Iterator[Question]:
    changes = list(replay_log(run_id, log_entries))
    run = changes[-1].after
    if run.thread.is_private or list_private_queues(run, desk):
        return
    texts: dict[str, str | None] = {}
    author_ids: dict[str, str] = {}
    gaps: dict[str, StateChange] = {}
    for change in changes:
        event = change.entry.event
        if event.kind == "heard":
            texts[event.ts], author_ids[event.ts] = event.text, event.author.id
        elif event.kind == "edited":
            texts[event.id] = event.text
        elif message := find_knowledge_gap(change):
            gaps[message.id] = change
    for ts, change in gaps.items():
        if text := " ".join((texts.get(ts) or "")[:MAX_QUESTION_LENGTH].split()):
            team = change.after.conversation.agent_name
            yield Question(change.entry.timestamp, text, author_ids[ts], team, run.id, run.channel_id, run.thread_ts)

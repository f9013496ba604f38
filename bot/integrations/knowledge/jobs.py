"""Starts a worker's knowledge jobs."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from bot.desk.desk import Desk
from bot.integrations.knowledge.saved_answer_sync import SavedAnswerSync
from bot.integrations.knowledge.source_sync import SourceSync
from bot.store import Store
from bot.tasks import restart_on_failure, run_in_background

STARTUP_TIMEOUT_SECONDS = 5


@asynccontextmanager
async def run_knowledge_jobs(desk: Desk, store: Store, poll_interval_seconds: float) -> AsyncIterator[None]:
    """Enter once local files are searchable. After STARTUP_TIMEOUT_SECONDS, a sync continues in the background."""
    knowledge = desk.knowledge
    syncs = [
        SourceSync(knowledge, source, await knowledge.load_embedder(), store, poll_interval_seconds)
        for source in knowledge.list_sources()
    ]
    saved_answers = SavedAnswerSync(desk, store)
    await saved_answers.refresh_answers()
    jobs = [restart_on_failure("knowledge_source", sync.poll_periodically) for sync in syncs]
    jobs.append(restart_on_failure("saved_answers", lambda: saved_answers.poll_periodically(poll_interval_seconds)))
    async with run_in_background(*jobs):
        with suppress(TimeoutError):
            async with asyncio.timeout(STARTUP_TIMEOUT_SECONDS):
                for sync in syncs:
                    await sync.is_current.wait()
        for sync in syncs:
            if sync.source.is_local or sync.has_stored_index:
                await sync.is_searchable.wait()
        yield

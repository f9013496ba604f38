"""Starting, restarting and stopping background jobs."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from bot.logs import describe_error, log

Job = Coroutine[Any, Any, None]
RESTART_DELAY_SECONDS = 10.0


@asynccontextmanager
async def run_in_background(*jobs: Job) -> AsyncIterator[None]:
    """Run `jobs` until the block ends. A job's exception cancels the block and is raised from it.

    That stops a worker which can no longer renew its leases. Wrap other jobs in `restart_on_failure`.
    """
    parent_task, tasks = asyncio.current_task(), [asyncio.create_task(job) for job in jobs]

    def cancel_parent_on_failure(task: asyncio.Task[None]) -> None:
        if parent_task and not task.cancelled() and task.exception():
            parent_task.cancel()

    for task in tasks:
        task.add_done_callback(cancel_parent_on_failure)
    try:
        yield
    finally:
        await cancel_tasks(*tasks)
        for task in tasks:
            if not task.cancelled():
                task.result()


async def restart_on_failure(job_name: str, create_job: Callable[[], Job]) -> None:
    """Run a job until it returns. After an exception, log it and start the job again."""
    while True:
        try:
            return await create_job()
        except Exception as error:
            log.error("job_failed", job=job_name, error=describe_error(error))
        await asyncio.sleep(RESTART_DELAY_SECONDS)


async def cancel_tasks(*tasks: asyncio.Task[Any]) -> None:
    """Cancel repeatedly: on Python 3.11, redis-py swallows a cancellation that arrives just as a write ends."""
    while running_tasks := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running_tasks, timeout=1)


def create_stop_event() -> asyncio.Event:
    """Return an event that SIGTERM and SIGINT set."""
    stop_event, loop = asyncio.Event(), asyncio.get_running_loop()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_event.set))
    return stop_event


class LoopPacer:
    """Lets a few tasks continue in each iteration of the event loop, so that a burst cannot delay its I/O."""

    def __init__(self, slot_count: int = 4) -> None:
        self._slots = asyncio.Semaphore(slot_count)

    async def wait_for_slot(self) -> None:
        async with self._slots:
            await asyncio.sleep(0)

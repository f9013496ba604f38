"""A tracker's client, with the limits that all of a worker's runs share."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from bot.desk.config.tracker import TrackerConfig
from bot.integrations.tickets.protocol import Tracker, TrackerError

MAX_CONCURRENT_CALLS = 8
MAX_SLOT_WAIT_SECONDS = 2  # A waiting run holds its lease, and a worker holds a limited number of leases.
MAX_SHARED_PAUSE_SECONDS = 60  # A longer Retry-After may concern only one ticket.


class TrackerBusyError(TrackerError):
    def __init__(self) -> None:
        super().__init__("Earlier calls are waiting.", retry_after_seconds=2 * MAX_SLOT_WAIT_SECONDS)


class TrackerConnection:
    def __init__(self, queue_name: str, config: TrackerConfig, tracker: Tracker, clock: Callable[[], float]) -> None:
        self.queue_name, self.config, self.tracker, self._clock = queue_name, config, tracker, clock
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._next_write_at = 0.0  # On the monotonic clock.
        self._paused_until, self._pause_reason = 0.0, ""

    @asynccontextmanager
    async def acquire_slot(self, is_write: bool = False) -> AsyncIterator[None]:
        """Raise TrackerError instead of waiting long, or of calling a tracker that has asked for a pause."""
        if (pause_seconds := self._paused_until - self._clock()) > 0:
            raise TrackerError(self._pause_reason, retry_after_seconds=pause_seconds)
        if is_write:
            delay_seconds = max(self._next_write_at - time.monotonic(), 0)
            if delay_seconds > MAX_SLOT_WAIT_SECONDS:
                raise TrackerBusyError
            self._next_write_at = time.monotonic() + delay_seconds + self.tracker.write_interval_seconds
            await asyncio.sleep(delay_seconds)
        try:
            async with asyncio.timeout(MAX_SLOT_WAIT_SECONDS):
                await self._slots.acquire()
        except TimeoutError:
            raise TrackerBusyError from None
        try:
            yield
        except TrackerError as error:
            if error.retry_after_seconds:
                self._paused_until = self._clock() + min(error.retry_after_seconds, MAX_SHARED_PAUSE_SECONDS)
                self._pause_reason = str(error)
            raise
        finally:
            self._slots.release()

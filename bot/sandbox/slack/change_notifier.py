"""Wake tasks that wait for a condition when the workspace changes."""

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

POLL_INTERVAL_SECONDS = 0.05  # for conditions on state that does not call notify_waiters
DELAY_PER_WAITER_SECONDS = 0.0002  # batches wake-ups when there are thousands of waiters


class ChangeNotifier:
    def __init__(self) -> None:
        self.version = 0
        self._waiter_count = 0
        self._wake_event = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._wake_at = math.inf

    def notify_waiters(self) -> None:
        self.version += 1
        if self._waiter_count:
            self._schedule_wake(0)

    async def wait_until(self, condition: Callable[[], T | None]) -> T:
        self._waiter_count += 1
        try:
            while not (value := condition()):
                self._schedule_wake(POLL_INTERVAL_SECONDS)
                await self._wake_event.wait()
            return value
        finally:
            self._waiter_count -= 1

    def _schedule_wake(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + seconds + (self._waiter_count - 1) * DELAY_PER_WAITER_SECONDS
        if due < self._wake_at:
            if self._timer:
                self._timer.cancel()
            self._wake_at, self._timer = due, loop.call_at(due, self._wake_waiters)

    def _wake_waiters(self) -> None:
        self._wake_at = math.inf
        self._wake_event.set()
        self._wake_event.clear()

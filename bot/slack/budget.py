"""Rate-limits the Slack calls of all workers. Waiting calls are served in order of priority."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum

from cachetools import TTLCache

from bot.store import Store, StoreUnavailableError
from bot.store.budget import Bucket, BudgetStore


class Priority(IntEnum):
    URGENT_PAGE = 0
    PAGE = 1
    REPLY = 2  # From staff.
    ANSWER = 3
    NOTICE = 4
    NOTE = 5  # Also card updates and reactions.
    DASHBOARD = 6
    BACKFILL = 7


# The tokens that a call must leave in its bucket. A refilling bucket reaches a higher priority's level first, so
# workers need no shared queue. A notice leaves enough for an answer to follow at once.
HEADROOM_BY_PRIORITY = {
    Priority.URGENT_PAGE: 0.1,
    Priority.PAGE: 0.3,
    Priority.REPLY: 0.3,
    Priority.ANSWER: 0.55,
    Priority.NOTICE: 1.6,
    Priority.NOTE: 1.75,
    Priority.DASHBOARD: 1.9,
    Priority.BACKFILL: 2.0,
}
MIN_BURST_SIZE = 3
BURST_SECONDS = 10
TIER_2, TIER_3, TIER_4 = 20, 50, 100  # Calls a minute.
CALLS_PER_MINUTE_BY_METHOD = {
    **dict.fromkeys(("conversations.list", "pins.add", "reactions.remove", "usergroups.users.list"), TIER_2),
    **dict.fromkeys(("chat.update", "chat.delete", "reactions.add", "files.delete", "users.conversations"), TIER_3),
    **dict.fromkeys(("conversations.history", "conversations.replies", "conversations.info"), TIER_3),
    "chat.postMessage": 300,  # For the whole workspace.
}
PACING_SECONDS = 60  # How long a bucket is enforced after a 429 response, or after a call last waited for it.
POLL_INTERVAL_SECONDS = 0.1
MAX_PACED_BUCKETS = 10_000


@dataclass(frozen=True)
class CallPolicy:
    """How the Slack calls of the current task compete for the budget."""

    # Called repeatedly while a call waits, because a priority can rise.
    get_priority: Callable[[], Priority] = lambda: Priority.ANSWER
    max_wait_seconds: float = 1
    queued_at: float | None = None  # Orders calls of equal priority. The default is the time of the call.


DEFAULT_CALL_POLICY = CallPolicy()
call_policy: ContextVar[CallPolicy] = ContextVar("call_policy", default=DEFAULT_CALL_POLICY)


@contextmanager
def use_call_policy(policy: CallPolicy) -> Iterator[None]:
    token = call_policy.set(policy)
    try:
        yield
    finally:
        call_policy.reset(token)


class BudgetExhaustedError(Exception):
    def __init__(self, retry_after_seconds: float) -> None:
        super().__init__(f"The next call is possible in {retry_after_seconds:.1f} s.")
        self.retry_after_seconds = retry_after_seconds


@dataclass
class _Waiter:
    get_priority: Callable[[], Priority]
    queued_at: float
    deadline: float  # On the monotonic clock.
    is_obsolete: Callable[[], bool]
    future: asyncio.Future[None] = field(default_factory=asyncio.Future)


class SlackBudget:
    """Posts in a channel and backfill are always paced. Other calls are paced only once Slack has answered 429,
    because its published rates are minimums. Every rate is multiplied by `posts_per_second`."""

    def __init__(self, store: Store, posts_per_second: float = 1) -> None:
        self._buckets, self._clock, self._rate_factor = BudgetStore(store), store.clock, posts_per_second
        self._paced_buckets: TTLCache[Bucket, bool] = TTLCache(MAX_PACED_BUCKETS, PACING_SECONDS)
        self._queues: dict[Bucket, list[_Waiter]] = {}
        self._drain_tasks: set[asyncio.Task[None]] = set()

    async def reserve_call(
        self, method: str, channel_id: str, timeout_seconds: float, is_obsolete: Callable[[], bool]
    ) -> None:
        """Wait until the call may be made, or until `is_obsolete()`. Raises BudgetExhaustedError on a timeout."""
        policy = call_policy.get()
        deadline = time.monotonic() + max(timeout_seconds, policy.max_wait_seconds)
        queued_at = policy.queued_at or self._clock()
        for bucket, is_always_paced in self._list_buckets(method, channel_id):
            if is_always_paced or bucket in self._paced_buckets or policy.get_priority() is Priority.BACKFILL:
                await self._wait_in_queue(bucket, _Waiter(policy.get_priority, queued_at, deadline, is_obsolete))

    async def record_rate_limit(self, method: str, channel_id: str, retry_after_seconds: float) -> None:
        """A 429 for a post does not say which limit it hit, so it pauses the channel and paces the workspace."""
        buckets = [bucket for bucket, _ in self._list_buckets(method, channel_id)]
        self._paced_buckets.update(dict.fromkeys(buckets, True))
        with suppress(StoreUnavailableError):
            await self._buckets.pause_bucket(buckets[0], retry_after_seconds)

    def _list_buckets(self, method: str, channel_id: str) -> Iterator[tuple[Bucket, bool]]:
        """Yield each bucket that applies to the call, and whether it is always paced."""
        if method == "chat.postMessage":
            yield Bucket(channel_id, 1 / self._rate_factor, MIN_BURST_SIZE), not channel_id.startswith("D")
        calls_per_second = CALLS_PER_MINUTE_BY_METHOD.get(method, TIER_4) / 60
        burst_size = max(int(calls_per_second * BURST_SECONDS), MIN_BURST_SIZE)
        yield Bucket(method, 1 / (calls_per_second * self._rate_factor), burst_size), False

    async def _wait_in_queue(self, bucket: Bucket, waiter: _Waiter) -> None:
        if bucket not in self._queues:
            self._queues[bucket] = []
            self._drain_tasks.add(task := asyncio.create_task(self._drain_queue(bucket)))
            task.add_done_callback(self._drain_tasks.discard)
        self._queues[bucket].append(waiter)
        await waiter.future

    async def _drain_queue(self, bucket: Bucket) -> None:
        waiters = self._queues[bucket]
        refused_priority, retry_at = Priority.BACKFILL, -math.inf
        try:
            while first := _find_first_waiter(waiters):
                if (priority := first.get_priority()) < refused_priority or time.monotonic() >= retry_at:
                    delay = await self._buckets.take_token(bucket, HEADROOM_BY_PRIORITY[priority])
                    if not delay:
                        if first := _find_first_waiter(waiters):
                            first.future.set_result(None)
                        retry_at = -math.inf
                        continue
                    if bucket in self._paced_buckets:
                        self._paced_buckets[bucket] = True
                    # The jitter keeps one worker from winning every tie.
                    jitter = random.uniform(0, bucket.interval_seconds / 20)
                    refused_priority, retry_at = priority, time.monotonic() + delay + jitter
                for waiter in waiters:
                    if waiter.deadline < retry_at and not waiter.future.done():
                        if waiter.get_priority() >= refused_priority:
                            waiter.future.set_exception(BudgetExhaustedError(retry_at - time.monotonic()))
                await asyncio.sleep(min(retry_at - time.monotonic(), POLL_INTERVAL_SECONDS))
        except Exception as error:
            for waiter in waiters:
                if not waiter.future.done():
                    waiter.future.set_exception(error)
        finally:
            del self._queues[bucket]


def _find_first_waiter(waiters: list[_Waiter]) -> _Waiter | None:
    """Release the obsolete waiters, remove all finished ones from `waiters`, and return the next to serve."""
    for waiter in waiters:
        if not waiter.future.done() and waiter.is_obsolete():
            waiter.future.set_result(None)
    waiters[:] = [waiter for waiter in waiters if not waiter.future.done()]
    return min(waiters, key=lambda waiter: (waiter.get_priority(), waiter.queued_at), default=None)

"""Sends a leased run's outbox items: one at a time in each partition, retrying until each is sent or dropped."""

import asyncio
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from bot.engine.transport import (
    Delivered,
    DeliveryResult,
    LeasedRun,
    PermanentFailure,
    RetryableFailure,
    ThreadDeleted,
    Transport,
)
from bot.logs import log
from bot.runs.handlers import deliveries
from bot.runs.outbox import OutboxItem, Page, get_partition
from bot.runs.unit_of_work import UnitOfWork
from bot.store import Lease, Store, StoreUnavailableError
from bot.store.handover import HandoverStore
from bot.tasks import cancel_tasks

MAX_BACKOFF_SECONDS = 60
PAGE_DELIVERY_TIMEOUT_SECONDS = 8  # A page whose outcome is still unknown after this counts as undelivered.


class CancelledBeforeSendError(asyncio.CancelledError):
    """A transport was cancelled while it waited to send, so the attempt certainly had no effect."""


class OutboxDispatcher:
    def __init__(
        self, unit_of_work: UnitOfWork, transports: Mapping[type[OutboxItem], Transport], on_done: Callable[[], None]
    ) -> None:
        self._unit_of_work, self._transports, self._on_done = unit_of_work, transports, on_done
        # The previous lease holder may have sent any of the pending items.
        self._unknown_outcome_ids = {item.id for item in unit_of_work.run.outbox.pending_items}
        self._retry_times: dict[str, float] = {}
        self.in_flight: dict[str, tuple[OutboxItem, asyncio.Task[DeliveryResult]]] = {}

    async def take_over_items(self, store: Store, lease: Lease) -> None:
        """Load the ids of the items that the previous lease holder never attempted. Call before dispatching."""
        if self._unknown_outcome_ids:
            self._unknown_outcome_ids -= await HandoverStore(store).take_unattempted_ids(lease)

    async def hand_over_items(self, store: Store, lease: Lease) -> None:
        """Stop sending, and record for the next lease holder which items were never attempted."""
        await cancel_tasks(*(task for _, task in self.in_flight.values()))
        pending_ids = {item.id for item in self._unit_of_work.run.outbox.pending_items}
        if unattempted_ids := pending_ids - self._unknown_outcome_ids:
            with suppress(StoreUnavailableError):
                await HandoverStore(store).write_unattempted_ids(lease, unattempted_ids)

    def get_next_due_time(self) -> float | None:
        return min(map(self._get_item_due_time, self._iterate_partition_heads()), default=None)

    def dispatch_due_items(self, leased_run: LeasedRun) -> None:
        """Call this only when every item in the outbox has been committed."""
        for item in self._iterate_partition_heads():
            if self._get_item_due_time(item) <= self._unit_of_work.now:
                task = asyncio.create_task(self._send_item(item, leased_run))
                task.add_done_callback(lambda _: self._on_done())
                self.in_flight[get_partition(item)] = item, task

    def collect_results(self) -> None:
        for partition, (item, task) in list(self.in_flight.items()):
            if task.done():
                del self.in_flight[partition]
                self._record_result(item, task.result())

    def cancel_tasks(self) -> None:
        for _, task in self.in_flight.values():
            task.cancel()

    async def _send_item(self, item: OutboxItem, leased_run: LeasedRun) -> DeliveryResult:
        was_outcome_unknown, is_unsent = item.id in self._unknown_outcome_ids, False
        self._unknown_outcome_ids.add(item.id)
        try:
            result = await self._transports[type(item)].send_item(item, leased_run, was_outcome_unknown)
            is_unsent = isinstance(result, RetryableFailure) and not result.is_outcome_unknown
            return result
        except CancelledBeforeSendError:
            is_unsent = True
            raise
        finally:
            if is_unsent and not was_outcome_unknown:
                self._unknown_outcome_ids.remove(item.id)

    def _iterate_partition_heads(self) -> Iterator[OutboxItem]:
        run, visited_partitions = self._unit_of_work.run, set(self.in_flight)
        for item in run.outbox.pending_items:
            if (partition := get_partition(item)) not in visited_partitions:
                visited_partitions.add(partition)
                if deliveries.is_item_ready(run, item):
                    yield item

    def _get_item_due_time(self, item: OutboxItem) -> float:
        retry_time = self._retry_times.get(get_partition(item), 0)
        return max(retry_time, item.delay_seconds and item.queued_at + item.delay_seconds)

    def _record_result(self, item: OutboxItem, result: DeliveryResult) -> None:
        unit_of_work = self._unit_of_work
        match result:
            case Delivered():
                deliveries.handle_item_sent(unit_of_work, item, result.ts, result.events)
                if result.duplicate_check:
                    unit_of_work.enqueue_outbox_item(result.duplicate_check)
            case PermanentFailure():
                log.warning("post_dropped", run=unit_of_work.run.id, post=item.kind, reason=result.reason)
                deliveries.handle_item_dropped(unit_of_work, item, result.reason)
            case ThreadDeleted():
                deliveries.handle_thread_deleted(unit_of_work, item, result.thread_ts)
            case RetryableFailure():
                log.warning("post_postponed", run=unit_of_work.run.id, post=item.kind, reason=result.reason)
                deliveries.handle_item_failed(unit_of_work, item, result.reason)
                backoff = min((unit_of_work.now - item.queued_at) / 4, MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
                self._retry_times[get_partition(item)] = unit_of_work.now + max(result.retry_after_seconds, backoff)
                if isinstance(item, Page) and result.reason != "ratelimited":  # A rate limit only delays the page.
                    is_overdue = unit_of_work.now - item.queued_at >= PAGE_DELIVERY_TIMEOUT_SECONDS
                    if is_overdue or not result.is_outcome_unknown:
                        deliveries.enqueue_nobody_reached_notice(unit_of_work)

"""Processes one run from lease to release. Only this task changes the run, so nothing needs a lock."""

import asyncio
import secrets
import time
from functools import partial

from bot.engine.dependencies import EngineDependencies
from bot.engine.dispatcher import OutboxDispatcher
from bot.engine.inbox_handler import handle_inbox_item, parse_inbox_items
from bot.engine.projections import (
    build_commit_writes,
    build_index_writes,
    build_run_erasure_writes,
    build_snapshot_write,
)
from bot.engine.reconciler import Reconciler
from bot.engine.repository import load_run
from bot.engine.speculation import Speculator
from bot.engine.turn_executor import TurnExecutor
from bot.logs import log
from bot.runs import recovery, timers, transitions
from bot.runs.events import OutboxItemQueued, OutboxItemSent
from bot.runs.handlers import turns
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from bot.store import Lease
from bot.telemetry import TurnTrace
from handoff.events import Delegated, ToolReturned, ToolStarted

MAX_LEASE_ATTEMPTS = 4  # After this many consecutive leases end in a crash, staff are paged.
PROGRESS_REACTION_DELAY_SECONDS = 3
IDLE_LEASE_SECONDS = 3  # A run that is due again within this time keeps its lease.
MAX_INBOX_CHECK_AGE_SECONDS = 0.05


class RunProcessor:
    def __init__(self, dependencies: EngineDependencies, lease: Lease) -> None:
        self.dependencies, self.lease, self._store = dependencies, lease, dependencies.store
        run = load_run(lease.run_id, lease.stored_run)
        self.unit_of_work = UnitOfWork(dependencies.desk, run, self._store.clock(), partial(secrets.token_hex, 8))
        self._wake_up = asyncio.Event()
        self._dispatcher = OutboxDispatcher(self.unit_of_work, dependencies.transports_by_item_type, self._wake_up.set)
        self._reconciler = Reconciler(self.unit_of_work, lease, self._store, dependencies.thread_reader)
        self._speculator = Speculator(self.unit_of_work, dependencies.speculation_policy)
        self._executor: TurnExecutor | None = None
        self._turn_trace = TurnTrace(dependencies.tracer)
        self._is_finished = False

        self._unread_items = lease.inbox_items
        self._read_item_count = 0  # Handled, but not yet removed from the inbox by a commit.
        self._may_have_new_items = False
        self._inbox_checked_at = 0.0
        self._confirmation_waiters: list[asyncio.Future[None]] = []

        self._admitted_message_count = -1  # The `message_count` for which the rate limiter last allowed a turn.
        self._throttled_until = 0.0
        self._progress_reaction_due_at: float | None = None

    @property
    def run(self) -> Run:
        return self.unit_of_work.run

    async def process_run(self) -> None:
        if self.lease.attempt_count > MAX_LEASE_ATTEMPTS:
            await self._process_inbox()  # The crashes may have preceded the run's first commit.
            if self.run.is_opened:
                reason = f"{self.lease.attempt_count - 1} workers in a row did not finish with it."
                transitions.escalate_failure(self.unit_of_work, reason)
        await self._dispatcher.take_over_items(self._store, self.lease)
        try:
            while not await self._run_iteration():
                pass
        except asyncio.CancelledError:
            await self._dispatcher.hand_over_items(self._store, self.lease)
            raise
        finally:
            self._is_finished = True
            self._turn_trace.end_turn()
            self._dispatcher.cancel_tasks()
            self._speculator.discard_calls()
            if self._executor:
                self._executor.task.cancel()

    def notify_inbox_changed(self) -> None:
        self._may_have_new_items = True
        self._wake_up.set()

    def has_read_inbox(self, inbox_length: int) -> bool:
        return inbox_length <= self._read_item_count

    def holds_lease(self) -> bool:
        """The second half of a lease is reserved for in-flight messages, which the next worker must be able to find."""
        return not self._is_finished and time.monotonic() - self.lease.confirmed_at < self._store.lease_seconds / 2

    async def confirm_lease(self) -> None:
        is_check_recent = time.monotonic() - self._inbox_checked_at <= MAX_INBOX_CHECK_AGE_SECONDS
        if self._may_have_new_items or self._unread_items or not (is_check_recent and self.holds_lease()):
            self._confirmation_waiters.append(waiter := asyncio.get_running_loop().create_future())
            self.notify_inbox_changed()
            await waiter

    async def _run_iteration(self) -> bool:
        """Record what has happened, commit it if necessary, and start what is next. Return True once released."""
        unit_of_work = self.unit_of_work
        self._wake_up.clear()
        unit_of_work.now = self._store.clock()
        await self._process_inbox()
        self._dispatcher.collect_results()
        timers.fire_due_timers(unit_of_work)
        await self._collect_finished_batch()
        if self._unread_items:
            return False
        should_start_turn = self._should_start_turn()
        self._speculator.record_discarded_steps(is_turn_active=should_start_turn or bool(self._executor))
        self._update_progress_reaction()

        if not self._executor and self._is_expired():
            return await self._erase_run()
        is_busy = should_start_turn or self._executor or self._dispatcher.in_flight
        due_at = unit_of_work.now if is_busy else self._get_next_due_time()
        is_idle = due_at > unit_of_work.now + IDLE_LEASE_SECONDS
        if is_idle or self._may_have_new_items or self._confirmation_waiters or self._has_outbox_changes():
            await self._commit_changes(release_until=due_at if is_idle else None)
            if is_idle or self._unread_items:
                return not self._unread_items

        if should_start_turn:
            self._turn_trace.start_turn(self.run.id, self.run.request.message_count, self.run.next_agent)
            self._executor = TurnExecutor(unit_of_work, self._speculator.team, self._wake_up.set)
        self._dispatcher.dispatch_due_items(self)
        await self._sleep_until_due()
        return False

    def _is_expired(self) -> bool:
        expires_at = timers.get_expiry_time(self.run, self.unit_of_work.desk)
        return expires_at is not None and expires_at <= self.unit_of_work.now

    async def _sleep_until_due(self) -> None:
        delay = min(self._get_next_due_time() - self.unit_of_work.now, IDLE_LEASE_SECONDS)
        timer = asyncio.get_running_loop().call_later(delay, self._wake_up.set)
        await self._wake_up.wait()
        timer.cancel()
        await self.dependencies.wake_up_pacer.wait_for_slot()

    def _get_next_due_time(self) -> float:
        run, desk = self.run, self.unit_of_work.desk
        turn_due_at = None if self._executor else timers.get_turn_due_time(run)
        due_times = [
            *(timer.due_at for timer in timers.derive_timers(run, desk)),
            None if turn_due_at is None else max(turn_due_at, self._throttled_until),
            self._dispatcher.get_next_due_time(),
            self._progress_reaction_due_at,
            timers.get_expiry_time(run, desk),
        ]
        default = self.unit_of_work.now + timers.SECONDS_PER_DAY
        return min((due_at for due_at in due_times if due_at is not None), default=default)

    async def _process_inbox(self) -> None:
        items = parse_inbox_items(self._unread_items)
        handle_item = partial(handle_inbox_item, self.unit_of_work, self.dependencies.enricher)
        if self._reconciler.is_due(items):
            await self._reconciler.reconcile_run(items, handle_item)
        else:
            for item in items:
                await handle_item(item)
        self._read_item_count, self._unread_items = self._read_item_count + len(items), []

    def _should_start_turn(self) -> bool:
        now, due_at = self.unit_of_work.now, timers.get_turn_due_time(self.run)
        if self._executor or due_at is None or max(due_at, self._throttled_until) > now:
            return False
        if self._admitted_message_count != self.run.request.message_count:
            if delay := self.dependencies.rate_limiter.reserve_turn(self.run, now):
                self._throttled_until = now + delay
                return False
            self._admitted_message_count = self.run.request.message_count
            self._progress_reaction_due_at = now + PROGRESS_REACTION_DELAY_SECONDS
        return turns.authorize_step_or_escalate(self.unit_of_work)

    async def _collect_finished_batch(self) -> None:
        executor = self._executor
        if executor and executor.should_cancel:
            executor.cancel_batch()
            self._executor = None
        elif executor and executor.task.done():
            await self._commit_batch(executor)

    async def _commit_batch(self, executor: TurnExecutor) -> None:
        unit_of_work, marks = self.unit_of_work, self.lease.marks
        change_count = len(unit_of_work.changes)
        last_event = executor.record_batch()
        side_effect = recovery.find_side_effect(unit_of_work.desk.team, self.run, last_event)
        if side_effect and marks.is_unverified:
            unit_of_work.roll_back_to(change_count)
            recovery.escalate_unverified_call(unit_of_work, side_effect)
            self._executor, marks.is_unverified = None, False
            return
        # A tool's result is stored whatever has happened meanwhile. Any other batch requires a fully read inbox.
        is_fenced = not isinstance(last_event, ToolReturned)
        if not (executor.is_batch_repeatable(last_event) or await self._commit_changes(is_fenced)):
            unit_of_work.roll_back_to(change_count)
        elif not isinstance(last_event, ToolStarted | Delegated):
            self._executor = None
        elif not side_effect or await self._wait_for_replica():
            executor.start_next_batch()
        else:
            self._executor = None
            transitions.escalate_failure(
                unit_of_work, f"{side_effect} was not run, because no Redis replica confirmed the call."
            )

    def _update_progress_reaction(self) -> None:
        due_at = self._progress_reaction_due_at
        if not turns.is_agent_working(self.run):
            self._progress_reaction_due_at = None
            turns.remove_progress_reaction(self.unit_of_work)
        elif due_at and due_at <= self.unit_of_work.now:
            self._progress_reaction_due_at = None
            turns.add_progress_reaction(self.unit_of_work)

    def _has_outbox_changes(self) -> bool:
        return any(
            isinstance(change.entry.event, OutboxItemQueued | OutboxItemSent) for change in self.unit_of_work.changes
        )

    async def _commit_changes(self, is_fenced: bool = False, release_until: float | None = None) -> bool:
        unit_of_work, self._may_have_new_items = self.unit_of_work, False
        writes = (
            build_commit_writes(unit_of_work.changes, self.dependencies.projections) + self._reconciler.build_writes()
        )
        if release_until:
            writes.append(build_snapshot_write(self.run))
            if self.lease.stored_run.log_tail and not self.lease.stored_run.snapshot:
                writes += build_index_writes(self.run)  # An earlier release may have kept fewer indexes.
        # The reply confirms the state at the time of the request, so it satisfies only the waiters that exist now.
        requested_at, waiter_count = time.monotonic(), len(self._confirmation_waiters)
        is_written, self._unread_items = await self._store.commit_writes(
            self.lease, writes, self._read_item_count, is_fenced, release_until
        )
        if is_written:
            if unit_of_work.changes:
                log.debug(
                    "committed", run=self.run.id, events=[change.entry.event.kind for change in unit_of_work.changes]
                )
            unit_of_work.changes, self._read_item_count = [], 0
            self._reconciler.confirm_writes()
        if not self._unread_items:
            self._inbox_checked_at = requested_at
            for _ in range(waiter_count):
                if not (waiter := self._confirmation_waiters.pop(0)).done():
                    waiter.set_result(None)
        return is_written

    async def _wait_for_replica(self) -> bool:
        return await self._store.recovery.wait_for_replica(self.lease.run_id, self.lease.token, self.lease.commit_count)

    async def _erase_run(self) -> bool:
        await self._commit_changes()
        writes = build_run_erasure_writes(self.run, self.dependencies.projections)
        if self._unread_items or not await self._store.erase_run(self.lease, writes):
            return False
        log.info("run_expired", run=self.run.id)
        return True

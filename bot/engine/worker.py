"""A worker leases due runs and processes them concurrently. All of its state can be rebuilt from Redis."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bot.engine.dependencies import EngineDependencies
from bot.engine.run_processor import MAX_LEASE_ATTEMPTS, RunProcessor
from bot.logs import describe_error, log
from bot.runs.inbox import InboxItem
from bot.store import InboxDestination, Lease, LeaseLostError, StoreUnavailableError
from bot.tasks import Job, cancel_tasks

MAX_CONCURRENT_RUNS = 2_000  # Further due runs wait in Redis.
LEASE_BATCH_SIZE = 100
QUARANTINE_SECONDS = 600
IN_FLIGHT_POST_GRACE_SECONDS = 2


class Worker:
    def __init__(self, dependencies: EngineDependencies, poll_interval_seconds: float = 1) -> None:
        self.dependencies, self._store = dependencies, dependencies.store
        self._interval_seconds = min(poll_interval_seconds, self._store.lease_seconds / 5)
        self.processors: dict[str, tuple[RunProcessor, asyncio.Task[None]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # A run that crashes the process fails every run in it. One final attempt at a time isolates the cause.
        self._final_attempt_tasks: set[asyncio.Task[None]] = set()
        self._is_draining = False
        self.store_error = ""  # Why Redis is not accepting writes. Empty while it is.

    async def enqueue_inbox_item(self, destination: InboxDestination, inbox_item: InboxItem) -> bool:
        """Store the item, and process its run at once if it is not leased. Return False if the item has no run."""
        status, run_id, lease = await self._store.enqueue_inbox_item(
            destination, inbox_item.model_dump_json().encode(), acquire_lease=self._get_free_capacity() > 0
        )
        if lease:
            self._start_processor(lease)
        elif status == "stored" and run_id in self.processors:
            self.processors[run_id][0].notify_inbox_changed()
        return status != "dropped"

    def create_jobs(self) -> list[Job]:
        return [self._run_periodically(self._renew_leases), self._run_periodically(self._lease_due_runs)]

    async def drain_runs(self, timeout_seconds: float) -> None:
        """Stop leasing runs, and wait for the leased ones. After `timeout_seconds`, release them to other workers."""
        self._is_draining = True
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)
        leases = [processor.lease for processor, _ in self.processors.values()]
        await cancel_tasks(*self._tasks)
        # The delay lets an in-flight post reach Slack before the next worker searches for it.
        await asyncio.gather(*(self._release_lease(lease, IN_FLIGHT_POST_GRACE_SECONDS) for lease in leases))

    def _get_free_capacity(self) -> int:
        return 0 if self._is_draining else MAX_CONCURRENT_RUNS - len(self._tasks)

    async def _run_periodically(self, job: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await job()
            except StoreUnavailableError as error:
                self.store_error = str(error)
                log.error("redis_failed", error=self.store_error)
            await asyncio.sleep(self._interval_seconds)

    async def _lease_due_runs(self) -> None:
        desk = self.dependencies.desk
        paused_before_poll = set(desk.paused_agents)
        shards, paused_agents = await self._store.poll_due_shards_and_pauses()
        if desk.paused_agents == paused_before_poll:  # Otherwise a command on this worker is newer than the reply.
            desk.paused_agents.intersection_update(paused_agents)
            desk.paused_agents.update(paused_agents)
        # A full or read-only Redis answers the poll, so availability depends on the heartbeat, which writes.
        if heartbeat_error := self._store.recovery.heartbeat_error:
            raise StoreUnavailableError(heartbeat_error)
        if self.store_error:
            await self._store.recovery.record_gap()  # Slack's events were refused while Redis was unavailable.
            self.store_error = ""
        while shards and self._get_free_capacity() > 0:
            keys = shards.pop(0)
            leases = await self._store.lease_due_runs(
                keys,
                min(LEASE_BATCH_SIZE, self._get_free_capacity()),
                MAX_LEASE_ATTEMPTS,
                int(not self._final_attempt_tasks),
            )
            for lease in leases:
                self._start_processor(lease)
            if len(leases) == LEASE_BATCH_SIZE:
                shards.append(keys)

    async def _renew_leases(self) -> None:
        """Extend the leases, and detect inbox items that other workers stored."""
        processors = [processor for processor, _ in self.processors.values()]
        inbox_lengths = await self._store.renew_leases([processor.lease for processor in processors])
        for processor in processors:
            length = inbox_lengths[processor.lease.run_id]
            if length < 0 or not processor.has_read_inbox(length):
                processor.notify_inbox_changed()  # Its next commit returns the items or raises LeaseLostError.

    def _start_processor(self, lease: Lease) -> None:
        task = asyncio.create_task(self._process_lease(lease))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if lease.attempt_count == MAX_LEASE_ATTEMPTS:
            self._final_attempt_tasks.add(task)
            task.add_done_callback(self._final_attempt_tasks.discard)

    async def _process_lease(self, lease: Lease) -> None:
        run_id, task = lease.run_id, asyncio.current_task()
        assert task
        if lease.previous_lease_expired and lease.attempt_count > MAX_LEASE_ATTEMPTS + 2:
            await self._quarantine_run(lease)  # Even the attempts to page staff crashed workers.
            return
        try:
            processor = RunProcessor(self.dependencies, lease)
            self.processors[run_id] = processor, task
            await processor.process_run()
        except LeaseLostError:
            log.warning("lease_lost", run=run_id)
        except StoreUnavailableError as error:
            log.error("redis_failed", run=run_id, error=str(error))  # The lease will expire.
        except Exception as error:
            log.error("run_failed", run=run_id, tries=lease.attempt_count, error=describe_error(error))
            if lease.attempt_count > MAX_LEASE_ATTEMPTS:
                await self._quarantine_run(lease)
            else:
                await self._release_lease(lease, lease.attempt_count - 1)
        finally:
            if run_id in self.processors and self.processors[run_id][1] is task:
                del self.processors[run_id]

    async def _quarantine_run(self, lease: Lease) -> None:
        await self.dependencies.send_alert(lease.run_id)
        await self._release_lease(lease, QUARANTINE_SECONDS)

    async def _release_lease(self, lease: Lease, delay_seconds: float) -> None:
        with suppress(StoreUnavailableError):
            await self._store.release_lease(lease, self._store.clock() + delay_seconds)

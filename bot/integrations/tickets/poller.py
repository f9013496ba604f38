"""Polls a tracker for changed tickets, and notifies their runs. Each run then reads its own ticket."""

from collections.abc import Awaitable, Callable

from bot.engine.periodic_jobs import PeriodicJob
from bot.integrations.tickets.connection import TrackerConnection
from bot.integrations.tickets.protocol import Changes, TrackerError
from bot.logs import describe_error, log
from bot.runs.inbox import InboxItem, TicketChange
from bot.runs.ticket_indexes import get_open_tickets_index, get_ticket_index
from bot.store import InboxDestination, Store

OUTAGE_FAILURE_COUNT = 3  # After this many failed polls in a row, the cards of open tickets show the error.


class TicketPoller:
    def __init__(
        self,
        connection: TrackerConnection,
        store: Store,
        enqueue_inbox_item: Callable[[InboxDestination, InboxItem], Awaitable[object]],
    ) -> None:
        self._connection, self._store, self._enqueue_inbox_item = connection, store, enqueue_inbox_item
        self._tracker_id = connection.config.tracker_id
        self._handled_versions: dict[str, str] = {}

    async def run_periodically(self) -> None:
        connection = self._connection
        scope, interval = f"{connection.queue_name}:{self._tracker_id}", connection.config.poll_interval
        job = PeriodicJob("tracker_poll", self._store, scope, interval.total_seconds())
        await job.run_periodically(self._poll_tracker)

    async def _poll_tracker(self, job: PeriodicJob) -> None:
        if float(job.state.get("paused_until", 0)) > self._store.clock():
            return
        result = await job.run_with_lease(self._list_changes(job.state.get("cursor", "")))
        if isinstance(result, Changes):
            await job.run_with_lease(self._notify_changed_runs(result))
            await job.save_state(cursor=result.cursor, failure_count=0)
        elif result.retry_after_seconds:  # A rate limit ends by itself, and more calls would prolong it.
            await job.save_state(paused_until=self._store.clock() + result.retry_after_seconds)
        else:
            failure_count = int(job.state.get("failure_count", 0)) + 1
            if failure_count == OUTAGE_FAILURE_COUNT:
                index_name = get_open_tickets_index(self._tracker_id)
                await job.run_with_lease(self._notify_runs(index_name, f"outage {self._store.clock()}"))
            await job.save_state(failure_count=failure_count)

    async def _list_changes(self, cursor: str) -> Changes | TrackerError:
        try:
            return await self._connection.tracker.list_changes(cursor)
        except TrackerError as error:
            log.warning("tracker_poll_failed", queue=self._connection.queue_name, error=str(error))
            return error
        except Exception as error:
            log.error("tracker_client_failed", queue=self._connection.queue_name, error=describe_error(error))
            return TrackerError(type(error).__name__)

    async def _notify_changed_runs(self, changes: Changes) -> None:
        for ticket_id, version in changes.versions_by_ticket_id.items():
            if self._handled_versions.get(ticket_id) != version:
                await self._notify_runs(get_ticket_index(self._tracker_id, ticket_id), f"{ticket_id} {version}")
        self._handled_versions = changes.versions_by_ticket_id

    async def _notify_runs(self, index_name: str, deduplication_key: str) -> None:
        for run_id in (await self._store.query_index(index_name))[0]:
            channel_id, _, thread_ts = run_id.partition(":")
            destination = InboxDestination(channel_id, thread_ts, f"ticket {self._tracker_id} {deduplication_key}")
            await self._enqueue_inbox_item(destination, TicketChange(tracker_id=self._tracker_id))

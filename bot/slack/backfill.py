"""Detects gaps in Slack's events and in Redis's writes, and requests a backfill. Slack retries for only six minutes."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from bot.engine.periodic_jobs import PeriodicJob
from bot.logs import log
from bot.slack.backfill_reader import BackfillReader
from bot.slack.client import SlackError
from bot.slack.listeners import SlackListeners
from bot.slack.thread_history import ThreadHistory
from bot.store import Store, StoreUnavailableError
from bot.store.backfill import BackfillStore
from bot.tasks import run_in_background

WATERMARK_INTERVAL_SECONDS = 3
MAX_WATERMARK_AGE_SECONDS = 3 * WATERMARK_INTERVAL_SECONDS
BACKFILL_OVERLAP_SECONDS = 20  # Exceeds the time needed to detect an unresponsive socket.
MAX_BACKFILL_SECONDS = 3 * 86400
HEARTBEAT_INTERVAL_SECONDS = 1
ACTIVITY_LOOKBACK_SECONDS = 7 * 86400  # Exceeds MAX_BACKFILL_SECONDS, to recognize a desk that was idle for a weekend.
MAX_FIRST_POST_DELAY_SECONDS = 120  # From a request to its card or its row in the dashboard channel.


async def detect_outage(store: Store, history: ThreadHistory) -> None:
    """Record any outage or data loss that preceded this worker's start. Call before it leases a run."""
    now, recovery = store.clock(), store.recovery
    heartbeat_at, watermark = await recovery.read_last_heartbeat(), await recovery.read_event_watermark()
    lost_since = None
    if heartbeat_at is None and watermark is None:
        lost_since = await _find_backfill_start(history, now)  # None on a first installation.
    elif heartbeat_at is not None:
        # No post follows the last heartbeat by more than a lease, unless later heartbeats were lost.
        silent_since = max(heartbeat_at + store.lease_seconds, now - MAX_BACKFILL_SECONDS)
        if await recovery.is_server_unverified() or (
            silent_since < now and await history.find_first_activity(silent_since)
        ):
            lost_since = heartbeat_at
    if lost_since is not None:
        log.warning("data_loss_suspected", since=lost_since)
    if lost_since is not None or now - (watermark or now) > MAX_WATERMARK_AGE_SECONDS:
        await recovery.record_gap(lost_since)
    await recovery.send_heartbeat()
    await recovery.record_server()


async def _find_backfill_start(history: ThreadHistory, now: float) -> float | None:
    """For an empty Redis: a time just before the desk's first activity, so that older messages are not answered."""
    first_activity = await history.find_first_activity(now - ACTIVITY_LOOKBACK_SECONDS)
    return first_activity and first_activity - MAX_FIRST_POST_DELAY_SECONDS


@asynccontextmanager
async def send_heartbeats(store: Store) -> AsyncIterator[None]:
    """Write to every shard each second while the block runs, so that a rollback of any shard is detected."""

    async def send_heartbeat(is_stopping: bool = False) -> None:
        with suppress(StoreUnavailableError):
            await store.recovery.send_heartbeat()
            await store.recovery.record_server(is_stopping)

    async def repeat_heartbeat() -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
            await send_heartbeat()

    try:
        async with run_in_background(repeat_heartbeat()):
            yield
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(send_heartbeat(is_stopping=True), HEARTBEAT_INTERVAL_SECONDS)


async def monitor_event_gaps(
    listeners: SlackListeners,
    history: ThreadHistory,
    is_listening: Callable[[], bool],
    get_reconnect_count: Callable[[], int] = lambda: 0,
) -> None:
    """Advance the shared event watermark while this worker listens, and backfill after a gap, loss or reconnect."""
    store = listeners.store
    started_at = listening_at = store.clock()
    reconnect_count = 0
    async with run_in_background(_run_pending_backfills(listeners)):
        while True:
            try:
                if is_listening():
                    now, latest_count = store.clock(), get_reconnect_count()
                    disconnected_at = listening_at if latest_count != reconnect_count else None
                    await _advance_watermark(listeners, history, started_at, disconnected_at)
                    listening_at, reconnect_count = now, latest_count
            except StoreUnavailableError:
                pass  # The worker logs it.
            except SlackError as error:
                log.warning("backfill_postponed", error=error.code)
            await asyncio.sleep(WATERMARK_INTERVAL_SECONDS)


async def _advance_watermark(
    listeners: SlackListeners, history: ThreadHistory, started_at: float, disconnected_at: float | None
) -> None:
    """Any gap is stored as a backfill request before the watermark moves past it."""
    store, workspace = listeners.store, listeners.workspace
    now, recovery = store.clock(), store.recovery
    watermark, loss = await recovery.read_event_watermark() or now, await recovery.send_heartbeat()
    if loss or disconnected_at or now - watermark > MAX_WATERMARK_AGE_SECONDS:
        since = min(watermark, loss.since if loss else now, disconnected_at or now)
        if not since:  # Redis was emptied while this worker ran.
            await store.check_and_upgrade_format()
            await store.bind_workspace(workspace.enterprise_id or workspace.team_id)
            since = min(started_at, await _find_backfill_start(history, now) or now)
        await recovery.record_gap()
        since = max(since - BACKFILL_OVERLAP_SECONDS, now - MAX_BACKFILL_SECONDS)
        await BackfillStore(store).add_request(secrets.token_hex(8), since)
        await recovery.send_heartbeat(backfilled=loss)
    await recovery.write_event_watermark(now)


async def _run_pending_backfills(listeners: SlackListeners) -> None:
    interval_seconds, reader = WATERMARK_INTERVAL_SECONDS / 6, BackfillReader(listeners)
    job = PeriodicJob("backfill", listeners.store, "slack", interval_seconds)
    while True:
        with suppress(StoreUnavailableError):
            if await BackfillStore(listeners.store).is_pending():
                await job.run_once(reader.read_pending_targets)
        await asyncio.sleep(interval_seconds)

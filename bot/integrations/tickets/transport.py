"""The ticket transport. A write whose outcome is unknown is searched for, and resent only after `resend_after`."""

import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import get_args

from bot.desk.desk import Desk
from bot.engine.transport import Delivered, DeliveryResult, LeasedRun, PermanentFailure, RetryableFailure
from bot.integrations.tickets.connection import TrackerBusyError, TrackerConnection
from bot.integrations.tickets.http import LeaseExpiredError, holds_lease
from bot.integrations.tickets.protocol import (
    Attachment,
    Comment,
    CommentDraft,
    RequestRejectedError,
    Ticket,
    TicketArchivedError,
    TicketDraft,
    Tracker,
    TrackerError,
)
from bot.logs import describe_error, log
from bot.runs.handlers.tickets import ARCHIVED_REASON, BUSY_REASON, DELETED_REASON, UNSUPPORTED_REASON
from bot.runs.outbox import OutboxItem, TicketComment, TicketCreation, TicketItem, TicketRead, TicketStatusUpdate
from bot.runs.state import Run
from bot.runs.ticket_events import TicketCommentReceived, TicketCreated, TicketEvent, TicketStatusChanged
from bot.runs.ticket_state import LinkedTicket
from bot.runs.timers import SECONDS_PER_DAY
from bot.store import Store, StoreUnavailableError
from bot.store.failures import record_attempt
from bot.store.tickets import TicketAttemptStore
from handoff import File

MAX_ITEM_AGE_SECONDS = 7 * SECONDS_PER_DAY  # A pending item postpones retention, so retries must end.
DEFAULT_RESEND_DELAY_SECONDS = 60  # Twice the request timeout.
GONE_STATUSES = (301, 404, 410)
REPLY_PREFIX_PATTERN = re.compile(r"\s*/reply\s+(?=\S)")


@dataclass
class TicketTransport:
    desk: Desk
    store: Store
    connections: Sequence[TrackerConnection]
    build_permalink: Callable[[str, str], str]
    download_file: Callable[[File], Awaitable[bytes | None]]  # None if the file is gone or too large.
    item_types = get_args(TicketItem)

    async def send_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        """`is_outcome_unknown` is unused: the stored attempts say whether, and when, a write may have been sent."""
        assert isinstance(item, TicketItem)
        if not (connection := self._find_connection(leased_run.run.ticketing.get_ticket(item.ticket_number))):
            return PermanentFailure("The ticket's tracker is no longer in desk.yml.")
        if isinstance(item, TicketComment) and item.is_internal and not connection.tracker.has_internal_comments:
            return PermanentFailure(UNSUPPORTED_REASON)
        if self.store.clock() - item.queued_at > MAX_ITEM_AGE_SECONDS:
            return PermanentFailure(f"The tracker failed for {MAX_ITEM_AGE_SECONDS // SECONDS_PER_DAY} days.")
        holds_lease.set(leased_run.holds_lease)
        try:
            async with connection.acquire_slot(is_write=not isinstance(item, TicketRead)):
                result = await self._call_tracker(connection, item, leased_run)
        except TrackerBusyError as error:
            return RetryableFailure(BUSY_REASON, error.retry_after_seconds)
        except (StoreUnavailableError, LeaseExpiredError):
            return RetryableFailure(BUSY_REASON)
        except TrackerError as error:
            result = RetryableFailure(str(error), max(error.retry_after_seconds, 1))
        except Exception as error:  # A faulty client, or an unexpected response, must not stop the run.
            log.error("tracker_client_failed", run=leased_run.run.id, error=describe_error(error))
            result = RetryableFailure(f"The tracker's client raised {type(error).__name__}. See the logs.")
        if isinstance(result, Delivered):
            await record_attempt(self.store, "ticket", connection.queue_name)
        elif isinstance(result, RetryableFailure) and result.reason != BUSY_REASON:
            await record_attempt(self.store, "ticket", connection.queue_name, result.reason)
        return result

    def _find_connection(self, ticket: LinkedTicket) -> TrackerConnection | None:
        """Queues that share a tracker may use different accounts, so the ticket's own queue is preferred."""
        matches = [connection for connection in self.connections if connection.config.tracker_id == ticket.tracker_id]
        return max(matches, key=lambda connection: connection.queue_name == ticket.queue_name, default=None)

    async def _call_tracker(
        self, connection: TrackerConnection, item: TicketItem, leased_run: LeasedRun
    ) -> DeliveryResult:
        tracker, ticket = connection.tracker, leased_run.run.ticketing.get_ticket(item.ticket_number)
        try:
            match item:
                case TicketRead():
                    return Delivered(events=await self._read_changes(tracker, ticket))
                case TicketStatusUpdate():
                    await leased_run.confirm_lease()
                    await tracker.set_closed(ticket.id, item.is_closed)
                    return Delivered()
                case _:
                    return await self._write_once(connection, item, leased_run)
        except RequestRejectedError as error:
            if isinstance(item, TicketCreation):
                raise  # The cause is in the configuration, so the ticket is created once that is corrected.
            if isinstance(error, TicketArchivedError):
                return PermanentFailure(ARCHIVED_REASON)
            if error.status not in GONE_STATUSES:
                return PermanentFailure(str(error))
            await tracker.check_access()  # An account that has lost access gets the same status.
            return PermanentFailure(DELETED_REASON)

    async def _write_once(
        self, connection: TrackerConnection, item: TicketCreation | TicketComment, leased_run: LeasedRun
    ) -> DeliveryResult:
        tracker, run, attempts = connection.tracker, leased_run.run, TicketAttemptStore(self.store)
        ticket_id = run.ticketing.get_ticket(item.ticket_number).id
        if (attempted_at := await attempts.get_last_attempt_time(run.id, item.id)) is not None:
            searched_at = self.store.clock()
            if result := await _find_write(tracker, item, ticket_id):
                return result
            if searched_at < attempted_at + _get_resend_delay(connection, item):
                return RetryableFailure(BUSY_REASON)
        draft = await self._build_draft(tracker, item, run)
        await leased_run.confirm_lease()
        attempt_id = await attempts.add_attempt(run.id, item.id)
        try:
            if isinstance(draft, TicketDraft):
                return _build_creation_result(item, await tracker.create_ticket(draft))
            return Delivered(await _add_comment(tracker, ticket_id, draft))
        except TrackerError as error:
            if not error.is_outcome_unknown:
                await attempts.delete_attempt(run.id, attempt_id)
            raise

    async def _build_draft(
        self, tracker: Tracker, item: TicketCreation | TicketComment, run: Run
    ) -> TicketDraft | CommentDraft:
        thread_url = self.build_permalink(run.channel_id, run.thread_ts)
        if isinstance(item, TicketCreation):
            name, email = run.requester.name, run.requester.email
            title = item.title.strip() or name
            return TicketDraft(
                item.id, title, item.text, thread_url, item.priority, name, email, item.previous_ticket_id
            )
        draft = CommentDraft(item.id, item.text, item.is_internal, item.is_from_requester)
        if not (file := item.file):
            return draft
        content = await self.download_file(file) if tracker.accepts_attachments else None
        return replace(
            draft,
            text=self.desk.format_phrase("ticket_file", name=file.name, url=thread_url),
            attachment=Attachment(file.name, file.media_type, content) if content else None,
        )

    async def _read_changes(self, tracker: Tracker, ticket: LinkedTicket) -> tuple[TicketEvent, ...]:
        snapshot, known_ids = await tracker.read_ticket(ticket.id), set(ticket.known_comment_ids)
        events: list[TicketEvent] = []
        for comment in snapshot.comments:
            if not comment.key and comment.id not in known_ids and comment.text.strip():
                known_ids.add(comment.id)
                reply_text = _get_reply_text(tracker, comment)
                event = TicketCommentReceived(
                    ticket_number=ticket.number,
                    comment_id=comment.id,
                    author_name=comment.author_name or self.desk.format_phrase("ticket_unknown_author"),
                    text=reply_text or comment.text,
                    is_reply=bool(reply_text),
                )
                events.append(event)
        if snapshot.is_closed != ticket.is_closed:
            events.append(TicketStatusChanged(ticket_number=ticket.number, is_closed=snapshot.is_closed))
        return tuple(events)


def _get_reply_text(tracker: Tracker, comment: Comment) -> str:
    """Return what the requester may read of `comment`."""
    if comment.is_internal or not comment.is_from_staff:
        return ""
    if prefix := REPLY_PREFIX_PATTERN.match(comment.text):
        return comment.text[prefix.end() :]
    return comment.text if tracker.has_internal_comments else ""


def _get_resend_delay(connection: TrackerConnection, item: TicketItem) -> float:
    if connection.config.resend_after:
        return connection.config.resend_after.total_seconds()
    search_lag_seconds = connection.tracker.search_lag_seconds if isinstance(item, TicketCreation) else 0
    return DEFAULT_RESEND_DELAY_SECONDS + search_lag_seconds


async def _find_write(tracker: Tracker, item: TicketCreation | TicketComment, ticket_id: str) -> Delivered | None:
    if isinstance(item, TicketCreation):
        ticket = await tracker.find_ticket(item.id, item.queued_at)
        return _build_creation_result(item, ticket) if ticket else None
    comments = (await tracker.read_ticket(ticket_id)).comments
    return next((Delivered(comment.id) for comment in comments if comment.key == item.id), None)


async def _add_comment(tracker: Tracker, ticket_id: str, draft: CommentDraft) -> str:
    if draft.attachment:
        with suppress(RequestRejectedError):  # If the file is refused, the comment still links to it in Slack.
            return await tracker.add_comment(ticket_id, draft)
    return await tracker.add_comment(ticket_id, replace(draft, attachment=None))


def _build_creation_result(item: TicketItem, ticket: Ticket) -> Delivered:
    event = TicketCreated(ticket_number=item.ticket_number, ticket_id=ticket.id, label=ticket.label, url=ticket.url)
    return Delivered(events=(event,))

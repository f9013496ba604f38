"""Applies a ticket's changes to its run: replies, notes, closure, and the results of calls to the tracker."""

from collections.abc import Iterable

from bot.desk.users import User
from bot.runs import escalations, ticket_sync, transitions
from bot.runs.events import Event, MessageReceived, OutboxItemDropped, PersonRequested
from bot.runs.handlers.card_controls import get_stale_control_error
from bot.runs.inbox import Interaction, StaffNote, TicketChange
from bot.runs.outbox import StaffReply, TicketComment, TicketCreation, TicketItem, TicketStatusUpdate
from bot.runs.ownership import Transition
from bot.runs.state import Run
from bot.runs.ticket_events import (
    TicketCommentReceived,
    TicketStatusChanged,
    TicketSyncFailed,
    TicketUnlinked,
    UnlinkReason,
)
from bot.runs.ticket_state import TRACKER_USER_ID
from bot.runs.unit_of_work import UnitOfWork
from bot.text.markdown import split_markdown

# Reasons that the ticket transport gives for a failure. Any other reason is a sentence for staff.
BUSY_REASON = "tracker_busy"
UNSUPPORTED_REASON = "ticket_item_unsupported"
ARCHIVED_REASON = "ticket_archived"
DELETED_REASON = "ticket_deleted"


def handle_create_ticket(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    run = unit_of_work.run
    if error := get_stale_control_error(run, interaction):
        return error
    if not ticket_sync.can_create_ticket(run, unit_of_work.desk):
        return "out_of_date"
    ticket_sync.create_ticket(unit_of_work)
    return None


def handle_ticket_change(unit_of_work: UnitOfWork, change: TicketChange) -> None:
    ticket = unit_of_work.run.ticketing.linked_ticket
    if ticket and ticket.tracker_id == change.tracker_id:
        ticket_sync.enqueue_read(unit_of_work)


def handle_staff_note(unit_of_work: UnitOfWork, note: StaffNote) -> None:
    run, desk = unit_of_work.run, unit_of_work.desk
    if run.ticketing.linked_ticket and note.queue_name == run.queue.name:
        text = desk.format_phrase("ticket_message", name=note.user.name, text=note.text)
        ticket_sync.enqueue_comment(unit_of_work, text, is_internal=True, author=note.user)


def handle_item_sent(unit_of_work: UnitOfWork, before: Run, item: TicketItem, events: Iterable[Event]) -> None:
    """Handle the result of a tracker call. `before` is the run before the call's events were recorded."""
    ticket = before.ticketing.get_ticket(item.ticket_number)
    if ticket.unlink_reason or not ticket_sync.is_in_current_tracker(before, unit_of_work.desk, ticket):
        return
    if ticket.error or isinstance(item, TicketCreation):
        escalations.update_card(unit_of_work)
    for event in events:
        match event:
            case TicketCommentReceived(is_reply=True):
                _relay_reply(unit_of_work, event)
            case TicketCommentReceived():
                escalations.add_card_note(unit_of_work, "note_ticket_comment", event.text, name=event.author_name)
            case TicketStatusChanged(is_closed=True):
                _handle_closure(unit_of_work)
            case TicketStatusChanged():
                escalations.add_card_note(unit_of_work, "note_ticket_reopened")


def handle_item_failed(unit_of_work: UnitOfWork, item: TicketItem, reason: str) -> None:
    if reason not in (BUSY_REASON, unit_of_work.run.ticketing.get_ticket(item.ticket_number).error):
        unit_of_work.record_event(TicketSyncFailed(ticket_number=item.ticket_number, error=reason))
        escalations.update_card(unit_of_work)


def handle_item_dropped(unit_of_work: UnitOfWork, item: TicketItem, reason: str) -> None:
    ticket = unit_of_work.run.ticketing.get_ticket(item.ticket_number)
    if reason == ARCHIVED_REASON:
        _unlink_ticket(unit_of_work, item.ticket_number, "archived")
    elif reason == DELETED_REASON:
        _unlink_ticket(unit_of_work, item.ticket_number, "deleted")
    elif isinstance(item, TicketCreation):
        _unlink_ticket(unit_of_work, item.ticket_number, "not_created")
    if ticket.unlink_reason or reason in (ARCHIVED_REASON, UNSUPPORTED_REASON):
        return
    if ticket.error and unit_of_work.run.ticketing.linked_ticket:
        handle_item_failed(unit_of_work, item, "")
    if reason == DELETED_REASON:
        escalations.add_card_note(unit_of_work, "note_ticket_deleted", ticket=ticket.label)
    elif isinstance(item, TicketStatusUpdate):
        escalations.add_card_note(unit_of_work, "note_ticket_status_unchanged", error=reason)
    else:
        text = item.text if isinstance(item, TicketComment) else ""
        escalations.add_card_note(unit_of_work, "note_ticket_unsynced", text, error=reason)


def _relay_reply(unit_of_work: UnitOfWork, comment: TicketCommentReceived) -> None:
    if transitions.can_transition(unit_of_work.run, Transition.CLAIM):
        transitions.claim_run(unit_of_work, TRACKER_USER_ID)
    author = User(id=TRACKER_USER_ID, name=comment.author_name)
    unit_of_work.record_event(MessageReceived(role="staff", author=author, text=comment.text))
    for part in split_markdown(comment.text):
        unit_of_work.enqueue_outbox_item(StaffReply(author_name=author.name, text=part, is_plain_text=True))
    escalations.add_card_note(unit_of_work, "note_ticket_reply", comment.text, name=author.name)
    if unit_of_work.run.is_with_staff and _has_unseen_request(unit_of_work.run):
        unit_of_work.record_event(PersonRequested())  # The reply cannot have answered it.


def _handle_closure(unit_of_work: UnitOfWork) -> None:
    """If the ticket lacks the requester's latest message, the run stays open, and so the ticket is reopened."""
    before = unit_of_work.run
    if transitions.can_transition(before, Transition.RESOLVE) and not _has_unseen_request(before):
        transitions.resolve_run(unit_of_work)
        transitions.notify_requester_of_resolution(unit_of_work, before)
        escalations.add_card_note(unit_of_work, "note_ticket_closed")


def _has_unseen_request(run: Run) -> bool:
    items = run.list_ticket_items(len(run.ticketing.tickets))
    is_queued = any(isinstance(item, TicketComment) and item.is_from_requester for item in items)
    return is_queued or any(entry.kind == "request" for entry in run.ticketing.unsent_entries)


def _unlink_ticket(unit_of_work: UnitOfWork, ticket_number: int, reason: UnlinkReason) -> None:
    for item in unit_of_work.run.list_ticket_items(ticket_number):
        unit_of_work.record_event(OutboxItemDropped(item_id=item.id, reason=f"ticket_{reason}"))
    if not unit_of_work.run.ticketing.get_ticket(ticket_number).unlink_reason:
        unit_of_work.record_event(TicketUnlinked(ticket_number=ticket_number, reason=reason))
        escalations.update_card(unit_of_work)

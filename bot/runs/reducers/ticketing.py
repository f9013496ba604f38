from dataclasses import replace

from bot.runs.events import Event, MessageReceived, OutboxItemQueued, OutboxItemSent, OwnerChanged, QueueChanged
from bot.runs.outbox import Answer, StaffFile, TicketComment, TicketCreation, TicketItem, TicketStatusUpdate
from bot.runs.ownership import Transition
from bot.runs.state import Run
from bot.runs.ticket_events import (
    TicketCommentReceived,
    TicketCreated,
    TicketEntriesQueued,
    TicketStatusChanged,
    TicketSyncFailed,
    TicketUnlinked,
)
from bot.runs.ticket_state import TRACKER_USER_ID, LinkedTicket, TicketEntry, TicketingState
from handoff.events import Edited


def reduce_ticketing(run: Run, event: Event) -> TicketingState:
    ticketing = run.ticketing
    if isinstance(event, OutboxItemQueued) and isinstance(item := event.item, TicketCreation):
        card_number, message_count = run.escalation.cards[-1].number, run.request.message_count
        new_ticket = LinkedTicket(item.ticket_number, item.tracker_id, item.queue_name, card_number, message_count)
        return TicketingState((*ticketing.tickets, new_ticket))
    if not ticketing.tickets:
        return ticketing
    if ticket := _update_ticket(run, event):
        tickets = tuple(ticket if other.number == ticket.number else other for other in ticketing.tickets)
        ticketing = replace(ticketing, tickets=tickets)
    entries = _update_entries(run, event) if ticketing.linked_ticket else ()
    return ticketing if entries == ticketing.unsent_entries else replace(ticketing, unsent_entries=entries)


def _update_ticket(run: Run, event: Event) -> LinkedTicket | None:
    get_ticket = run.ticketing.get_ticket
    match event:
        case TicketCreated():
            return replace(get_ticket(event.ticket_number), id=event.ticket_id, label=event.label, url=event.url)
        case TicketCommentReceived():
            return _add_comment_id(get_ticket(event.ticket_number), event.comment_id)
        case TicketStatusChanged():
            ticket = get_ticket(event.ticket_number)
            is_synced = ticket.is_resolution_synced or event.is_closed
            return replace(ticket, is_closed=event.is_closed, is_resolution_synced=is_synced)
        case TicketSyncFailed():
            return replace(get_ticket(event.ticket_number), error=event.error)
        case TicketUnlinked():
            return replace(get_ticket(event.ticket_number), unlink_reason=event.reason, error="")
        case QueueChanged() if event.queue_name != run.queue.name and (event.is_private or run.queue.is_private):
            return replace(run.ticketing.tickets[-1], unlink_reason="moved", error="")
        case OwnerChanged(transition=Transition.RESOLVE, actor_id=""):
            # No user resolved the run: a timer fired, or the thread was deleted. The ticket stays open.
            return replace(run.ticketing.tickets[-1], is_resolution_synced=True)
        case OutboxItemQueued(item=TicketStatusUpdate() as update):
            return replace(get_ticket(update.ticket_number), is_resolution_synced=update.is_closed)
        case OutboxItemSent() if isinstance(item := run.find_outbox_item(event.item_id), TicketItem):
            ticket = replace(get_ticket(item.ticket_number), error="")
            if isinstance(item, TicketStatusUpdate):
                return replace(ticket, is_closed=item.is_closed)
            return _add_comment_id(ticket, event.ts) if isinstance(item, TicketComment) else ticket
    return None


def _add_comment_id(ticket: LinkedTicket, comment_id: str) -> LinkedTicket:
    return replace(ticket, known_comment_ids=(*ticket.known_comment_ids, comment_id))


def _update_entries(run: Run, event: Event) -> tuple[TicketEntry, ...]:
    entries = run.ticketing.unsent_entries
    match event:
        case TicketEntriesQueued():
            return ()
        case MessageReceived() if event.author.id != TRACKER_USER_ID:
            entry = TicketEntry("message", event.author.name, event.text, event.files, event.ts)
            return (*entries, replace(entry, kind="request") if event.role == "asker" else entry)
        case OutboxItemSent() if isinstance(item := run.find_outbox_item(event.item_id), Answer):
            return (*entries, TicketEntry("answer", item.agent, item.text))
        case OutboxItemQueued(item=StaffFile(file=file)):
            return (*entries, TicketEntry("file", files=(file,)))
        case Edited(id=ts, text=None) if any(entry.ts == ts for entry in entries):
            return tuple(entry for entry in entries if entry.ts != ts)
        case Edited() if any(message.id == event.id for message in run.conversation.history):
            return (*entries, TicketEntry("edit", text=event.text) if event.text else TicketEntry("deletion"))
    return entries

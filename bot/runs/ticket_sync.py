"""Syncs a run to its ticket. The next step is derived from the run's state, so no handler has to request it."""

from collections.abc import Callable

from bot.desk.config.tracker import TrackerConfig
from bot.desk.desk import Desk
from bot.desk.users import User
from bot.runs import escalations
from bot.runs.events import EscalationCause
from bot.runs.outbox import Answer, TicketComment, TicketCreation, TicketRead, TicketStatusUpdate
from bot.runs.ownership import Owner
from bot.runs.state import Run
from bot.runs.ticket_events import TicketEntriesQueued, TicketUnlinked
from bot.runs.ticket_state import LinkedTicket, TicketEntry
from bot.runs.transcript import format_conversation, list_posted_messages
from bot.runs.unit_of_work import UnitOfWork
from bot.runs.visibility import is_unrouted_dm
from handoff import File

MAX_TEXT_LENGTH = 8_000  # After escaping, this still fits Jira's 32,767 characters and Zendesk's 64 kB.
MAX_INITIAL_FILE_COUNT = 10
# These cards need one decision or end by themselves, so `create: on_escalation` skips them.
CAUSES_WITHOUT_TICKET: frozenset[EscalationCause] = frozenset({"approval", "suggestion", "outage", "claimed"})
PHRASE_KEYS_BY_ENTRY_KIND = {
    "request": "ticket_message",
    "message": "ticket_message",
    "answer": "ticket_answer",
    "edit": "ticket_edit",
    "deletion": "ticket_deletion",
}


def get_tracker_config(run: Run, desk: Desk) -> TrackerConfig | None:
    return desk.get_queue(run.queue.name).config.tracker


def is_in_current_tracker(run: Run, desk: Desk, ticket: LinkedTicket) -> bool:
    config = get_tracker_config(run, desk)
    return config is not None and config.tracker_id == ticket.tracker_id


def can_create_ticket(run: Run, desk: Desk) -> bool:
    has_tracker = get_tracker_config(run, desk) is not None
    return has_tracker and not (run.ticketing.linked_ticket or _may_become_private(run, desk))


def derive_ticket_step(run: Run, desk: Desk) -> Callable[[UnitOfWork], None] | None:
    if not run.escalation.cards or _may_become_private(run, desk):
        return None
    if run.ownership.owner is Owner.BOT and run.conversation.turn.is_open:
        return None  # The turn may move the run to a private queue, or find that a reopened run needs no reply.
    if not (ticket := run.ticketing.linked_ticket):
        return create_ticket if _needs_ticket(run, desk) else None
    if not is_in_current_tracker(run, desk, ticket):
        return _unlink_moved_ticket
    is_status_outdated = ticket.is_resolution_synced != (run.ownership.owner is Owner.RESOLVED)
    return _update_ticket if run.ticketing.unsent_entries or is_status_outdated else None


def create_ticket(unit_of_work: UnitOfWork) -> None:
    run, desk = unit_of_work.run, unit_of_work.desk
    config, previous_ticket = get_tracker_config(run, desk), _find_archived_ticket(run, desk)
    assert config
    # An answer that is still in the outbox becomes a comment once it is sent.
    unsent_answers = [item.text for item in run.outbox.pending_items if isinstance(item, Answer)]
    messages = [
        message
        for message in list_posted_messages(run)
        if message.role != "assistant" or not any(text in message.text for text in unsent_answers)
    ]
    priority, summary = run.queue.priority, run.routing.brief_summary
    lines = [
        desk.format_phrase("ticket_requester", name=run.requester.name),
        desk.format_phrase("ticket_priority", priority=priority),
        *([desk.format_phrase("card_summary", text=summary)] if summary else []),
        *([desk.format_phrase("ticket_follow_up", ticket=previous_ticket.label)] if previous_ticket else []),
    ]
    description, *overflow = _split_text("\n".join([*lines, "", format_conversation(run, desk, messages)]))
    creation = TicketCreation(
        ticket_number=len(run.ticketing.tickets) + 1,
        tracker_id=config.tracker_id,
        queue_name=run.queue.name,
        title=run.request.latest_excerpt if previous_ticket else run.request.first_excerpt,
        text=description,
        priority=priority,
        previous_ticket_id=previous_ticket.id if previous_ticket else "",
    )
    unit_of_work.enqueue_outbox_item(creation)
    files = tuple(file for message in messages for file in message.files)[-MAX_INITIAL_FILE_COUNT:]
    enqueue_comment(unit_of_work, "".join(overflow), files)
    if run.open_card and run.open_card.reason:
        enqueue_comment(unit_of_work, desk.format_phrase("card_why", text=run.open_card.reason), is_internal=True)
    # The poller ignores a ticket until its id is stored, and people may have changed it by then.
    enqueue_read(unit_of_work)
    escalations.update_card(unit_of_work)


def enqueue_comment(
    unit_of_work: UnitOfWork,
    text: str,
    files: tuple[File, ...] = (),
    is_internal: bool = False,
    is_from_requester: bool = False,
    author: User | None = None,
) -> None:
    comment = TicketComment(
        ticket_number=len(unit_of_work.run.ticketing.tickets),
        is_internal=is_internal,
        is_from_requester=is_from_requester,
        author=author,
    )
    for part in _split_text(text):
        unit_of_work.enqueue_outbox_item(comment.but(text=part))
    for file in files:
        unit_of_work.enqueue_outbox_item(comment.but(file=file))


def enqueue_read(unit_of_work: UnitOfWork) -> None:
    """Reads share a partition with writes, so a read never returns a status that a sent update has replaced."""
    ticket_number = len(unit_of_work.run.ticketing.tickets)
    match unit_of_work.run.list_ticket_items(ticket_number):
        case [_, *_, TicketRead()]:  # The first item may be in flight. A later read will see this change.
            pass
        case _:
            unit_of_work.enqueue_outbox_item(TicketRead(ticket_number=ticket_number))


def _may_become_private(run: Run, desk: Desk) -> bool:
    return run.queue.is_text_withheld or is_unrouted_dm(run, desk)


def _needs_ticket(run: Run, desk: Desk) -> bool:
    if run.ownership.owner is Owner.RESOLVED or not (config := get_tracker_config(run, desk)):
        return False
    if archived_ticket := _find_archived_ticket(run, desk):
        return run.request.message_count > archived_ticket.message_count
    card = run.open_card
    if config.create != "on_escalation" or not card or not run.is_with_staff or card.cause in CAUSES_WITHOUT_TICKET:
        return False
    # A ticket that staff deleted is not created again for the same card.
    return not any(t.card_number == card.number and t.unlink_reason != "moved" for t in run.ticketing.tickets[-1:])


def _find_archived_ticket(run: Run, desk: Desk) -> LinkedTicket | None:
    tickets = run.ticketing.tickets[-1:]
    return next((t for t in tickets if t.unlink_reason == "archived" and is_in_current_tracker(run, desk, t)), None)


def _update_ticket(unit_of_work: UnitOfWork) -> None:
    run, desk = unit_of_work.run, unit_of_work.desk
    ticket, entries = run.ticketing.tickets[-1], run.ticketing.unsent_entries
    is_resolved = run.ownership.owner is Owner.RESOLVED
    if any(entry.kind == "request" for entry in entries):
        enqueue_read(unit_of_work)  # Whatever this read finds was done by someone who had not seen the request.
    if ticket.is_resolution_synced and not is_resolved:
        unit_of_work.enqueue_outbox_item(TicketStatusUpdate(ticket_number=ticket.number, is_closed=False))
    for entry in entries:
        is_request = entry.kind == "request" and not is_resolved  # Otherwise "thanks" could reopen a Zendesk ticket.
        enqueue_comment(unit_of_work, _format_entry(entry, desk), entry.files, is_from_requester=is_request)
    if entries:
        unit_of_work.record_event(TicketEntriesQueued())
    if is_resolved and not ticket.is_resolution_synced:
        unit_of_work.enqueue_outbox_item(TicketStatusUpdate(ticket_number=ticket.number, is_closed=True))


def _unlink_moved_ticket(unit_of_work: UnitOfWork) -> None:
    enqueue_comment(unit_of_work, unit_of_work.desk.format_phrase("ticket_moved"))
    unit_of_work.record_event(TicketUnlinked(ticket_number=len(unit_of_work.run.ticketing.tickets), reason="moved"))
    escalations.update_card(unit_of_work)


def _format_entry(entry: TicketEntry, desk: Desk) -> str:
    if entry.kind == "file":
        return ""
    name = desk.get_display_name(entry.author) if entry.kind == "answer" else entry.author
    return desk.format_phrase(PHRASE_KEYS_BY_ENTRY_KIND[entry.kind], name=name, text=entry.text)


def _split_text(text: str) -> list[str]:
    parts = (text[offset : offset + MAX_TEXT_LENGTH] for offset in range(0, len(text), MAX_TEXT_LENGTH))
    return [part for part in parts if part.strip()]

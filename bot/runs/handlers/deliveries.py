"""Records the result of sending an outbox item, and what follows from it."""

from collections.abc import Sequence

from bot.runs import approvers, escalations, transitions
from bot.runs.events import REPLY_UNSENT_NOTE, CardDeleted, Event, OutboxItemDropped, OutboxItemSent
from bot.runs.handlers import tickets
from bot.runs.handlers.messages import handle_message_change
from bot.runs.inbox import MessageChange
from bot.runs.outbox import (
    Answer,
    ApprovalRequest,
    ApproverLookup,
    CardFile,
    CardNote,
    CardUpdate,
    MemberSelection,
    Notice,
    OutboxItem,
    Page,
    RunFork,
    StaffFile,
    StaffReply,
    TicketItem,
)
from bot.runs.ownership import Owner
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork

SUPERSEDED_REASON = "silenced"  # The item's `ownership_epoch` is older than the run's.


def is_item_ready(run: Run, item: OutboxItem) -> bool:
    """An update, note or file waits until its card is posted."""
    card = run.find_card(item.card_number) if isinstance(item, CardUpdate | CardNote | CardFile) else None
    if card is None or card.ts:
        return True
    return not any(isinstance(page, Page) and page.card_number == card.number for page in run.outbox.pending_items)


def handle_item_sent(unit_of_work: UnitOfWork, item: OutboxItem, ts: str, events: Sequence[Event] = ()) -> None:
    before = unit_of_work.run
    unit_of_work.record_event(OutboxItemSent(item_id=item.id, ts=ts))
    for event in events:
        unit_of_work.record_event(event)
    run = unit_of_work.run
    match item:
        case Answer() if item.ownership_epoch != run.ownership.ownership_epoch:
            if run.ownership.is_handed_back and not run.is_reply_owed:
                # The answer was delivered despite the claim, so the hand-back has nothing left to answer.
                transitions.stop_turn(unit_of_work, "HANDED_BACK")
        case Page(expected_owner=Owner.WAITING) if is_notice_due(run):
            unit_of_work.enqueue_outbox_item(_build_page_notice(run))
        case MemberSelection() if run.open_card and run.open_card.ts:
            escalations.update_card(unit_of_work)
        case _ if isinstance(item, TicketItem):
            tickets.handle_item_sent(unit_of_work, before, item, events)
        case ApproverLookup():
            approvers.ask_approvers(unit_of_work, item.call_id)
        case ApprovalRequest():
            approvers.confirm_request_delivered(unit_of_work, item.call_id)
        case RunFork(root_ts=""):
            if run.ownership.owner is Owner.BOT and not run.is_reply_owed:
                transitions.resolve_run(unit_of_work)
            unit_of_work.enqueue_outbox_item(Notice(phrase_key="continued_in_dm"))


def handle_item_dropped(unit_of_work: UnitOfWork, item: OutboxItem, reason: str) -> None:
    unit_of_work.record_event(OutboxItemDropped(item_id=item.id, reason=reason))
    run = unit_of_work.run
    match item:
        case Answer() if reason == SUPERSEDED_REASON:
            if run.open_card:
                unit_of_work.record_event(REPLY_UNSENT_NOTE)
                escalations.add_card_note(unit_of_work, "note_draft", item.text)
        case Answer():
            if run.ownership.owner is Owner.BOT:
                transitions.stop_turn(unit_of_work, "UNDELIVERABLE")
            transitions.escalate_to_staff(unit_of_work, "undeliverable", reason, draft=item.text)
        case StaffReply():
            escalations.add_card_note(unit_of_work, "note_unsent", item.text, error=reason)
        case ApproverLookup() | ApprovalRequest():
            approvers.escalate_if_unreachable(unit_of_work, item.call_id)
        case _ if isinstance(item, TicketItem):
            tickets.handle_item_dropped(unit_of_work, item, reason)
        case RunFork():
            transitions.escalate_to_staff(unit_of_work, "undeliverable", reason)
        case CardFile() | StaffFile():
            escalations.add_card_note(unit_of_work, "note_file", item.file.name, error=reason)
        case CardUpdate() if reason in ("message_not_found", "channel_not_found"):
            if run.open_card and run.open_card.number == item.card_number:
                unit_of_work.record_event(CardDeleted())
                escalations.send_page(unit_of_work, (), "paged_again")


def handle_item_failed(unit_of_work: UnitOfWork, item: OutboxItem, reason: str) -> None:
    """The item stays in the outbox, and will be retried."""
    if isinstance(item, TicketItem):
        tickets.handle_item_failed(unit_of_work, item, reason)


def handle_thread_deleted(unit_of_work: UnitOfWork, item: OutboxItem, thread_ts: str) -> None:
    """The root message `thread_ts` no longer exists. The item is retried under the run's next root, if it has one."""
    handle_message_change(unit_of_work, MessageChange(ts=thread_ts, text=None))
    if not unit_of_work.run.thread.root_timestamps:
        unit_of_work.record_event(OutboxItemDropped(item_id=item.id, reason="thread_deleted"))


def is_notice_due(run: Run) -> bool:
    """Whether the requester has yet to be told about the current page."""
    if run.ownership.owner is not Owner.WAITING or run.is_waiting_for("lapsed", "holder_left"):
        return False
    if run.is_waiting_for("suggestion") and not run.queue.is_text_withheld:
        return False
    return run.escalation.last_notice in ("", "nobody_reached")


def enqueue_nobody_reached_notice(unit_of_work: UnitOfWork) -> None:
    if is_notice_due(unit_of_work.run) and not unit_of_work.run.escalation.last_notice:
        unit_of_work.enqueue_outbox_item(Notice(phrase_key="nobody_reached"))


def _build_page_notice(run: Run) -> Notice:
    if run.queue.is_text_withheld:
        return Notice(phrase_key="choose_queue")
    if run.is_waiting_for("approval"):
        return Notice(phrase_key="approval_requested")
    return Notice(phrase_key="person_called_outage" if run.is_waiting_for("outage") else "person_called")

from dataclasses import replace

from bot.runs.events import (
    CardDeleted,
    CardRaised,
    Event,
    MessageReceived,
    ModelRetried,
    OutboxItemQueued,
    OutboxItemSent,
    OwnerChanged,
    QueueChanged,
    ReminderSent,
    RunIdled,
    Snoozed,
    SnoozeEnded,
)
from bot.runs.outbox import Notice, Page
from bot.runs.ownership import Transition
from bot.runs.state import Card, EscalationState, Run
from handoff.events import Edited

MAX_CARD_COUNT = 6


def reduce_escalation(run: Run, event: Event, timestamp: float) -> EscalationState:
    escalation, card = run.escalation, run.open_card
    match event:
        case OutboxItemQueued(item=Notice() as notice):
            return replace(escalation, last_notice=notice.phrase_key)
        case OutboxItemSent() if isinstance(item := run.find_outbox_item(event.item_id), Page):
            posted_card = run.find_card(item.card_number)
            return (
                _put_card(escalation, replace(posted_card, ts=posted_card.ts or event.ts))
                if posted_card
                else escalation
            )
        case MessageReceived(role="staff"):
            return replace(escalation, reminder_count=0, is_overdue=False)
        case Snoozed() | SnoozeEnded():
            return replace(escalation, reminder_count=0, is_overdue=False, last_reminder_at=timestamp)
        case QueueChanged() if card and card.queue_name != event.queue_name:
            if run.thread.channel_kind == "dm" and not run.queue.is_text_withheld:
                escalation = replace(escalation, last_notice="")  # It named the previous queue, so another is due.
            return _put_card(escalation, replace(card, is_open=False))
        case OwnerChanged():
            return _change_owner(run, event, timestamp)
        case CardRaised():
            return _put_card(escalation, _raise_card(run, event))
        case CardDeleted() if card:
            return _put_card(escalation, replace(card, ts=""))
        case RunIdled() if card:
            return _put_card(escalation, replace(card, is_open=False))
        case Edited(text=None) if card and any(message.id == event.id for message in run.conversation.history):
            return _put_card(escalation, replace(card, reason=""))  # It may quote the deleted text.
        case ReminderSent():
            return replace(
                escalation,
                reminder_count=escalation.reminder_count + 1,
                last_reminder_at=timestamp,
                is_overdue=event.is_overdue,
            )
        case ModelRetried():
            return replace(
                escalation, model_retry_count=escalation.model_retry_count + 1, last_model_retry_at=timestamp
            )
    return escalation


def _put_card(escalation: EscalationState, card: Card) -> EscalationState:
    """Replace the card that has the same number, or append a new one."""
    cards_by_number = {other.number: other for other in escalation.cards} | {card.number: card}
    return replace(escalation, cards=tuple(cards_by_number.values())[-MAX_CARD_COUNT:])


def _raise_card(run: Run, event: CardRaised) -> Card:
    cards = run.escalation.cards
    card = run.open_card or Card(
        number=cards[-1].number + 1 if cards else 1, cause=event.cause, queue_name=run.queue.name
    )
    return replace(
        card,
        revision=card.revision + 1,
        cause=event.cause,
        reason=event.reason,
        draft=event.draft,
        covered_message_count=run.request.message_count,
        message_revision=run.request.message_revision,
        copied_ts=run.thread.last_message_ts,
    )


def _change_owner(run: Run, event: OwnerChanged, timestamp: float) -> EscalationState:
    is_overdue = run.escalation.is_overdue and event.transition in (Transition.EXPIRE_CLAIM, Transition.MOVE)
    escalation = replace(run.escalation, reminder_count=0, last_reminder_at=timestamp, is_overdue=is_overdue)
    if event.transition is Transition.PAGE:
        page_count = escalation.page_count + 1
        return replace(
            escalation, page_count=page_count, last_notice="", model_retry_count=0, last_model_retry_at=timestamp
        )
    if card := run.open_card:
        # While staff have the run, each message is copied under the card as it arrives.
        copied_ts = run.thread.last_message_ts if run.is_with_staff else card.copied_ts
        return _put_card(
            escalation, replace(card, copied_ts=copied_ts, is_open=event.transition is not Transition.RESOLVE)
        )
    return escalation

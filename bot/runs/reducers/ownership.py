from dataclasses import replace

from bot.runs.events import (
    Event,
    MemberSelected,
    MessageReceived,
    OutboxItemQueued,
    OwnerChanged,
    ReminderSent,
    RunOpened,
    Snoozed,
    SnoozeEnded,
)
from bot.runs.outbox import Notice
from bot.runs.ownership import OWNERSHIP_TRANSITIONS, Owner, Transition
from bot.runs.state import OwnershipState, Run, Snooze
from handoff.events import Answered, Resumed


def reduce_ownership(run: Run, event: Event, timestamp: float) -> OwnershipState:
    ownership = run.ownership
    match event:
        case RunOpened():
            return OwnershipState(owner_changed_at=timestamp)
        case OwnerChanged():
            return _change_owner(run, event, timestamp)
        case MessageReceived(role="asker"):
            return replace(ownership, is_handed_back=False, snooze=None, nudged_at=None)
        case MessageReceived():
            return replace(ownership, nudged_at=None)
        case OutboxItemQueued(item=Notice(phrase_key="nudge")):
            return replace(ownership, nudged_at=timestamp)
        case Snoozed():
            return replace(ownership, snooze=Snooze(timestamp, event.until), nudged_at=None)
        case SnoozeEnded():
            return replace(ownership, snooze=None)
        case MemberSelected() if ownership.owner is Owner.WAITING:
            return replace(ownership, selected_member_id=event.user_id)
        case ReminderSent():  # The selected member has not claimed the run, so the selection is cleared.
            return replace(ownership, selected_member_id="")
        case Resumed():
            return replace(ownership, is_handed_back=True)
        case Answered() if ownership.is_reopened:
            return replace(ownership, is_reopened=False)
    return ownership


def _change_owner(run: Run, event: OwnerChanged, timestamp: float) -> OwnershipState:
    ownership = run.ownership
    owner = OWNERSHIP_TRANSITIONS[ownership.owner][event.transition]
    if event.transition in (Transition.EXPIRE_CLAIM, Transition.MOVE):  # The run keeps its age in the queue.
        timestamp = run.request.unanswered_since if run.is_reply_owed else ownership.owner_changed_at
    return OwnershipState(
        owner=owner,
        assignee_id=event.assignee_id,
        owner_changed_at=timestamp,
        ownership_epoch=ownership.ownership_epoch + (owner in (Owner.HUMAN, Owner.RESOLVED)),
        is_reopened=event.transition is Transition.REOPEN,
        is_handed_back=ownership.is_handed_back,
    )

from dataclasses import replace

from bot.runs.events import (
    AnswerRecovered,
    CardRaised,
    Event,
    MessageReceived,
    OwnerChanged,
    PersonRequested,
    RunIdled,
    RunOpened,
    Snoozed,
    SnoozeEnded,
)
from bot.runs.ownership import Transition
from bot.runs.reducers.conversation import build_note
from bot.runs.state import Run, ThreadState
from handoff.events import Edited

MAX_ROOT_COUNT = 10


def reduce_thread(run: Run, event: Event, timestamp: float) -> ThreadState:
    thread = run.thread
    match event:
        case RunOpened():
            return ThreadState(event.channel_kind, event.is_private, first_message_ts=event.ts, opened_at=timestamp)
        case MessageReceived():
            thread = replace(thread, last_activity_at=timestamp, last_message_ts=max(thread.last_message_ts, event.ts))
            return _add_message(thread, event)
        case OwnerChanged(transition=Transition.RESOLVE, actor_id=""):
            return replace(thread, is_idle=False)  # Closing an expired run must not extend its retention.
        case OwnerChanged() | CardRaised():
            return replace(thread, last_activity_at=timestamp, is_idle=False)
        case PersonRequested() | AnswerRecovered() | Snoozed() | SnoozeEnded():
            return replace(thread, last_activity_at=timestamp)
        case RunIdled():
            return replace(thread, is_idle=True)
        case Edited(id=ts, text=None):
            roots = tuple(root for root in thread.root_timestamps if root != ts)
            notes = tuple(note for note in thread.deferred_notes if note.id != ts)
            return replace(thread, root_timestamps=roots, deferred_notes=notes)
        case Edited(id=ts, text=str(text)):
            notes = tuple(note.but(text=text) if note.id == ts else note for note in thread.deferred_notes)
            return replace(thread, deferred_notes=notes)
    return thread


def _add_message(thread: ThreadState, event: MessageReceived) -> ThreadState:
    if event.is_deferred:
        return replace(thread, deferred_notes=(*thread.deferred_notes, build_note(event)))
    if event.role != "asker":
        return thread
    roots = thread.root_timestamps
    if event.thread_ts not in roots:
        roots = (*roots[: MAX_ROOT_COUNT - 1], event.thread_ts)
    return replace(thread, root_timestamps=roots, deferred_notes=(), is_idle=False)

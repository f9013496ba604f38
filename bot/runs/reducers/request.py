"""What the requester has asked, and how much of it is answered."""

from dataclasses import replace

from bot.runs.events import (
    AnswerRated,
    AnswerRecovered,
    CardRaised,
    EscalationCause,
    Event,
    MessageReceived,
    OutboxItemDropped,
    OutboxItemSent,
    OwnerChanged,
    PersonRequested,
)
from bot.runs.outbox import Answer, RunFork, StaffReply
from bot.runs.ownership import Transition
from bot.runs.state import RequestState, Run
from bot.text.truncation import truncate_text
from handoff.events import Answered, Edited, Resumed, Stopped

MAX_EXCERPT_LENGTH = 600
# With any other cause, the requester is told that a person will reply.
CAUSES_WITHOUT_PROMISE: frozenset[EscalationCause] = frozenset(
    {
        "approval",
        "no_approver",
        "approval_timeout",
        "suggestion",
        "outage",
        "declined",
        "transfer_refused",
        "claimed",
        "lapsed",
        "holder_left",
    }
)


def reduce_request(run: Run, event: Event, timestamp: float) -> RequestState:
    request = run.request
    match event:
        case MessageReceived(role="asker"):
            return _add_message(run, event, timestamp)
        case (
            MessageReceived(role="staff")
            | OwnerChanged(transition=Transition.RESOLVE)
            | Stopped(code="HANDED_BACK")
            | AnswerRecovered()
        ):
            return replace(request, answered_count=request.message_count, awaits_person=False)
        case Stopped(code="NO_REPLY"):
            return replace(request, answered_count=request.message_count)
        case OutboxItemSent() if isinstance(item := run.find_outbox_item(event.item_id), Answer):
            answered_count = max(request.answered_count, item.covered_message_count if item.is_last_part else 0)
            return replace(request, answered_count=answered_count, first_answer_at=request.first_answer_at or timestamp)
        case OutboxItemSent() if isinstance(item := run.find_outbox_item(event.item_id), RunFork) and not item.root_ts:
            answered_count = max(request.answered_count, item.covered_message_count)
            return replace(request, answered_count=answered_count, awaits_person=False)
        case OutboxItemDropped() if isinstance(run.find_outbox_item(event.item_id), StaffReply):
            return _await_person(run, timestamp) if run.thread.root_timestamps else request
        case CardRaised() if event.cause not in CAUSES_WITHOUT_PROMISE:
            return _await_person(run, timestamp)
        case PersonRequested():
            return _await_person(run, timestamp)
        case Resumed():  # The agent now owes the reply, even to a message that was answered before.
            answered_count = min(request.answered_count, request.message_count - 1)
            return replace(request, answered_count=answered_count, awaits_person=False)
        case Answered():
            return replace(request, awaits_clarification="?" in event.text[-300:])
        case AnswerRated():
            return replace(request, last_rated_answer_number=event.answer_number)
        case Edited():
            return _edit_message(run, event)
    return request


def _get_unanswered_since(run: Run, timestamp: float) -> float:
    return run.request.unanswered_since if run.is_reply_owed else timestamp


def _await_person(run: Run, timestamp: float) -> RequestState:
    return replace(run.request, awaits_person=True, unanswered_since=_get_unanswered_since(run, timestamp))


def _add_message(run: Run, event: MessageReceived, timestamp: float) -> RequestState:
    request, excerpt = run.request, truncate_text(event.text, MAX_EXCERPT_LENGTH)
    return replace(
        request,
        message_count=request.message_count + 1,
        message_revision=request.message_revision + 1,
        unanswered_since=_get_unanswered_since(run, timestamp),
        latest_message_ts=event.ts,
        first_excerpt=request.first_excerpt or excerpt,
        latest_excerpt=excerpt,
    )


def _edit_message(run: Run, event: Edited) -> RequestState:
    request, excerpt = run.request, truncate_text(event.text or "", MAX_EXCERPT_LENGTH)
    is_request = run.has_request_message(event.id)
    if run.queue.private_queue_names and not is_request:
        return request  # The message may have been removed on leaving a private queue.
    return replace(
        request,
        message_revision=request.message_revision + is_request,
        first_excerpt=excerpt if event.id == run.thread.first_message_ts else request.first_excerpt,
        latest_excerpt=excerpt if event.id == request.latest_message_ts else request.latest_excerpt,
    )

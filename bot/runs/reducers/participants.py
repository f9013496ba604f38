from dataclasses import replace

from bot.desk.users import Audience
from bot.runs.events import (
    AgentAssigned,
    ApproversFound,
    Event,
    MemberSelected,
    MessageReceived,
    OwnerChanged,
    PriorityChanged,
    QueueChanged,
    RunOpened,
    Snoozed,
)
from bot.runs.state import Participants, Run
from handoff.events import Stepped

MAX_AUTHOR_NAME_COUNT = 500  # Exceeds the number of messages in a conversation's history.
AUDIENCES_BY_TRUST: tuple[Audience, ...] = ("external", "guests", "members")


def reduce_participants(run: Run, event: Event) -> Participants:
    participants = run.participants
    match event:
        case RunOpened():
            return Participants(requester=event.requester, current_author=event.requester)
        case MessageReceived():
            return _add_author(run, event)
        case OwnerChanged():
            return _add_participants(participants, event.actor_id, event.assignee_id)
        case AgentAssigned() | QueueChanged() | PriorityChanged() | Snoozed():
            return _add_participants(participants, event.actor_id)
        case MemberSelected():
            return _add_participants(participants, event.user_id)
        case ApproversFound():
            return _add_participants(participants, *event.user_ids)
        case Stepped() if event.calls:
            return replace(participants, tool_call_author=run.acting_user)
    return participants


def _add_participants(participants: Participants, *user_ids: str) -> Participants:
    participant_ids = dict.fromkeys((*participants.participant_ids, *filter(None, user_ids)))
    return replace(participants, participant_ids=tuple(participant_ids))


def _add_author(run: Run, event: MessageReceived) -> Participants:
    participants = _add_participants(run.participants, event.author.id)
    if event.role != "asker" or event.author.id != run.requester.id:
        author_names = (*participants.author_names[-MAX_AUTHOR_NAME_COUNT:], (event.ts, event.author.name))
        participants = replace(participants, author_names=author_names)
    if event.role != "asker":
        return participants
    return replace(participants, current_author=event.author, audience=_get_answer_audience(run, event))


def _get_answer_audience(run: Run, event: MessageReceived) -> Audience:
    """Another organization reads a shared channel. An answer to several users must suit the least trusted."""
    audiences: list[Audience] = ["external" if event.is_shared_channel else event.author.audience]
    if run.conversation.turn.is_open or (run.is_with_staff and run.request.message_count > run.request.answered_count):
        audiences.append(run.participants.audience)
    return min(audiences, key=AUDIENCES_BY_TRUST.index)

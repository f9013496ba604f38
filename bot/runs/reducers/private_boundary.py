"""Removes private content from a run's state when the run leaves a private queue. The log keeps it."""

from dataclasses import replace

from bot.runs.inbox import SharedContent
from bot.runs.reducers.request import MAX_EXCERPT_LENGTH
from bot.runs.state import RoutingState, Run
from bot.runs.transcript import list_posted_messages
from bot.text.truncation import truncate_text
from handoff import Message


def remove_private_content(run: Run, shared_content: SharedContent) -> Run:
    conversation, agent_name = run.conversation, run.conversation.agent_name
    messages = _select_shared_messages(run, shared_content)
    requests = [message for message in messages if message.role == "user"]
    open_requests = requests[-_count_open_requests(run) :]
    turn = conversation.turn.but(
        user_texts=tuple(message.text for message in open_requests),
        user_message_ids=tuple(message.id for message in open_requests),
        pending_calls=(),
        pending_approval=None,
    )
    history = tuple(
        message.but(
            visible_to=(agent_name,),
            pending_guard_agents=(agent_name,) if message.role == "user" else (),
            provider_data=None,
        )
        for message in messages
    )
    excerpts = [truncate_text(message.text, MAX_EXCERPT_LENGTH) for message in requests] or [""]
    message_ids = [message.id for message in conversation.history] + [note.id for note in run.thread.deferred_notes]
    private_message_ids = tuple(dict.fromkeys(filter(None, [*run.thread.private_message_ids, *message_ids])))
    return replace(
        run,
        conversation=conversation.but(history=history, turn=turn, last_transfer_question=""),
        thread=replace(run.thread, deferred_notes=(), private_message_ids=private_message_ids),
        request=replace(run.request, first_excerpt=excerpts[0], latest_excerpt=excerpts[-1]),
        routing=RoutingState(
            assigned_agent=run.routing.assigned_agent,
            agent_path=() if run.routing.assigned_agent or not turn.is_open else (agent_name,),
            transfer_attempts=tuple(attempt.but(reason="") for attempt in run.routing.transfer_attempts),
        ),
    )


def _select_shared_messages(run: Run, shared_content: SharedContent) -> list[Message]:
    messages = [message for message in list_posted_messages(run) if not message.is_internal]
    match shared_content:
        case "conversation":
            return messages
        case "request":
            return [message for message in messages if message.role == "user"][-_count_open_requests(run) :]
        case "nothing":
            return []


def _count_open_requests(run: Run) -> int:
    """A burst of messages is one request. Of the messages that were written to staff, only the last counts."""
    turn = run.conversation.turn
    return len(turn.user_texts) or 1 if turn.is_open and not run.ownership.is_handed_back else 1

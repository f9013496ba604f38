"""The conversation that agents read. Context that was produced for one audience is scoped to that audience."""

from dataclasses import replace
from functools import reduce
from typing import TypeGuard, get_args

from bot.runs.events import AnswerRecovered, DeskEvent, Event, MessageReceived, RunOpened
from bot.runs.state import Run
from handoff import State, apply
from handoff.events import Answered, Asked, Noted, Stopped, ToolReturned
from handoff.events import Event as AgentEvent

DESK_EVENT_TYPES = frozenset(get_args(DeskEvent))


def reduce_conversation(run: Run, event: Event) -> State:
    conversation = run.conversation
    match event:
        case RunOpened():
            return conversation.but(agent_name=event.agent)
        case MessageReceived(role="asker"):
            text = event.text if event.author.id == run.requester.id else f"{event.author.name}: {event.text}"
            return apply(_add_deferred_notes(run), Asked(text=text, id=event.ts, files=event.files))
        case MessageReceived(is_deferred=False):
            return apply(conversation, build_note(event))
        case AnswerRecovered():
            stopped = apply(conversation, Stopped(code="RECOVERED"))
            return _add_answer(stopped, Answered(agent=stopped.agent_name, text=event.text))
        case Answered():
            return _add_answer(conversation, event)
        case ToolReturned() if author := run.participants.tool_call_author:
            # After a claim, the result can arrive when the conversation already has another audience.
            return apply(conversation.but(scope=author.audience), event)
    return apply(conversation, event) if _is_agent_event(event) else conversation


def _is_agent_event(event: Event) -> TypeGuard[AgentEvent]:
    """`isinstance(event, DeskEvent)` would test each member of the union."""
    return type(event) not in DESK_EVENT_TYPES


def apply_deferred_notes_and_scope(run: Run) -> Run:
    """After an event, add the deferred notes if no turn is open, and set `scope` to the acting user's audience."""
    if run.thread.deferred_notes and not run.conversation.turn.is_open:
        run = replace(run, conversation=_add_deferred_notes(run), thread=replace(run.thread, deferred_notes=()))
    if run.is_opened and run.conversation.scope != (audience := run.acting_user.audience):
        run = replace(run, conversation=run.conversation.but(scope=audience))
    return run


def build_note(event: MessageReceived) -> Noted:
    text = f"{event.author.name}: {event.text}"
    return Noted(text=text, role="staff" if event.role == "staff" else "note", id=event.ts, files=event.files)


def _add_deferred_notes(run: Run) -> State:
    return reduce(apply, run.thread.deferred_notes, run.conversation)


def _add_answer(conversation: State, answer: Answered) -> State:
    """An answer is scoped too, because it may quote a passage and may never be posted."""
    conversation = apply(conversation, answer)
    *earlier_messages, message = conversation.history
    return conversation.but(history=(*earlier_messages, message.but(scope=conversation.scope)))

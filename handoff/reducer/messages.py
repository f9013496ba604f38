"""Adds, edits and removes messages, and tracks which of them each agent's input guards have checked."""

from typing import Any

from handoff import events as ev
from handoff.edits import edit_history
from handoff.messages import Message, truncate_result
from handoff.state import State, Turn


def append_message(state: State, turn: Turn, **fields: Any) -> State:
    """Return `state` with `turn`, and with a new `Message(**fields)` that one agent can read."""
    if fields.get("calls") or fields.get("is_internal"):
        fields.setdefault("scope", state.scope)
    message = Message(visible_to=(fields.get("agent") or state.agent_name,), **fields)
    return state.but(history=(*state.history, message), turn=turn)


def apply_request(state: State, event: ev.Asked) -> State:
    turn, agents = state.turn, (state.agent_name,)
    if turn.is_open:
        message_ids = (*_get_user_message_ids(turn), event.id)
        turn = turn.but(user_texts=(*turn.user_texts, event.text), user_message_ids=message_ids)
    else:
        turn = Turn(is_open=True, user_texts=(event.text,), user_message_ids=(event.id,), path=agents)
    return append_message(
        state, turn, role="user", text=event.text, id=event.id, files=event.files, pending_guard_agents=agents
    )


def apply_note(state: State, event: ev.Noted) -> State:
    agents = () if event.role == "staff" else (state.agent_name,)
    return append_message(
        state, state.turn, role=event.role, text=event.text, id=event.id, files=event.files, pending_guard_agents=agents
    )


def apply_edit(state: State, event: ev.Edited) -> State:
    callback_event = state.turn.handoff_callback_event
    history = edit_history(state.history, event, callback_event.call_id if callback_event else "")
    texts, message_ids = list(state.turn.user_texts), list(_get_user_message_ids(state.turn))
    old_text = next((item.text for item in state.history if item.id == event.id and item.role != "tool"), None)
    if event.id in message_ids or (old_text in texts and not any(message_ids)):
        index = message_ids.index(event.id) if event.id in message_ids else texts.index(old_text or "")
        if event.text is None:
            del texts[index], message_ids[index]
        else:
            texts[index] = event.text
    elif history is state.history and not state.last_transfer_question:
        return state
    turn = state.turn.but(user_texts=tuple(texts), user_message_ids=tuple(message_ids), concurrent_results=())
    may_quote = old_text is None or old_text in state.last_transfer_question
    question = "" if may_quote else state.last_transfer_question
    return state.but(history=history, turn=turn, last_transfer_question=question)


def apply_trim(state: State, event: ev.Trimmed) -> State:
    if (max_length := event.max_result_length) is None:
        return state.but(history=state.history[event.count :])
    history = [truncate_result(item, max_length) if state.is_in_scope(item) else item for item in state.history]
    return state.but(history=tuple(history))


def apply_admission(state: State, event: ev.Admitted) -> State:
    state = mark_guards_passed(state)
    if not event.recalled:
        return state
    return append_message(
        state, state.turn, role="note", text=event.recalled, is_internal=True, retrieval=event.retrieval
    )


def mark_guards_passed(state: State) -> State:
    history, has_changed = list(state.history), False
    for index, message in enumerate(history):
        if message.pending_guard_agents and _is_unguarded(state, message):
            remaining_agents = _remove_agent(message.pending_guard_agents, state.agent_name)
            history[index], has_changed = message.but(pending_guard_agents=remaining_agents), True
    return state.but(history=tuple(history)) if has_changed else state


def hide_rejected_messages(state: State) -> State:
    """Otherwise the rejected text would reach this agent with the next message, or another agent by a transfer."""
    history = [
        message.but(visible_to=_remove_agent(message.visible_to, state.agent_name), is_internal=True)
        if _is_unguarded(state, message)
        else message
        for message in state.history
    ]
    return mark_guards_passed(state.but(history=tuple(history)))


def _is_unguarded(state: State, message: Message) -> bool:
    return state.agent_name in message.pending_guard_agents and state.is_in_scope(message)


def _remove_agent(agent_names: tuple[str, ...], agent_name: str) -> tuple[str, ...]:
    return tuple([name for name in agent_names if name != agent_name])


def _get_user_message_ids(turn: Turn) -> tuple[str, ...]:
    """One id for each of `turn.user_texts`. A format-1 state has none."""
    return turn.user_message_ids or ("",) * len(turn.user_texts)

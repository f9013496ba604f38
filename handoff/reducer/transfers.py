"""Changes the current agent, and decides which messages the receiver can read."""

from handoff import events as ev
from handoff.messages import Message, collect_source_ids
from handoff.reducer.calls import clear_pending_calls, complete_call
from handoff.state import State

BRIEF_USER_MESSAGE_COUNT = 3  # A brief includes this many user messages, or all of the open turn's if it has more.


def apply_refusal(state: State, event: ev.Refused) -> State:
    turn = state.turn.but(refusal_count=state.turn.refusal_count + 1, handoff_callback_event=None)
    return complete_call(state.but(turn=turn), event.call_id, f"Error: {event.advice}", is_internal=True)


def apply_transfer(state: State, event: ev.Transferred) -> State:
    target = event.to_agent
    if event.call_id:
        state = complete_call(state, event.call_id, f"Transferred to {target}.", is_internal=True)
    extends_path = event.by in ("model", "router")
    turn = clear_pending_calls(state.turn).but(
        path=(*state.turn.path, target) if extends_path else (target,),
        depth=event.depth,
        is_first_recipient=event.by in ("router", "application"),
        sent_back_by=event.from_agent if event.by == "wrong_team" else state.turn.sent_back_by,
    )
    return state.but(
        agent_name=target,
        history=tuple(_build_transferred_history(state, event)),
        turn=turn,
        last_transfer_question=turn.question if extends_path else "",
        past_agents=tuple(dict.fromkeys((*state.past_agents, event.from_agent))),
    )


def _build_transferred_history(state: State, event: ev.Transferred) -> list[Message]:
    target = event.to_agent
    is_filtered = event.is_filtered or event.filtered_history is not None
    history = _merge_filtered_history(state, event) if is_filtered else list(state.history)
    for index in _select_transferred_indexes(history, event, len(state.turn.user_texts)):
        message = history[index]
        guard_agents = message.pending_guard_agents + (() if _is_trusted(message, target) else (target,))
        history[index] = message.but(visible_to=(*message.visible_to, target), pending_guard_agents=guard_agents)
    if event.history == "nested":  # The note quotes these messages, so a guard that rejects it rejects them too.
        for index, message in enumerate(history):
            if not (message.is_internal or target in message.visible_to or _is_trusted(message, target)):
                history[index] = message.but(pending_guard_agents=(*message.pending_guard_agents, target))
    if event.note:
        note = Message(
            role="note",
            text=event.note,
            is_internal=True,
            source_ids=collect_source_ids(history),
            visible_to=(target,),
            pending_guard_agents=(target,),
            scope=state.scope,
        )
        history.append(note)
    return history


def _merge_filtered_history(state: State, event: ev.Transferred) -> list[Message]:
    """The filter's output, plus the out-of-scope messages. It could not read those, so they become internal."""
    if event.filtered_history is None:
        return [message if state.is_in_scope(message) else message.but(is_internal=True) for message in state.history]
    history = list(event.filtered_history)
    # Filters drop the oldest messages, so positions are matched by counting user messages from the end.
    indexes = [index + 1 for index, message in enumerate(history) if message.role == "user"]
    for message in reversed(state.history):
        if not state.is_in_scope(message):
            history.insert(indexes[-1] if indexes else 0, message.but(is_internal=True))
        elif message.role == "user" and indexes:
            indexes.pop()
    return history


def _is_trusted(message: Message, agent_name: str) -> bool:
    """An agent's own messages and staff messages are always transferred, and skip its input guards."""
    return message.agent == agent_name or message.role == "staff"


def _select_transferred_indexes(history: list[Message], event: ev.Transferred, turn_message_count: int) -> list[int]:
    """The indexes in `history` of the messages that become visible to the receiver."""
    target = event.to_agent
    candidates = [index for index, item in enumerate(history) if not item.is_internal and target not in item.visible_to]
    if event.history == "nested":
        return [index for index in candidates if history[index].files]
    if event.history == "full" or event.filtered_history is not None:
        return candidates
    # Only messages after the receiver's last visible one are added, so that its prompt still extends its previous one.
    last_visible_index = max((index for index, item in enumerate(history) if target in item.visible_to), default=-1)
    later_indexes = [index for index in candidates if index > last_visible_index]
    user_indexes = [index for index in later_indexes if history[index].role == "user"]
    context_indexes = [index for index in later_indexes if history[index].files or history[index].role == "note"]
    trusted_indexes = [index for index in candidates if _is_trusted(history[index], target)]
    user_message_count = max(BRIEF_USER_MESSAGE_COUNT, turn_message_count)
    return list({*user_indexes[-user_message_count:], *context_indexes, *trusted_indexes})

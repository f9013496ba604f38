"""Tracks a reply's tool calls, from the model step through approval to their results."""

from handoff import events as ev
from handoff.messages import Retrieval
from handoff.reducer.messages import append_message, mark_guards_passed
from handoff.state import State, Turn

DENIED_OUTPUT = "Staff denied this call."
OUTCOME_UNKNOWN_OUTPUT = "Interrupted: this call may or may not have taken effect. Do not repeat it."


def apply_step(state: State, event: ev.Stepped) -> State:
    turn = state.turn.but(step_count=state.turn.step_count + 1, pending_calls=event.calls, handoff_callback_event=None)
    state = mark_guards_passed(state).but(turn=turn, call_count=state.call_count + len(event.calls))
    if not event.calls:
        return state
    return append_message(
        state,
        turn,
        role="assistant",
        agent=state.agent_name,
        text=event.text,
        calls=event.calls,
        provider_data=event.provider_data,
    )


def apply_decision(state: State, event: ev.Decided) -> State:
    call = state.turn.pending_approval
    turn = state.turn.but(pending_approval=None, approvers=None, approved_call_id=None, approved_by="")
    if call is None:
        return state.but(turn=turn)
    if event.approved:
        return state.but(turn=turn.but(approved_call_id=call.id, approved_by=event.by))
    output = f"{DENIED_OUTPUT} Reason: {event.reason}" if event.reason else DENIED_OUTPUT
    return complete_call(state.but(turn=turn), call.id, output)


def apply_call_start(state: State, event: ev.ToolStarted) -> State:
    turn = state.turn.but(
        running_call_id=event.call_id,
        call_key=event.call_key,
        call_scope=state.scope,
        handoff_callback_event=event if event.handoff_target else None,
        concurrent_results=state.turn.concurrent_results if state.turn.call_scope == state.scope else (),
    )
    is_new_router_call = bool(event.handoff_target) and not (turn.pending_calls or state.turn.running_call_id)
    return state.but(turn=turn, call_count=state.call_count + is_new_router_call)


def apply_call_result(state: State, event: ev.ToolReturned) -> State:
    turn = state.turn
    if event.handoff_target:
        if turn.running_call_id != event.call_id:  # The turn was stopped while `on_handoff` ran.
            return state
        return state.but(turn=turn.but(running_call_id=None, call_key="", handoff_callback_event=event))
    if results := event.concurrent_results or turn.concurrent_results:
        remaining_results = tuple(result for result in results if result.call_id != event.call_id)
        state = state.but(turn=turn.but(concurrent_results=remaining_results))
    return complete_call(
        state,
        event.call_id,
        event.output,
        is_internal=event.is_internal,
        agent_name=event.agent,
        retrieval=event.retrieval,
    )


def complete_call(
    state: State,
    call_id: str,
    output: str,
    *,
    is_internal: bool = False,
    agent_name: str = "",
    retrieval: Retrieval | None = None,
) -> State:
    pending_calls = tuple(call for call in state.turn.pending_calls if call.id != call_id)
    return append_message(
        state,
        state.turn.but(pending_calls=pending_calls, running_call_id=None, call_key=""),
        role="tool",
        id=call_id,
        text=output,
        agent=agent_name or state.agent_name,
        is_internal=is_internal,
        # A result belongs to the scope in which its tool started, even if the scope has changed since.
        scope=state.turn.call_scope if state.turn.running_call_id else state.scope,
        retrieval=retrieval,
    )


def clear_pending_calls(turn: Turn) -> Turn:
    return turn.but(
        pending_calls=(), pending_approval=None, approvers=None, handoff_callback_event=None, concurrent_results=()
    )

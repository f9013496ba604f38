"""Applies events to a `State`. Executing a run and resuming it use this same reducer."""

from typing import assert_never

from handoff import events as ev
from handoff.reducer import calls, messages, transfers
from handoff.reducer.calls import OUTCOME_UNKNOWN_OUTPUT
from handoff.state import State, Turn

__all__ = ["OUTCOME_UNKNOWN_OUTPUT", "apply"]


def apply(state: State, event: ev.Event) -> State:
    match event:
        case ev.Asked():
            return messages.apply_request(state, event)
        case ev.Noted():
            return messages.apply_note(state, event)
        case ev.Edited():
            return messages.apply_edit(state, event)
        case ev.Resumed():
            return _reopen_turn(state)
        case ev.Trimmed():
            return messages.apply_trim(state, event)
        case ev.Admitted():
            return messages.apply_admission(state, event)
        case ev.Stepped():
            return calls.apply_step(state, event)
        case ev.Corrected():
            turn = state.turn.but(correction_reasons=(*state.turn.correction_reasons, event.fault))
            return messages.append_message(state, turn, role="note", text=event.advice, is_internal=True)
        case ev.ApprovalAsked():
            return state.but(turn=state.turn.but(pending_approval=event.call, approvers=event.approvers))
        case ev.Decided():
            return calls.apply_decision(state, event)
        case ev.ToolStarted():
            return calls.apply_call_start(state, event)
        case ev.ToolReturned():
            return calls.apply_call_result(state, event)
        case ev.Refused():
            return transfers.apply_refusal(state, event)
        case ev.Transferred():
            return transfers.apply_transfer(state, event)
        case ev.Answered():
            return _apply_answer(state, event)
        case ev.Stopped():
            return _apply_stop(state, event)
        case ev.Delegated():
            is_step = isinstance(ev.unwrap_delegated_event(event), ev.Stepped)
            return state.but(turn=state.turn.but(step_count=state.turn.step_count + 1)) if is_step else state
        case _:
            assert_never(event)


def _reopen_turn(state: State) -> State:
    user_texts, user_message_ids = state.turn.user_texts, state.turn.user_message_ids
    turn = Turn(is_open=True, user_texts=user_texts, user_message_ids=user_message_ids, path=(state.agent_name,))
    return state.but(turn=turn, last_transfer_question="")


def _apply_answer(state: State, event: ev.Answered) -> State:
    turn = state.turn.but(is_open=False, pending_calls=(), concurrent_results=())
    text = event.text or "(declined)"
    return messages.append_message(
        state, turn, role="assistant", agent=state.agent_name, text=text, provider_data=event.provider_data
    )


def _apply_stop(state: State, event: ev.Stopped) -> State:
    if state.turn.running_call_id:
        state = calls.complete_call(state, state.turn.running_call_id, OUTCOME_UNKNOWN_OUTPUT)
    elif event.code == "INPUT_GUARD_TRIPPED":
        state = messages.hide_rejected_messages(state)
    return state.but(turn=calls.clear_pending_calls(state.turn).but(is_open=False))

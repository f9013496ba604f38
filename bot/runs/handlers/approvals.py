"""Handles Approve and Deny for a tool call, from its card or from a named approver's DM."""

from bot.runs import approvers, escalations, transitions
from bot.runs.handlers.card_controls import get_stale_control_error, has_request_changed
from bot.runs.inbox import Action, Interaction
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from bot.runs.webhooks import enqueue_webhooks
from bot.text.truncation import truncate_text
from handoff.events import Decided


def handle_decision(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    run, is_approved = unit_of_work.run, interaction.action is Action.APPROVE
    if error := _get_authorization_error(run, interaction):
        return error
    if is_approved and has_request_changed(run, interaction):
        if run.open_card:
            escalations.update_card(unit_of_work)
        approvers.refresh_approval_messages(unit_of_work)
        return "request_changed"
    is_own_request = is_approved and interaction.user.id in (run.acting_user.id, run.requester.id)
    if is_own_request and not interaction.is_only_staff_member:
        return "own_approval"
    decision = Decided(
        approved=is_approved, by=interaction.user.id, own_request=is_own_request, reason=interaction.text
    )
    _record_decision(unit_of_work, decision, interaction.user.name)
    return None


def _get_authorization_error(run: Run, interaction: Interaction) -> str | None:
    if not interaction.payload.call_id:
        return "text_withheld" if run.queue.is_text_withheld else get_stale_control_error(run, interaction, "approval")
    if not approvers.is_awaiting_decision(run, interaction.payload.call_id):
        return "out_of_date"
    return None if interaction.user.id in run.approval.approver_ids else "not_approver"


def _record_decision(unit_of_work: UnitOfWork, decision: Decided, approver_name: str) -> None:
    run = unit_of_work.run
    call = run.conversation.turn.pending_approval
    assert call
    unit_of_work.record_event(decision)
    arguments = truncate_text(escalations.format_call_arguments(call), escalations.MAX_CARD_TEXT_LENGTH)
    phrase_key = "note_approved" if decision.approved else "note_denied"
    escalations.add_card_note(unit_of_work, phrase_key, arguments, name=approver_name, call=call.name)
    if decision.reason:
        escalations.add_card_note(unit_of_work, "note_denial_reason", decision.reason)
    if decision.own_request:
        escalations.add_card_note(unit_of_work, "card_self_approved", name=approver_name)
    details = {"tool": call.name, "approver": decision.by, "reason": decision.reason}
    enqueue_webhooks(unit_of_work, "approved" if decision.approved else "denied", **details)
    if run.is_with_staff:
        transitions.return_to_bot(unit_of_work, decision.by)

"""Asks the named approvers of a tool call by DM, and keeps those DMs up to date."""

from bot.runs import transitions
from bot.runs.outbox import ApprovalOutcome, ApprovalRequest, ApprovalUpdate, ApproverLookup, Notice
from bot.runs.state import ApprovalMessage, Run
from bot.runs.unit_of_work import UnitOfWork


def look_up_approvers(unit_of_work: UnitOfWork, references: tuple[str, ...]) -> None:
    unit_of_work.enqueue_outbox_item(ApproverLookup(call_id=unit_of_work.run.approval.call_id, references=references))


def ask_approvers(unit_of_work: UnitOfWork, call_id: str) -> None:
    if is_awaiting_decision(unit_of_work.run, call_id):
        for user_id in unit_of_work.run.approval.approver_ids:
            unit_of_work.enqueue_outbox_item(ApprovalRequest(call_id=call_id, user_id=user_id))
        escalate_if_unreachable(unit_of_work, call_id)


def confirm_request_delivered(unit_of_work: UnitOfWork, call_id: str) -> None:
    """The requester is told once the first approver has the request."""
    if is_awaiting_decision(unit_of_work.run, call_id) and len(_list_current_messages(unit_of_work.run)) == 1:
        unit_of_work.enqueue_outbox_item(Notice(phrase_key="approver_asked"))


def escalate_if_unreachable(unit_of_work: UnitOfWork, call_id: str) -> None:
    run = unit_of_work.run
    is_sending = any(isinstance(item, ApprovalRequest) and item.call_id == call_id for item in run.outbox.pending_items)
    if is_awaiting_decision(run, call_id) and not (is_sending or _list_current_messages(run)):
        transitions.escalate_to_staff(unit_of_work, "no_approver")


def refresh_approval_messages(unit_of_work: UnitOfWork) -> None:
    """Show the approvers what the requester has written since they were asked."""
    for message in _list_current_messages(unit_of_work.run):
        unit_of_work.enqueue_outbox_item(_build_update(message, "pending"))


def list_obsolete_messages(run: Run) -> list[ApprovalMessage]:
    """The DMs that still have buttons for a call that was decided or dropped."""
    return [message for message in run.approval.messages if not is_awaiting_decision(run, message.call_id)]


def close_obsolete_messages(unit_of_work: UnitOfWork) -> None:
    approval = unit_of_work.run.approval
    for message in list_obsolete_messages(unit_of_work.run):
        if message.call_id == approval.call_id and (decision := approval.decision):
            update = _build_update(message, "approved" if decision.approved else "denied").but(decided_by=decision.by)
        else:
            update = _build_update(message, "withdrawn")
        unit_of_work.enqueue_outbox_item(update)


def is_awaiting_decision(run: Run, call_id: str) -> bool:
    return run.awaits_approver and run.approval.call_id == call_id


def _list_current_messages(run: Run) -> list[ApprovalMessage]:
    return [message for message in run.approval.messages if is_awaiting_decision(run, message.call_id)]


def _build_update(message: ApprovalMessage, outcome: ApprovalOutcome) -> ApprovalUpdate:
    return ApprovalUpdate(
        call_id=message.call_id,
        tool_name=message.tool_name,
        channel_id=message.channel_id,
        ts=message.ts,
        outcome=outcome,
    )

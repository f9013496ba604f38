from dataclasses import replace

from bot.runs.events import ApprovalMessagePosted, ApproversFound, Event, OutboxItemQueued
from bot.runs.outbox import ApprovalUpdate
from bot.runs.state import ApprovalMessage, ApprovalState, Run
from handoff.events import ApprovalAsked, Decided, Edited

MAX_APPROVER_COUNT = 50  # Any one approver decides, so a larger group gains nothing from more DMs.


def reduce_approval(run: Run, event: Event, timestamp: float) -> ApprovalState:
    approval = run.approval
    match event:
        case ApprovalAsked() if event.approvers is not None:
            return ApprovalState(event.call.id, event.call.name, requested_at=timestamp, messages=approval.messages)
        case ApproversFound() if event.call_id == approval.call_id:
            excluded_ids = (run.requester.id, run.acting_user.id)  # Nobody approves their own request.
            approver_ids = tuple(user_id for user_id in dict.fromkeys(event.user_ids) if user_id not in excluded_ids)
            return replace(approval, approver_ids=approver_ids[:MAX_APPROVER_COUNT])
        case ApprovalMessagePosted():
            message = ApprovalMessage(event.call_id, approval.tool_name, event.channel_id, event.ts)
            return replace(approval, messages=(*approval.messages, message))
        case Edited() if run.awaits_approver and run.has_request_message(event.id):
            return replace(approval, is_request_edited=True)
        case Decided() if run.awaits_approver:
            return replace(approval, decision=event)
        case OutboxItemQueued(item=ApprovalUpdate() as update) if update.outcome != "pending":
            messages = (
                message
                for message in approval.messages
                if (message.channel_id, message.ts) != (update.channel_id, update.ts)
            )
            return replace(approval, messages=tuple(messages))
    return approval

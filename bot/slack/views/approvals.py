"""Renders the DM that asks a named approver to decide a tool call."""

from itertools import takewhile

from bot.desk.desk import Desk
from bot.runs.escalations import format_call_arguments
from bot.runs.inbox import Action, ControlPayload
from bot.runs.outbox import ApprovalUpdate
from bot.runs.state import Run
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.views.card_controls import render_buttons
from bot.slack.views.phrase_keys import APPROVAL_OUTCOME_PHRASE_KEYS
from handoff import Call


def render_approval_request(run: Run, desk: Desk) -> Block:
    """The approver may be outside the run's queue, so of the conversation it shows only what followed the call."""
    call = run.conversation.turn.pending_approval
    assert call
    requester = b.format_mention(run.acting_user.id) if not run.acting_user.is_bot else run.acting_user.name
    headline = b.format_mrkdwn_phrase(desk, "approval_headline", requester=requester, tool=call.name)
    blocks = [b.build_section(b.build_mrkdwn_text(headline)), *b.build_verbatim_sections(format_call_arguments(call))]
    if run.approval.is_request_edited:
        blocks.append(b.build_section(b.build_plain_text(desk.format_phrase("approval_request_edited"))))
    if later_text := _join_later_messages(run, call):
        blocks.append(b.build_section(b.build_plain_text(desk.format_phrase("approval_later_text", text=later_text))))
    payload = ControlPayload(run_id=run.id, call_id=call.id, message_revision=run.request.message_revision)
    blocks.append(b.build_actions(render_buttons((Action.APPROVE, Action.DENY), payload, desk)))
    return {"text": headline, "blocks": blocks}


def render_approval_outcome(run: Run, update: ApprovalUpdate, desk: Desk) -> Block:
    text = b.format_mrkdwn_phrase(
        desk,
        APPROVAL_OUTCOME_PHRASE_KEYS[update.outcome],
        tool=update.tool_name,
        approver=b.format_mention(update.decided_by),
    )
    blocks = [b.build_section(b.build_mrkdwn_text(text))]
    calls = (call for message in run.conversation.history for call in message.calls)
    if call := next((call for call in calls if call.id == update.call_id), None):
        blocks += b.build_verbatim_sections(format_call_arguments(call))  # The approver's record of the decision.
    details = [desk.format_phrase("approval_thread", name=run.requester.name)]
    if run.approval.call_id == update.call_id and (decision := run.approval.decision) and decision.reason:
        details.append(desk.format_phrase("approval_reason", text=decision.reason))
    return {"text": text, "blocks": [*blocks, b.build_context(b.build_plain_text("\n".join(details)))]}


def _join_later_messages(run: Run, call: Call) -> str:
    """The requester's messages since `call`, newest first, so that truncation drops the oldest."""
    history = run.conversation.history
    later_messages = takewhile(lambda message: not message.calls, reversed(history))
    has_call = any(other.id == call.id for message in history for other in message.calls)
    return "\n".join(message.text for message in later_messages if has_call and message.role == "user")

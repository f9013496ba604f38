"""Resolves a tool call's approvers to users, and sends and updates their DMs."""

import re

from bot.engine.transport import Delivered, DeliveryResult, LeasedRun
from bot.logs import log
from bot.runs.approvers import is_awaiting_decision
from bot.runs.events import ApprovalMessagePosted, ApproversFound
from bot.runs.outbox import ApprovalRequest, ApprovalUpdate, ApproverLookup, OutboxItem
from bot.slack.budget import Priority
from bot.slack.client import Json, SlackError
from bot.slack.transports.base import build_post_target
from bot.slack.transports.direct_messages import DirectMessageTransport
from bot.slack.views.approvals import render_approval_outcome, render_approval_request

USER_ID_PATTERN = re.compile(r"[UW][A-Z0-9]+")
USER_GROUP_ID_PATTERN = re.compile(r"S[A-Z0-9]+")


class ApprovalTransport(DirectMessageTransport):
    item_types = (ApproverLookup, ApprovalRequest, ApprovalUpdate)

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        match item:
            case ApproverLookup():
                user_ids = [
                    user_id for reference in item.references for user_id in await self._resolve_reference(reference)
                ]
                return Delivered(events=(ApproversFound(call_id=item.call_id, user_ids=tuple(user_ids)),))
            case ApprovalRequest():
                return await self._send_request(item, leased_run, is_outcome_unknown)
        assert isinstance(item, ApprovalUpdate)
        if item.outcome != "pending":
            message: Json | None = render_approval_outcome(leased_run.run, item, self.desk)
        else:
            message = self._render_pending_request(item.call_id, leased_run)
        if message:
            await self.client.call_once("chat.update", channel=item.channel_id, ts=item.ts, **message)
        return Delivered()

    async def _resolve_reference(self, reference: str) -> list[str]:
        """A reference that Slack cannot resolve yields no users, so that the other approvers are still asked."""
        try:
            if USER_ID_PATTERN.fullmatch(reference):
                return [reference]
            if USER_GROUP_ID_PATTERN.fullmatch(reference):
                return list((await self.client.call_with_retry("usergroups.users.list", usergroup=reference))["users"])
            return [(await self.client.call_with_retry("users.lookupByEmail", email=reference))["user"]["id"]]
        except SlackError as error:
            if error.is_transient:
                raise
            log.warning("approver_not_found", error=error.code)
            return []

    async def _send_request(
        self, item: ApprovalRequest, leased_run: LeasedRun, is_outcome_unknown: bool
    ) -> DeliveryResult:
        channel_id = await self.open_direct_message(item.user_id)
        result = await self.post_item(
            build_post_target(item, leased_run.run, channel_id),
            leased_run,
            is_outcome_unknown,
            Priority.PAGE,
            lambda: self._render_pending_request(item.call_id, leased_run),
        )
        if not isinstance(result, Delivered):
            return result
        event = ApprovalMessagePosted(call_id=item.call_id, channel_id=channel_id, ts=result.ts)
        return result._replace(events=(event,))

    def _render_pending_request(self, call_id: str, leased_run: LeasedRun) -> Json | None:
        run = leased_run.run
        return render_approval_request(run, self.desk) if is_awaiting_decision(run, call_id) else None

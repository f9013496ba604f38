"""Sends the items that queues need: round-robin selection, staff files, and continuing a request in a DM."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bot.engine.transport import Delivered, DeliveryResult, LeasedRun
from bot.runs.events import MemberSelected
from bot.runs.inbox import ForkedRequest, InboxItem
from bot.runs.outbox import MemberSelection, OutboxItem, RunFork, StaffFile
from bot.runs.state import Run
from bot.slack.budget import Priority
from bot.slack.transports.base import SlackTransport, build_post_target
from bot.slack.transports.direct_messages import DirectMessageTransport
from bot.slack.views.replies import render_continuation_root
from bot.store import InboxDestination
from bot.store.staff import StaffStore


class MemberSelectionTransport(SlackTransport):
    item_types = (MemberSelection,)

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        """If no member is available, nobody is selected, and the page mentions `on_call`."""
        assert isinstance(item, MemberSelection)
        if not (candidate_ids := await self._list_candidates(item.queue_name, leased_run.run)):
            return Delivered()
        selection_count = await StaffStore(self.store).advance_round_robin(item.queue_name)
        return Delivered(events=(MemberSelected(user_id=candidate_ids[selection_count % len(candidate_ids)]),))

    async def _list_candidates(self, queue_name: str, run: Run) -> list[str]:
        member_ids = await self.directory.fetch_member_ids(self.workspace.get_queue_channel_id(queue_name))
        available_ids = await StaffStore(self.store).filter_available_users(sorted(member_ids - {run.requester.id}))
        return [user_id for user_id in available_ids if not (await self.directory.fetch_user(user_id)).is_bot]


class StaffFileTransport(SlackTransport):
    item_types = (StaffFile,)

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        assert isinstance(item, StaffFile)
        run = leased_run.run
        target = build_post_target(item, run, run.channel_id, run.thread_ts)
        return await self.copy_file(item.file, target, is_outcome_unknown)


@dataclass
class RunForkTransport(DirectMessageTransport):
    item_types = (RunFork,)
    enqueue_inbox_item: Callable[[InboxDestination, InboxItem], Awaitable[bool]]

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        assert isinstance(item, RunFork)
        run = leased_run.run
        channel_id = run.channel_id
        result: DeliveryResult = Delivered(item.root_ts)
        if not item.root_ts:
            channel_id = await self.open_direct_message(item.requester.id)
            message = render_continuation_root(item, self.desk)
            target = build_post_target(item, run, channel_id)
            result = await self.post_item(target, leased_run, is_outcome_unknown, Priority.REPLY, lambda: message)
        if isinstance(result, Delivered):
            ts = result.ts
            destination = InboxDestination(channel_id, ts, f"fork {ts}", "fork", ts, item.requester.id)
            await self.enqueue_inbox_item(destination, ForkedRequest(ts=ts, fork=item))
        return result

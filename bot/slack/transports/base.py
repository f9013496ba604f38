"""What all Slack transports share: posting and uploading exactly once, and classifying failures."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bot.desk.desk import Desk
from bot.engine.transport import Delivered, DeliveryResult, LeasedRun, PermanentFailure, RetryableFailure
from bot.runs.handlers.deliveries import SUPERSEDED_REASON
from bot.runs.outbox import DuplicateCheck, OutboxItem
from bot.runs.state import Run
from bot.slack.budget import CallPolicy, Priority, use_call_policy
from bot.slack.client import Json, SlackClient, SlackError, write_guard
from bot.slack.directory import SlackDirectory
from bot.slack.files import download_file
from bot.slack.posting import ChannelPoster, PostTarget
from bot.slack.workspace import Workspace
from bot.store import Store
from handoff import File

MAX_BUDGET_WAIT_SECONDS = 600


@dataclass
class SlackTransport:
    desk: Desk
    client: SlackClient
    poster: ChannelPoster
    workspace: Workspace
    directory: SlackDirectory
    store: Store

    async def send_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        write_guard.set(leased_run.holds_lease)
        try:
            with use_call_policy(CallPolicy(lambda: Priority.NOTE, MAX_BUDGET_WAIT_SECONDS, item.queued_at)):
                return await self.deliver_item(item, leased_run, is_outcome_unknown)
        except SlackError as error:
            if self.should_retry(item, error):
                return RetryableFailure(error.code, error.retry_after_seconds, error.is_outcome_unknown)
            return PermanentFailure(error.code)

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        """Make one attempt. Raises SlackError."""
        raise NotImplementedError

    def should_retry(self, item: OutboxItem, error: SlackError) -> bool:
        return error.kind not in ("payload", "target")

    async def post_item(
        self,
        target: PostTarget,
        leased_run: LeasedRun,
        is_outcome_unknown: bool,
        priority: Priority | Callable[[], Priority],
        render: Callable[[], Json | None],
        is_obsolete: Callable[[], bool] = lambda: False,
        check_audience: Callable[[], Awaitable[None]] | None = None,
    ) -> DeliveryResult:
        result = await self.poster.post_once(
            target, leased_run, is_outcome_unknown, priority, render, is_obsolete, check_audience
        )
        if result is None:
            return PermanentFailure(SUPERSEDED_REASON)
        if not result.may_have_duplicates:
            return Delivered(result.ts)
        duplicate_check = DuplicateCheck(
            channel_id=target.channel_id,
            thread_ts=target.thread_ts,
            item_id=target.post_id,
            posted_after=target.posted_after,
            original_ts=result.ts,
        )
        return Delivered(result.ts, duplicate_check)

    async def copy_file(self, file: File, target: PostTarget, is_outcome_unknown: bool) -> Delivered:
        """An upload has no metadata, so the item's id is part of its title."""
        channel_id, thread_ts, title = target.channel_id, target.thread_ts, f"{file.name} ({target.post_id[:6]})"
        if is_outcome_unknown:
            async for message in self.client.iterate_results(
                "conversations.replies", "messages", 0, channel=channel_id, ts=thread_ts
            ):
                if any(posted_file.get("title") == title for posted_file in message.get("files", ())):
                    return Delivered()
        content = await download_file(self.client, file)
        await self.client.upload_file(
            channel=channel_id, thread_ts=thread_ts, content=content, filename=file.name, title=title
        )
        return Delivered()


class DuplicateCheckTransport(SlackTransport):
    item_types = (DuplicateCheck,)

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        assert isinstance(item, DuplicateCheck)
        for ts in await self.poster.find_posted_copies(
            item.channel_id, item.item_id, item.posted_after, item.thread_ts
        ):
            if ts != item.original_ts:
                await self.client.call_once("chat.delete", channel=item.channel_id, ts=ts)
        return Delivered()


def build_post_target(item: OutboxItem, run: Run, channel_id: str, thread_ts: str | None = None) -> PostTarget:
    """A search for the post starts when it was queued, by the earlier of the local clock and Slack's."""
    last_message_time = int(run.thread.last_message_ts.partition(".")[0])
    queued_at_by_slack = last_message_time + max(item.queued_at - run.thread.last_activity_at, 0)
    return PostTarget(channel_id, thread_ts, item.id, min(item.queued_at, queued_at_by_slack))

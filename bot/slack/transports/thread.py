"""Sends what the requester sees: answers, notices, staff replies, ephemeral messages and reactions."""

from functools import partial

from bot.engine.transport import Delivered, DeliveryResult, LeasedRun, ThreadDeleted
from bot.runs.outbox import Answer, EphemeralMessage, Notice, OutboxItem, Reaction, StaffReply, get_partition
from bot.runs.state import Run
from bot.runs.timers import SECONDS_PER_DAY
from bot.slack.budget import CallPolicy, Priority, use_call_policy
from bot.slack.client import Json, SlackError
from bot.slack.transports.base import SlackTransport, build_post_target
from bot.slack.views import replies

MAX_EPHEMERAL_AGE_SECONDS = 60
TOP_LEVEL_PHRASE_KEYS = ("joined", "approval_still_pending")  # These respond to a top-level message.
PAGE_NOTICE_KEYS = ("person_called", "person_called_outage", "approval_requested", "nobody_reached")

ThreadMessage = Answer | Notice | StaffReply
PRIORITY_BY_BOT_MESSAGE_TYPE: dict[type, Priority] = {Answer: Priority.ANSWER, Notice: Priority.NOTICE}


class ThreadTransport(SlackTransport):
    item_types = (Answer, Notice, StaffReply, EphemeralMessage, Reaction)

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        match item:
            case EphemeralMessage():
                return await self._send_ephemeral_message(item, leased_run.run)
            case Reaction():
                return await self._send_reaction(item, leased_run.run)
        assert isinstance(item, ThreadMessage)
        return await self._send_message(item, leased_run, is_outcome_unknown)

    def should_retry(self, item: OutboxItem, error: SlackError) -> bool:
        age = self.store.clock() - item.queued_at
        match item:
            case Reaction(emoji="eyes", is_removal=False) if not error.is_outcome_unknown:
                return False  # It would be removed again by the time a retry succeeds.
            case Reaction() if age > SECONDS_PER_DAY:
                return False
            case EphemeralMessage() if age > MAX_EPHEMERAL_AGE_SECONDS:
                return False
        return super().should_retry(item, error)

    async def _check_audience(self, item: ThreadMessage, run: Run) -> None:
        """Refuse an answer if its channel was shared with another organization after it was written."""
        is_restricted = isinstance(item, Answer) and item.audience != "external" and run.thread.channel_kind != "dm"
        if is_restricted and await self.directory.is_shared_channel(run.channel_id):
            raise SlackError("channel_shared")

    async def _send_message(
        self, item: ThreadMessage, leased_run: LeasedRun, is_outcome_unknown: bool
    ) -> DeliveryResult:
        run = leased_run.run
        target = build_post_target(item, run, run.channel_id, run.thread_ts)._replace(requires_thread=True)
        render = partial(self._render_message, item, leased_run)
        post_message = partial(
            self.post_item,
            target,
            leased_run,
            priority=partial(_get_priority, leased_run),
            is_obsolete=partial(_is_obsolete, item, leased_run),
            check_audience=partial(self._check_audience, item, run),
        )
        try:
            return await post_message(is_outcome_unknown=is_outcome_unknown, render=render)
        except SlackError as error:
            if error.kind == "payload":  # Slack's Markdown block has unpublished limits.
                return await post_message(is_outcome_unknown=False, render=partial(render, use_markdown=False))
            if error.code != "thread_not_found":
                raise
        for ts in await self.poster.find_posted_copies(run.channel_id, item.id, target.posted_after):
            await self.client.call_with_retry("chat.delete", channel=run.channel_id, ts=ts)
        return ThreadDeleted(run.thread_ts)

    def _render_message(self, item: ThreadMessage, leased_run: LeasedRun, use_markdown: bool = True) -> Json:
        run = leased_run.run
        if isinstance(item, StaffReply):
            return replies.render_staff_reply(run, item, self.desk, use_markdown)
        if isinstance(item, Notice):
            return replies.render_notice(run, item, self.desk, self.store.clock())
        return replies.render_answer(run, item, self.desk, use_markdown)

    async def _send_ephemeral_message(self, item: EphemeralMessage, run: Run) -> Delivered:
        is_top_level = item.phrase_key in TOP_LEVEL_PHRASE_KEYS
        is_in_thread = item.channel_id == run.channel_id and run.thread.root_timestamps and not is_top_level
        await self.client.call_once(
            "chat.postEphemeral",
            channel=item.channel_id,
            user=item.user_id,
            thread_ts=run.thread_ts if is_in_thread else None,
            **replies.render_ephemeral_message(run, item, self.desk, self.workspace),
        )
        return Delivered()

    async def _send_reaction(self, item: Reaction, run: Run) -> Delivered:
        method = "reactions.remove" if item.is_removal else "reactions.add"
        try:
            with use_call_policy(CallPolicy(lambda: Priority.NOTE)):  # Too minor to hold a lease for.
                await self.client.call_once(method, channel=run.channel_id, timestamp=item.ts, name=item.emoji)
        except SlackError as error:
            if error.code not in ("already_reacted", "no_reaction"):
                raise
        return Delivered()


def _list_pending_messages(run: Run) -> list[OutboxItem]:
    return [item for item in run.outbox.pending_items if get_partition(item) == Answer.partition]


def _get_priority(leased_run: LeasedRun) -> Priority:
    """A thread's messages are sent in order, so the first inherits the highest priority among them."""
    items = _list_pending_messages(leased_run.run)
    return min(
        (PRIORITY_BY_BOT_MESSAGE_TYPE.get(type(item), Priority.REPLY) for item in items), default=Priority.NOTICE
    )


def _is_obsolete(item: ThreadMessage, leased_run: LeasedRun) -> bool:
    """A claim supersedes any bot message. A notice about a page is also superseded by any later message."""
    run = leased_run.run
    if isinstance(item, StaffReply):
        return False
    if item.ownership_epoch != run.ownership.ownership_epoch:
        return True
    return isinstance(item, Notice) and item.phrase_key in PAGE_NOTICE_KEYS and len(_list_pending_messages(run)) > 1

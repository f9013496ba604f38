"""Posts a message exactly once: Slack has no idempotency key, so each message carries its id in `metadata`."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from bot.engine.dispatcher import CancelledBeforeSendError
from bot.engine.transport import LeaseGuard
from bot.logs import log
from bot.slack.budget import Priority, call_policy, use_call_policy
from bot.slack.client import Json, SlackClient, SlackError, write_guard

__all__ = ["METADATA_EVENT_TYPE", "ChannelPoster", "PostResult", "PostTarget", "Priority", "get_post_id"]

METADATA_EVENT_TYPE = "switchboard_post"
MAX_CLOCK_SKEW_SECONDS = 300


class PostTarget(NamedTuple):
    channel_id: str
    thread_ts: str | None
    post_id: str  # Stored in the message's metadata.
    posted_after: float  # No attempt was made before this time.
    requires_thread: bool = False  # Raise `thread_not_found` if the thread's root message is gone.


class PostResult(NamedTuple):
    ts: str
    may_have_duplicates: bool = False


class ChannelPoster:
    def __init__(self, slack_client: SlackClient) -> None:
        self._client = slack_client

    async def post_once(
        self,
        target: PostTarget,
        lease_guard: LeaseGuard,
        is_outcome_unknown: bool,
        priority: Priority | Callable[[], Priority],
        render: Callable[[], Json | None],
        is_obsolete: Callable[[], bool] = lambda: False,
        check_audience: Callable[[], Awaitable[None]] | None = None,
    ) -> PostResult | None:
        """Post a message unless an earlier attempt did.

        `render` runs just before the write. The result is None if it returns None, or as soon as `is_obsolete()`.
        `check_audience` runs after the wait for the budget, which can take minutes, and raises to refuse the post.
        """
        get_priority = priority if callable(priority) else lambda: priority
        with use_call_policy(replace(call_policy.get(), get_priority=get_priority)):
            if is_outcome_unknown and (ts := await self._find_earlier_attempt(target)):
                return PostResult(ts, may_have_duplicates=True)
            try:
                await self.acquire_send_slot(target.channel_id, is_obsolete)
            except asyncio.CancelledError:
                raise CancelledBeforeSendError from None
            is_slot_forfeited = is_obsolete()
            if check_audience:
                await check_audience()
            await lease_guard.confirm_lease()
            if is_slot_forfeited or is_obsolete() or (message := render()) is None:
                return None
            # Losing the lease cancels the caller, which must not leave a duplicate behind.
            task = asyncio.create_task(self._write_message(target, message, lease_guard, is_outcome_unknown))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Mark the exception as retrieved.
        return await asyncio.shield(task)

    async def acquire_send_slot(self, channel_id: str, is_obsolete: Callable[[], bool] = lambda: False) -> None:
        await self._client.reserve_call("chat.postMessage", channel_id, math.inf, is_obsolete)

    async def post_message(self, channel_id: str, post_id: str, thread_ts: str | None = None, **message: Any) -> Json:
        """Make one attempt, without waiting for the budget. Call `acquire_send_slot` first."""
        return await self._client.send_reserved_call(
            "chat.postMessage",
            channel=channel_id,
            thread_ts=thread_ts,
            metadata={"event_type": METADATA_EVENT_TYPE, "event_payload": {"id": post_id}},
            unfurl_links=False,
            unfurl_media=False,
            **message,
        )

    async def find_posted_copies(
        self,
        channel_id: str,
        post_id: str,
        posted_after: float,
        thread_ts: str | None = None,
        timeout_seconds: float = 0,
    ) -> list[str]:
        """The ts of each message that has `post_id`, oldest first."""
        messages = self._client.iterate_results(
            "conversations.replies" if thread_ts else "conversations.history",
            "messages",
            timeout_seconds,
            channel=channel_id,
            ts=thread_ts,
            oldest=f"{max(int(posted_after) - MAX_CLOCK_SKEW_SECONDS, 0)}.000000",
            include_all_metadata=True,
        )
        return sorted([message["ts"] async for message in messages if get_post_id(message) == post_id])

    async def delete_duplicate(
        self, channel_id: str, post_id: str, posted_after: float, thread_ts: str | None, ts: str
    ) -> str:
        """Return the ts of the copy that remains. It is the oldest, so two senders never both delete their own."""
        oldest_ts = ts
        with suppress(SlackError):
            copies = await self.find_posted_copies(channel_id, post_id, posted_after, thread_ts, timeout_seconds=30)
            if (oldest_ts := min([ts, *copies])) != ts:
                log.warning("duplicate_post", channel=channel_id, ts=ts)
                await self._client.call_with_retry("chat.delete", channel=channel_id, ts=ts)
        return oldest_ts

    async def _find_earlier_attempt(self, target: PostTarget) -> str | None:
        try:
            copies = await self.find_posted_copies(
                target.channel_id, target.post_id, target.posted_after, target.thread_ts
            )
        except SlackError as error:
            if target.requires_thread or error.code != "thread_not_found":
                raise
            return None
        return min(copies, default=None)

    async def _write_message(
        self, target: PostTarget, message: Json, lease_guard: LeaseGuard, is_outcome_unknown: bool
    ) -> PostResult:
        channel_id, thread_ts, post_id, posted_after, requires_thread = target
        response = await self.post_message(channel_id, post_id, thread_ts, **message)
        write_guard.set(lambda: True)
        if requires_thread and not response.get("message", {}).get("thread_ts"):
            raise SlackError("thread_not_found")  # Slack posts a reply to a deleted message in the channel itself.
        if is_outcome_unknown or not lease_guard.holds_lease():  # Another attempt may have arrived meanwhile.
            ts = await self.delete_duplicate(channel_id, post_id, posted_after, thread_ts, response["ts"])
            return PostResult(ts, may_have_duplicates=True)
        return PostResult(response["ts"])


def get_post_id(message: Json) -> str:
    """The id of the outbox item that a message was posted for, or "" if it has no such metadata."""
    metadata = message.get("metadata", {})
    post_id = metadata.get("event_payload", {}).get("id")
    return str(post_id or "") if metadata.get("event_type") == METADATA_EVENT_TYPE else ""

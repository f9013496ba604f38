"""Reads what Slack shows of the desk's threads, for comparison with what Redis holds."""

import html
from collections.abc import Collection, Iterable

from bot.runs.inbox import Action, ControlPayload, InboundMessage
from bot.runs.recovery import BotPost, ThreadContents
from bot.slack import event_parser
from bot.slack.client import Json, SlackClient, SlackError
from bot.slack.directory import SlackDirectory
from bot.slack.posting import get_post_id
from bot.slack.workspace import Workspace

READ_TIMEOUT_SECONDS = 600  # After an outage, many threads share the rate limit of conversations.replies.


class ThreadHistory:
    def __init__(
        self, slack_client: SlackClient, workspace: Workspace, directory: SlackDirectory, workflows: Collection[str]
    ) -> None:
        self._client, self._workspace, self._directory, self._workflows = slack_client, workspace, directory, workflows

    async def fetch_threads(self, channel_id: str, root_timestamps: Iterable[str]) -> ThreadContents | None:
        """The combined contents of a run's threads, or None if Slack fails. A deleted thread is empty."""
        messages: list[Json] = []
        fetched_roots = set(root_timestamps)
        for ts in sorted(fetched_roots):
            arguments = {"channel": channel_id, "ts": ts, "include_all_metadata": True}
            replies = self._client.iterate_results(
                "conversations.replies", "messages", READ_TIMEOUT_SECONDS, **arguments
            )
            try:
                messages += [message async for message in replies]
            except SlackError as error:
                if error.kind != "target":
                    return None
                if error.code != "thread_not_found":
                    fetched_roots.remove(ts)
        messages.sort(key=lambda message: message["ts"])
        user_messages = [
            await self._directory.resolve_author(message) | {"channel": channel_id}
            for message in messages
            if not self._is_own_post(message)
        ]
        parsed_events = filter(
            None,
            (event_parser.parse_message_event(message, self._workspace, self._workflows) for message in user_messages),
        )
        return ThreadContents(
            messages=[
                (destination.deduplication_key, item)
                for destination, item in parsed_events
                if isinstance(item, InboundMessage)
            ],
            posts=[_parse_post(message) for message in messages if self._is_own_post(message)],
            is_marked_resolved=any(
                reaction["name"] == "white_check_mark" and self._workspace.bot_user_id in reaction["users"]
                for root in messages[:1]
                for reaction in root.get("reactions", ())
            ),
            fetched_roots=fetched_roots,
            edited_at={
                message["ts"]: float(message.get("edited", {}).get("ts", 0))
                for message in messages
                if message.get("subtype") != "tombstone"
            },
        )

    async def find_first_activity(self, after: float) -> float | None:
        """The time of the first top-level message since `after` that the bot posted or replied to in its channels."""
        workspace, timestamps = self._workspace, []
        for channel_id in (*workspace.staff_channel_ids, *workspace.help_channels):
            arguments = {"channel": channel_id, "oldest": f"{after:.6f}", "include_all_metadata": True}
            timestamps += [
                float(message["ts"])
                async for message in self._client.iterate_results("conversations.history", "messages", 120, **arguments)
                if self._is_own_post(message) or workspace.bot_user_id in message.get("reply_users", ())
            ]
        return min(timestamps, default=None)

    async def has_later_reply_in_earlier_thread(self, channel_id: str, ts: str) -> bool:
        """Whether a thread that began before `ts` has a reply after it. True if Slack fails, which pages staff."""
        try:
            page = await self._client.call_with_retry(
                "conversations.history", READ_TIMEOUT_SECONDS, channel=channel_id, latest=ts
            )
        except SlackError:
            return True
        return any(message["ts"] < ts < message.get("latest_reply", "") for message in page["messages"])

    def _is_own_post(self, message: Json) -> bool:
        return message.get("bot_id") == self._workspace.bot_id and bool(get_post_id(message))


def _parse_post(message: Json) -> BotPost:
    buttons = {
        element.get("action_id"): element.get("value", "")
        for block in message.get("blocks") or ()
        if block["type"] == "actions"
        for element in block["elements"]
    }
    post = BotPost(message["ts"], get_post_id(message), "other", html.unescape(message.get("text", "")))
    if payload := buttons.get(Action.HELPED):
        return post._replace(kind="answer", covered_message_count=ControlPayload.model_validate_json(payload).revision)
    if Action.PERSON in buttons:
        return post._replace(kind="closing_notice")
    if author_name := message.get("username"):
        return post._replace(kind="staff_reply", author_name=author_name)
    return post

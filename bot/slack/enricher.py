"""Adds what a message event omits: its author, the text of its files, and the thread's earlier messages."""

import re
from collections import deque

from charset_normalizer import from_bytes

from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.users import User
from bot.knowledge.attachments import MAX_ATTACHMENT_BYTES, ParseError, extract_attachment_text, is_document
from bot.logs import log
from bot.runs.inbox import EnrichedMessage, InboundMessage
from bot.slack import event_parser
from bot.slack.client import Json, SlackClient, SlackError
from bot.slack.directory import SlackDirectory
from bot.slack.files import download_file, resolve_file_stub
from bot.slack.workspace import Workspace
from bot.text.files import TEXT_MEDIA_TYPES
from handoff import File

MAX_HISTORY_MESSAGES = 50
MAX_RESOLVED_MENTIONS = 5
MAX_FILE_TEXT_BYTES = 30_000  # Shared by all the files of one message. For a document, it counts characters.
MAX_MEMBERSHIP_AGE_SECONDS = 5
USER_MENTION_PATTERN = re.compile(r"@([UW][A-Z0-9]{5,})\b")


class SlackMessageEnricher:
    def __init__(self, slack_client: SlackClient, workspace: Workspace, directory: SlackDirectory) -> None:
        self._slack_client = slack_client
        self._workspace = workspace
        self._directory = directory

    async def enrich_message(self, message: InboundMessage) -> EnrichedMessage:
        is_dm = message.channel_kind == "dm"
        is_shared = message.is_shared_channel or (
            not is_dm and await self._directory.is_shared_channel(message.channel_id)
        )
        files = await self._resolve_files(message.files)
        text = await self.expand_text(message.text, files)
        message = message.but(text=text, files=files, is_shared_channel=is_shared)
        if message.bot_name:
            bot = User(id=message.user_id, name=message.bot_name, audience="members", is_bot=True)
            return EnrichedMessage(message, bot)
        author = await self._directory.fetch_user(message.user_id)
        if is_dm or message.ts == message.thread_ts:  # Only a reply in a channel can claim a thread.
            return EnrichedMessage(message, author)
        return EnrichedMessage(message, author, await self._fetch_user_queues(author.id))

    async def expand_text(self, text: str, files: tuple[File, ...]) -> str:
        """Replace mentioned user ids with names, and append a description of each file."""
        for user_id in list(dict.fromkeys(USER_MENTION_PATTERN.findall(text)))[:MAX_RESOLVED_MENTIONS]:
            text = text.replace(f"@{user_id}", f"@{(await self._directory.fetch_user(user_id)).name}")
        files = await self._resolve_files(files)
        descriptions = [await self._describe_file(file, MAX_FILE_TEXT_BYTES // len(files)) for file in files]
        return "\n\n".join(filter(None, [text, *descriptions])) or "(a mention, with no text)"

    async def is_private_channel(self, message: InboundMessage) -> bool:
        return message.channel_kind == "dm" or await self._directory.is_private_channel(message.channel_id)

    async def fetch_thread_history(self, message: InboundMessage) -> list[EnrichedMessage]:
        """The thread's first message, and up to MAX_HISTORY_MESSAGES that directly precede `message`."""
        if message.ts == message.thread_ts:
            return []
        first_messages: list[Json] = []
        recent_messages: deque[Json] = deque(maxlen=MAX_HISTORY_MESSAGES)
        try:
            async for reply in self._slack_client.iterate_results(
                "conversations.replies", "messages", channel=message.channel_id, ts=message.thread_ts
            ):
                if reply["ts"] < message.ts and reply.get("subtype") in event_parser.CONTENT_MESSAGE_SUBTYPES:
                    (recent_messages if first_messages else first_messages).append(reply)
        except SlackError as error:
            log.warning("thread_unreadable", channel=message.channel_id, error=error.code)
        history = []
        for reply in (*first_messages, *recent_messages):
            event = await self._directory.resolve_author(reply | {"channel": message.channel_id})
            history.append(await self.enrich_message(event_parser.parse_message(event, self._workspace)))
        return history

    async def _fetch_user_queues(self, user_id: str) -> frozenset[str]:
        queue_names = set()
        for queue_name in (DEFAULT_QUEUE_NAME, *self._workspace.channel_ids_by_queue):
            channel_id = self._workspace.get_queue_channel_id(queue_name)
            if user_id in await self._directory.fetch_member_ids(channel_id, MAX_MEMBERSHIP_AGE_SECONDS):
                queue_names.add(queue_name)
        return frozenset(queue_names)

    async def _resolve_files(self, files: tuple[File, ...]) -> tuple[File, ...]:
        return tuple([await resolve_file_stub(self._slack_client, file) for file in files])

    async def _describe_file(self, file: File, max_length: int) -> str:
        label = f"Attached file: {file.name} ({file.media_type})"
        if not file.url:
            return f"[Attached file: {file.name}, which could not be read]"
        try:
            if file.media_type.startswith(TEXT_MEDIA_TYPES):
                content = await download_file(self._slack_client, file, max_length, truncate=True)
                text = str(
                    from_bytes(content, cp_isolation=["utf_8", "utf_16"]).best() or content.decode(errors="replace")
                )
                is_truncated = len(content) == max_length
            elif is_document(file.name, file.media_type):
                content = await download_file(self._slack_client, file, MAX_ATTACHMENT_BYTES)
                text = await extract_attachment_text(content, file.name, file.media_type, max_length)
                is_truncated = len(text) == max_length
            else:
                return f"[{label}]"
        except SlackError:
            return f"[{label}, which could not be read]"
        except ParseError as error:
            return f"[{label} {error}]"
        return f"[{label}{', cut short' if is_truncated else ''}]\n{text}"

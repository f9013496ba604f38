"""The Slack step of `forget`. Each redaction is stored in the commit that erases its run, and deleted once applied."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence

from bot.desk.phrases import load_default_phrases
from bot.engine.periodic_jobs import JOB_LEASE_SECONDS
from bot.engine.worker import IN_FLIGHT_POST_GRACE_SECONDS
from bot.privacy.redaction import Redactor
from bot.runs.events import ApprovalMessagePosted, LogEntry, MessageReceived, OutboxItemQueued
from bot.runs.outbox import Page
from bot.runs.state import Run
from bot.slack.client import Json, SlackClient, SlackError
from bot.slack.views.blocks import build_context, build_plain_text, escape_mrkdwn
from bot.slack.workspace import Workspace
from bot.store import Store, WriteCommand
from bot.store.job_leases import build_state_key
from bot.store.privacy import PrivacyStore, build_pending_redaction_write
from handoff.fields import Identifier
from handoff.messages import FrozenModel

SLACK_TIMEOUT_SECONDS = 70  # Exceeds Slack's 60 s rate-limit window.
CLOCK_SKEW_SECONDS = 300
ALREADY_DELETED_CODES = ("message_not_found", "thread_not_found", "file_not_found", "file_deleted")

# Takes a dashboard post's blocks, the threads to remove (each `channel:ts`) and the placeholder text.
RowRedactor = Callable[[list[Json], set[str], str], list[Json]]


class PendingRedaction(FrozenModel):
    """The bot's posts about one run that must be redacted. It holds no user id, name or message text."""

    run_id: Identifier
    opened_at: float
    page_ids: tuple[Identifier, ...] = ()  # Outbox item ids of the run's cards and reminders.
    post_ids: tuple[Identifier, ...] | None = None  # The pages and notes to redact, or None for all.
    thread_timestamps: tuple[Identifier, ...] = ()  # Feed rows and digest lines that link to these are redacted.
    approval_messages: tuple[tuple[Identifier, Identifier], ...] = ()  # The channel id and ts of each approver's DM.
    was_with_staff: bool = False
    has_post_in_flight: bool = False

    @classmethod
    def from_run(cls, run: Run, entries: Sequence[LogEntry]) -> "PendingRedaction":
        events = [entry.event for entry in entries]
        items = [event.item for event in events if isinstance(event, OutboxItemQueued)]
        threads = {
            run.id.partition(":")[2],
            *(event.thread_ts for event in events if isinstance(event, MessageReceived)),
        }
        return cls(
            run_id=run.id,
            opened_at=run.thread.opened_at,
            page_ids=tuple(item.id for item in items if isinstance(item, Page)),
            thread_timestamps=tuple(sorted(threads - {""})),
            approval_messages=tuple(
                (event.channel_id, event.ts) for event in events if isinstance(event, ApprovalMessagePosted)
            ),
            was_with_staff=run.is_with_staff,
            has_post_in_flight=bool(run.outbox.pending_items),
        )

    @classmethod
    def from_redactor(cls, run: Run, entries: Sequence[LogEntry], redactor: Redactor) -> "PendingRedaction":
        """Only the posts that show the redacted user, for a run that continues."""
        redaction = cls.from_run(run, entries)
        return cls(
            run_id=run.id,
            opened_at=redaction.opened_at,
            page_ids=redaction.page_ids,
            post_ids=tuple(redactor.post_ids),
            thread_timestamps=redaction.thread_timestamps if redactor.has_asked else (),
            approval_messages=redaction.approval_messages if redactor.is_in_approval_messages else (),
            has_post_in_flight=redaction.has_post_in_flight,
        )

    def build_write(self) -> WriteCommand:
        return build_pending_redaction_write(self.run_id, self.model_dump_json())


async def load_redactions(store: Store) -> dict[bytes, PendingRedaction]:
    """Each pending redaction, by its stored form."""
    raw_redactions = await PrivacyStore(store).read_pending_redactions()
    return {raw_redaction: PendingRedaction.model_validate_json(raw_redaction) for raw_redaction in raw_redactions}


class SlackRedactor:
    def __init__(
        self,
        store: Store,
        slack_client: SlackClient,
        workspace: Workspace,
        phrases: dict[str, str],
        redact_rows: RowRedactor,
    ) -> None:
        self._privacy_store = PrivacyStore(store)
        self._slack_client = slack_client
        self._workspace = workspace
        self._phrases = load_default_phrases() | phrases
        self._redact_rows = redact_rows
        self.counts: Counter[str] = Counter()

    async def apply_redactions(self, pending: dict[bytes, PendingRedaction]) -> None:
        """Idempotent. On SlackError, every redaction stays stored."""
        redactions = list(pending.values())
        await self._wait_for_posts_in_flight(redactions)
        for channel_id in self._workspace.queue_channel_ids:  # A run's cards may be in several queues.
            await self._redact_cards(channel_id, [redaction for redaction in redactions if redaction.page_ids])
        for redaction in redactions:
            for channel_id, ts in redaction.approval_messages:
                await self._redact_message(channel_id, {"ts": ts}, "forgotten")
        await self._redact_dashboard([redaction for redaction in redactions if redaction.thread_timestamps])
        for raw_redaction, redaction in pending.items():
            await self._privacy_store.delete_pending_redaction(redaction.run_id, raw_redaction)

    async def _wait_for_posts_in_flight(self, redactions: list[PendingRedaction]) -> None:
        """A worker may have rendered a card or a feed batch before the run was erased."""
        if any(redaction.has_post_in_flight for redaction in redactions):
            await asyncio.sleep(IN_FLIGHT_POST_GRACE_SECONDS)
        state_key = build_state_key(self._workspace.dashboard_channel_id, "feed")
        batch_id = await self._privacy_store.read_feed_batch_id(state_key)
        for _ in range(JOB_LEASE_SECONDS * 10):
            if not batch_id or await self._privacy_store.read_feed_batch_id(state_key) != batch_id:
                return
            await asyncio.sleep(0.1)

    async def _redact_cards(self, channel: str, redactions: list[PendingRedaction]) -> None:
        redactions_by_page: dict[str, list[PendingRedaction]] = {}
        for redaction in redactions:
            for page_id in redaction.page_ids:
                redactions_by_page.setdefault(page_id, []).append(redaction)
        async for page in self._iterate_history(channel, redactions):
            for redaction in redactions_by_page.get(_get_post_id(page), ()):
                replies = self._iterate_bot_messages("conversations.replies", channel=channel, ts=page["ts"])
                notes = [note async for note in replies if note["ts"] != page["ts"]] if page.get("reply_count") else []
                for message in (page, *notes):
                    if redaction.post_ids is None or _is_listed(message, redaction.post_ids):
                        is_announced = message is page and redaction.was_with_staff
                        await self._redact_message(channel, message, "forgotten_open" if is_announced else "forgotten")

    async def _redact_message(self, channel_id: str, message: Json, phrase_key: str) -> None:
        text = self._phrases[phrase_key]
        if message.get("files"):
            for file in message["files"]:  # First, because only the message tells a later attempt about the file.
                await self._call_write_method("files.delete", file=file["id"])
            await self._call_write_method("chat.delete", channel=channel_id, ts=message["ts"])
        else:
            blocks = [build_context(build_plain_text(text))]
            await self._call_write_method(
                "chat.update", channel=channel_id, ts=message["ts"], text=escape_mrkdwn(text), blocks=blocks
            )
        self.counts["support"] += 1

    async def _redact_dashboard(self, redactions: list[PendingRedaction]) -> None:
        channel = self._workspace.dashboard_channel_id
        threads = {
            f"{redaction.run_id.partition(':')[0]}:{ts}"
            for redaction in redactions
            for ts in redaction.thread_timestamps
        }
        async for message in self._iterate_history(channel, redactions):
            blocks = self._redact_rows(message.get("blocks", []), threads, self._phrases["forgotten"])
            if blocks != message.get("blocks", []):
                await self._call_write_method(
                    "chat.update", channel=channel, ts=message["ts"], text=message["text"], blocks=blocks
                )
                self.counts["dashboard"] += 1

    async def _iterate_history(self, channel_id: str, redactions: list[PendingRedaction]) -> AsyncIterator[Json]:
        if redactions:
            oldest = max(int(min(redaction.opened_at for redaction in redactions)) - CLOCK_SKEW_SECONDS, 0)
            history = self._iterate_bot_messages("conversations.history", channel=channel_id, oldest=f"{oldest}.000000")
            async for message in history:
                yield message

    async def _iterate_bot_messages(self, method: str, **arguments: str) -> AsyncIterator[Json]:
        messages = self._slack_client.iterate_results(
            method, "messages", SLACK_TIMEOUT_SECONDS, include_all_metadata=True, **arguments
        )
        async for message in messages:
            if message.get("bot_id") == self._workspace.bot_id or message.get("user") == self._workspace.bot_user_id:
                yield message

    async def _call_write_method(self, method: str, **arguments: object) -> None:
        try:
            await self._slack_client.call_with_retry(method, SLACK_TIMEOUT_SECONDS, **arguments)
        except SlackError as error:
            if error.code not in ALREADY_DELETED_CODES:
                raise


def _get_post_id(message: Json) -> str:
    return str(message.get("metadata", {}).get("event_payload", {}).get("id"))


def _is_listed(message: Json, post_ids: tuple[str, ...]) -> bool:
    """An uploaded file has no metadata. Its title ends with the first six characters of its outbox item's id."""
    suffixes = tuple(f"({post_id[:6]})" for post_id in post_ids)
    titles = (file.get("title", "") for file in message.get("files", ()))
    return _get_post_id(message) in post_ids or any(title.endswith(suffixes) for title in titles)

"""The dependencies and operations that all listeners share."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress

from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.desk import Desk
from bot.engine.reply_drafts import UsageRecorder
from bot.engine.worker import Worker
from bot.logs import describe_error, log
from bot.runs.inbox import Action, Interaction
from bot.slack.client import SlackClient, SlackError
from bot.slack.directory import SlackDirectory
from bot.slack.views.blocks import format_mrkdwn_phrase
from bot.slack.workspace import Workspace
from bot.store import InboxDestination, Store
from bot.store.staff import compute_user_digest
from bot.tasks import Job, cancel_tasks


@dataclass
class ListenerContext:
    desk: Desk
    store: Store
    worker: Worker
    slack_client: SlackClient
    workspace: Workspace
    directory: SlackDirectory
    record_draft_usage: UsageRecorder
    _background_tasks: set[asyncio.Task[None]] = field(default_factory=set, init=False)

    def start_background_task(self, job: Job) -> None:
        """For work that only updates a view, and that would delay the acknowledgement. A crash may lose it."""
        task = asyncio.create_task(job)
        self._background_tasks.add(task)
        task.add_done_callback(self._finish_background_task)

    async def cancel_background_tasks(self) -> None:
        await cancel_tasks(*self._background_tasks)

    async def get_authorization_error(self, interaction: Interaction) -> str | None:
        """The phrase key that refuses a staff action, if any. The run's handler authorizes a named approver."""
        queue_name = interaction.payload.queue_name
        if interaction.payload.call_id:
            return None
        is_default_queue = queue_name == DEFAULT_QUEUE_NAME
        if not await self.is_queue_member(queue_name, interaction.user.id):
            return "staff_only" if is_default_queue else "queue_only"
        if interaction.action is Action.PASS and (colleague_id := interaction.selected_value):
            is_member = await self.is_queue_member(queue_name, colleague_id)
            if not is_member or (await self.directory.fetch_user(colleague_id)).is_bot:
                return "not_staff" if is_default_queue else "not_queue_member"
        return None

    async def enqueue_interaction(self, interaction: Interaction, deduplication_key: str) -> bool:
        """Returns False, and tells the user, if the run no longer exists."""
        channel_id, _, thread_ts = interaction.payload.run_id.partition(":")
        user_digest = compute_user_digest(interaction.user.id)
        destination = InboxDestination(channel_id, thread_ts, f"click {user_digest} {deduplication_key}")
        is_enqueued = await self.worker.enqueue_inbox_item(destination, interaction)
        if not is_enqueued:
            await self.post_ephemeral_phrase(interaction.channel_id, interaction.user.id, "thread_gone")
        return is_enqueued

    async def post_ephemeral_phrase(self, channel_id: str, user_id: str, phrase_key: str, **values: object) -> None:
        text = format_mrkdwn_phrase(self.desk, phrase_key, **values)
        with suppress(SlackError):
            await self.slack_client.call_once("chat.postEphemeral", channel=channel_id, user=user_id, text=text)

    async def is_staff(self, user_id: str) -> bool:
        """Whether the user is a member of any queue."""
        return bool(await self.fetch_user_queues(user_id))

    async def is_queue_member(self, queue_name: str, user_id: str) -> bool:
        return await self.directory.is_member(self.workspace.get_queue_channel_id(queue_name), user_id)

    async def fetch_user_queues(self, user_id: str) -> list[str]:
        """Refetches a queue's members only if the cached list has the user, to save conversations.members calls."""

        async def check_membership(queue_name: str) -> bool:
            cached_ids = await self.directory.fetch_member_ids(self.workspace.get_queue_channel_id(queue_name))
            return user_id in cached_ids and await self.is_queue_member(queue_name, user_id)

        return list(compress(self.desk.queues, await asyncio.gather(*map(check_membership, self.desk.queues))))

    def _finish_background_task(self, task: asyncio.Task[None]) -> None:
        self._background_tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            log.warning("view_update_failed", error=describe_error(error))

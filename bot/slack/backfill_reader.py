"""Reads missed messages from Slack in priority order, and passes them to the listener, which drops duplicates."""

from collections.abc import AsyncIterator

from bot.engine.periodic_jobs import PeriodicJob
from bot.logs import log
from bot.runs.ownership import Owner
from bot.slack.budget import CallPolicy, Priority, use_call_policy
from bot.slack.client import Json, SlackError
from bot.slack.listeners import SlackListeners
from bot.store.backfill import BackfillStore

READ_TIMEOUT_SECONDS = 600
CONVERSATION_TYPES = "public_channel,private_channel,im,mpim"


class BackfillReader:
    """A target is a channel id, or `channel_id:thread_ts`. It stays in Redis until it has been read."""

    def __init__(self, listeners: SlackListeners) -> None:
        self._listeners, self._workspace = listeners, listeners.workspace
        self._checkpoint = BackfillStore(listeners.store)

    async def read_pending_targets(self, job: PeriodicJob) -> None:
        open_run_ids = [
            run_id
            for owner in (Owner.BOT, Owner.WAITING, Owner.HUMAN)
            for run_id in (await self._listeners.store.query_index(owner))[0]
        ]
        latest_ts_by_channel = dict(run_id.split(":") for run_id in sorted(open_run_ids))

        def rank_target(target: str) -> tuple[bool, bool, str, bool]:
            """Help channels, then threads, then channels by their newest open run, then other channels, then DMs."""
            channel_id, _, thread_ts = target.partition(":")
            latest_ts = thread_ts or latest_ts_by_channel.get(channel_id, "")
            return target in self._workspace.help_channels, bool(thread_ts), latest_ts, not target.startswith("D")

        while True:
            if requests := await self._checkpoint.read_requests():
                await job.run_with_lease(self._plan_backfill(min(requests.values()), open_run_ids))
                await self._checkpoint.delete_requests(*requests)
            if not (since_by_target := await self._checkpoint.read_targets()):
                return
            target = max(since_by_target, key=rank_target)
            await job.run_with_lease(self._read_target(target, since_by_target[target]))
            await job.confirm_lease()
            await self._checkpoint.delete_target(target)

    async def _plan_backfill(self, since: float, open_run_ids: list[str]) -> None:
        log.info("backfill_started", since=since)
        channels = self._iterate_results(
            "users.conversations", "channels", types=CONVERSATION_TYPES, exclude_archived=True
        )
        channel_ids = {channel["id"] async for channel in channels} - set(self._workspace.staff_channel_ids)
        # A channel's history reveals the new replies of every other thread.
        oldest_root_ts = self._get_oldest_root_ts(since)
        unlisted_threads = [
            run_id
            for run_id in open_run_ids
            if run_id.partition(":")[0] not in channel_ids or run_id.partition(":")[2] <= oldest_root_ts
        ]
        await self._checkpoint.add_targets(dict.fromkeys([*channel_ids, *unlisted_threads], since))

    async def _read_target(self, target: str, since: float) -> None:
        channel_id, _, thread_ts = target.partition(":")
        try:
            if thread_ts:
                await self._read_thread(channel_id, thread_ts, since)
            else:
                await self._read_channel(channel_id, since)
        except SlackError as error:
            if error.kind != "target" or error.code == "invalid_cursor":
                raise

    async def _read_thread(self, channel_id: str, thread_ts: str, since: float) -> None:
        since_ts = _format_ts(since)
        replies = self._iterate_results(
            "conversations.replies", "messages", channel=channel_id, ts=thread_ts, oldest=since_ts
        )
        await self._handle_messages(channel_id, [reply async for reply in replies if reply["ts"] > since_ts])

    async def _read_channel(self, channel_id: str, since: float) -> None:
        since_ts, new_messages = _format_ts(since), []
        async for message in self._iterate_results(
            "conversations.history", "messages", channel=channel_id, oldest=self._get_oldest_root_ts(since)
        ):
            if message.get("latest_reply", "") > since_ts:
                await self._checkpoint.add_targets({f"{channel_id}:{message['ts']}": since})
            if message["ts"] > since_ts:
                new_messages.append(message)
            elif new_messages:  # History is newest first, so new requests need not wait for the older pages.
                await self._handle_messages(channel_id, new_messages)
                new_messages = []
        await self._handle_messages(channel_id, new_messages)

    async def _handle_messages(self, channel_id: str, messages: list[Json]) -> None:
        for message in sorted(messages, key=lambda message: message["ts"]):
            await self._listeners.handle_message_event(message | {"channel": channel_id})

    async def _iterate_results(self, method: str, result_key: str, /, **arguments: object) -> AsyncIterator[Json]:
        """The priority covers only the read: a run that a message starts inherits this task's context."""
        results = self._listeners.slack_client.iterate_results(method, result_key, READ_TIMEOUT_SECONDS, **arguments)
        while True:
            with use_call_policy(CallPolicy(lambda: Priority.BACKFILL)):
                result = await anext(results, None)
            if result is None:
                return
            yield result

    def _get_oldest_root_ts(self, since: float) -> str:
        """A reply is listed only under its thread's root message, which may be as old as any stored run."""
        retention = max(queue.config.retention for queue in self._listeners.desk.queues.values())
        return _format_ts(since - retention.total_seconds())


def _format_ts(timestamp: float) -> str:
    return f"{max(int(timestamp), 0)}.000000"

"""Reads a leased run's Slack thread when Redis may be behind it, and replays what the log lacks in `ts` order."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from bot.engine.dependencies import ThreadReader
from bot.logs import log
from bot.runs import recovery, reducers
from bot.runs.inbox import ForkedRequest, InboundMessage, InboxItem, MessageChange
from bot.runs.recovery import BotPost, ThreadContents
from bot.runs.unit_of_work import UnitOfWork
from bot.store import Lease, Store, WriteCommand
from bot.store.writes import build_deduplication_writes

ItemHandler = Callable[[InboxItem], Awaitable[None]]


class Reconciler:
    def __init__(
        self, unit_of_work: UnitOfWork, lease: Lease, store: Store, thread_reader: ThreadReader | None
    ) -> None:
        self._unit_of_work, self._store, self._thread_reader = unit_of_work, store, thread_reader
        self._run_id, self._marks, self._stored_marks = lease.run_id, lease.marks, replace(lease.marks)
        self._replayed_keys: list[str] = []

    def is_due(self, items: Sequence[InboxItem]) -> bool:
        marks, now = self._marks, self._unit_of_work.now
        outage_end = max(marks.gap_until, marks.lost_until)
        return self._thread_reader is not None and recovery.needs_reconciliation(
            self._run_id, outage_end, marks.reconciled_at, items, now
        )

    async def reconcile_run(self, items: Sequence[InboxItem], handle_item: ItemHandler) -> None:
        """Pass the inbox `items` to `handle_item`, merged with the thread's undelivered messages and changes."""
        assert self._thread_reader
        for item in items:
            if isinstance(item, ForkedRequest):  # It opens the run, under a root that may be the bot's own post.
                await handle_item(item)
        unit_of_work, marks, run = self._unit_of_work, self._marks, self._unit_of_work.run
        messages = [item for item in items if isinstance(item, InboundMessage)]
        root_ts = self._run_id.partition(":")[2]
        root_timestamps = {*(run.thread.root_timestamps or [root_ts]), *(message.thread_ts for message in messages)}
        contents = await self._thread_reader.fetch_threads(run.channel_id, root_timestamps)
        thread, unit_of_work.now = contents or ThreadContents(), self._store.clock()
        entries = list(reducers.parse_log_entries(await self._store.read_log(self._run_id)))

        # Without a loss, a thread that has no run starts at the inbox's first message: anything earlier was erased.
        is_after_loss = max(float(root_ts), marks.reconciled_at) < marks.lost_until
        first_ts = run.thread.first_message_ts or (
            root_ts if is_after_loss else min((message.ts for message in messages), default=root_ts)
        )
        posts = recovery.find_unlogged_posts(thread.posts, entries, first_ts)
        if posts and float(posts[-1].ts) > max(marks.lost_until, marks.reconciled_at):
            log.warning("data_loss_detected", run=self._run_id)
            await self._store.recovery.record_gap(lost_since=run.thread.last_activity_at or float(first_ts))
            marks.lost_until, is_after_loss = unit_of_work.now, True

        messages = self._merge_messages(messages, thread, first_ts)
        last_post = await self._replay_thread(messages, posts, is_after_loss, handle_item)
        changed_timestamps = {item.ts for item in items if isinstance(item, MessageChange)}
        entries += [change.entry for change in unit_of_work.changes]
        for change in recovery.find_missed_changes(thread, entries, unit_of_work.now):
            if change.ts not in changed_timestamps:
                await handle_item(change)

        if contents is None and unit_of_work.run.conversation.turn.is_open:
            recovery.escalate_recovered_run(
                unit_of_work, "Slack did not return this thread's replies. Check whether it needs a reply."
            )
        elif not run.participants.requester and not thread.posts and await self._may_have_joined_another_run():
            recovery.escalate_recovered_run(
                unit_of_work, "This message may have been answered in an earlier thread of the DM."
            )
        elif unit_of_work.run.participants.requester:
            is_marked_resolved = thread.is_marked_resolved and is_after_loss
            recovery.finish_reconciliation(unit_of_work, last_post, is_marked_resolved, marks.is_unverified)
        if unit_of_work.run.is_waiting_for("recovered"):
            marks.is_unverified = False  # Staff have been told, so a hand-back is their decision to proceed.
        for item in items:
            if not isinstance(item, InboundMessage | ForkedRequest):
                await handle_item(item)
        marks.reconciled_at = max(self._store.clock(), marks.gap_until, marks.lost_until)

    def _merge_messages(
        self, inbox_messages: list[InboundMessage], thread: ThreadContents, first_ts: str
    ) -> list[InboundMessage]:
        """The inbox's messages, each with its current text, plus the thread's that the run has not received."""
        merged = {message.ts: message for message in inbox_messages}
        for key, message in thread.messages:
            if message.ts in merged:
                merged[message.ts] = merged[message.ts].but(text=message.text)
            elif message.ts > self._unit_of_work.run.thread.last_message_ts and message.ts >= first_ts:
                merged[message.ts] = message
                self._replayed_keys.append(key)
        return list(merged.values())

    async def _replay_thread(
        self, messages: list[InboundMessage], posts: list[BotPost], is_after_loss: bool, handle_item: ItemHandler
    ) -> BotPost | None:
        """Replay `messages` and the unlogged `posts`, and return the newest post that was replayed."""
        unit_of_work, marks = self._unit_of_work, self._marks

        async def replay_items(items: Sequence[InboundMessage | BotPost]) -> None:
            for item in items:
                if isinstance(item, InboundMessage):
                    await handle_item(item)
                elif unit_of_work.run.participants.requester:
                    recovery.record_post(unit_of_work, item)

        new_posts = [post for post in posts if float(post.ts) > marks.reconciled_at]
        timeline: list[InboundMessage | BotPost] = [*messages, *new_posts]
        timeline.sort(key=lambda item: item.ts)
        before_loss = [item for item in timeline if float(item.ts) < marks.lost_until]
        await replay_items(before_loss)
        # A top-level message can join a run after the post that answered it was replayed.
        run = unit_of_work.run
        repeated_posts = [
            post
            for post in posts
            if run.is_reply_owed and post not in new_posts and post.ts > run.request.latest_message_ts
        ]
        await replay_items(repeated_posts)
        if (is_after_loss or before_loss) and recovery.is_owed_reply(unit_of_work.run):
            marks.is_unverified = True
        await replay_items(timeline[len(before_loss) :])
        return max([*new_posts, *repeated_posts], default=None)

    async def _may_have_joined_another_run(self) -> bool:
        """A top-level DM joins the run that staff hold, and is answered in that run's thread. The alias may be lost."""
        assert self._thread_reader
        run = self._unit_of_work.run
        if not (self._marks.is_unverified and run.thread.channel_kind == "dm"):
            return False
        return await self._thread_reader.has_later_reply_in_earlier_thread(run.channel_id, run.thread.first_message_ts)

    def build_writes(self) -> list[WriteCommand]:
        """The writes that must join the run's next commit."""
        if not recovery.is_owed_reply(self._unit_of_work.run):
            self._marks.is_unverified = False
        writes = build_deduplication_writes(self._run_id, self._replayed_keys)
        return writes if self._marks == self._stored_marks else [*writes, self._marks.build_write(self._run_id)]

    def confirm_writes(self) -> None:
        self._stored_marks, self._replayed_keys = replace(self._marks), []

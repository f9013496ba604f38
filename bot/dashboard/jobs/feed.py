"""Posts the queued feed rows in batches."""

import json
import secrets
from dataclasses import dataclass

from bot.analytics import routing_feed
from bot.analytics.private_queues import list_private_agent_queues
from bot.dashboard.views.feed import MAX_COMPACT_ROWS, render_fallbacks
from bot.desk.desk import Desk
from bot.slack.client import SlackError
from bot.slack.directory import SlackDirectory
from bot.slack.periodic_jobs import SlackJob
from bot.slack.workspace import Workspace
from bot.store import Store
from bot.store.feed import FeedQueueEntry, FeedStore

# Ten seconds of posts. A larger backlog gets one post, which counts the rows that it cannot list.
MAX_LISTED_BACKLOG_ROWS = 10 * MAX_COMPACT_ROWS
MAX_ENTRIES_PER_SHARD = 2_000


@dataclass
class FeedJob:
    desk: Desk
    store: Store
    workspace: Workspace
    directory: SlackDirectory

    async def post_queued_rows(self, job: SlackJob) -> None:
        has_more = True
        while has_more and (queue := await routing_feed.read_feed_queue(self.store, MAX_ENTRIES_PER_SHARD)):
            # The batch is saved before it is posted, so that a retry by any worker searches for the same post id.
            if not job.state.get("batch"):
                batch = queue[:MAX_COMPACT_ROWS] if len(queue) <= MAX_LISTED_BACKLOG_ROWS else queue
                last_ids = {entry.shard_index: entry.stream_id for entry in batch}
                await job.save_state(batch=secrets.token_hex(8), ends=json.dumps(last_ids))
            last_ids = {int(shard): tuple(stream_id) for shard, stream_id in json.loads(job.state["ends"]).items()}
            batch = [entry for entry in queue if entry.stream_id <= last_ids.get(entry.shard_index, ())]
            if rows := await job.run_with_lease(self._read_redacted_rows(batch)):
                await self._post_batch(job, rows)
            await FeedStore(self.store).delete_entries(batch)
            await job.save_state(batch="")
            has_more = len(batch) < len(queue) or len(queue) >= MAX_ENTRIES_PER_SHARD

    async def _read_redacted_rows(self, batch: list[FeedQueueEntry]) -> list[routing_feed.FeedRow]:
        """A channel may have been made private since its run was opened.

        That lookup may be slow, so it comes first: `forget` or a deletion in the meantime still applies to the rows.
        """
        channels = {entry.run_id.partition(":")[0] for entry in batch if not entry.run_id.startswith("D")}
        private_channels = {channel for channel in channels if await self.directory.is_private_channel(channel)}
        rows = []
        for row in await routing_feed.read_feed_rows(self.store, batch):
            agent_names = [row.agent, *(name for step in row.route_steps for name in (step.source, step.target))]
            if list_private_agent_queues(agent_names, self.desk):  # The run may not have entered that queue yet.
                row = row.restrict(row.run_alias)
            rows.append(row.remove_text().but(is_private=True) if row.channel_id in private_channels else row)
        return rows

    async def _post_batch(self, job: SlackJob, rows: list[routing_feed.FeedRow]) -> None:
        """Slack has size limits that it does not publish, and one refused post must not stop the feed."""
        for message in render_fallbacks(rows, self.desk, self.workspace):
            try:
                await job.post_once(f"feed {job.state['batch']}", message)
                return
            except SlackError as error:
                if error.kind != "payload":
                    raise

"""Posts one mention for all the pages and reminders that a queue deferred."""

from dataclasses import dataclass
from itertools import groupby

from bot.desk.desk import Desk
from bot.logs import log
from bot.runs.ownership import Owner
from bot.slack.budget import Priority
from bot.slack.client import Json, SlackError
from bot.slack.periodic_jobs import SlackJob
from bot.slack.posting import ChannelPoster
from bot.slack.views import blocks
from bot.slack.workspace import Workspace
from bot.store import Store
from bot.store.pings import DeferredPing, PingStore

MAX_LINKED_CARDS = 20
NEW_CARDS_PHRASE_KEY = "grouped_pages"
GROUPED_PHRASE_KEYS = {  # By the phrase key of a single page.
    "paged_again": NEW_CARDS_PHRASE_KEY,
    "reminder": "grouped_reminders",
    "passed_to_you": "grouped_passes",
    "sla_warning_first_response": "grouped_sla_warnings",
    "sla_warning_resolution": "grouped_sla_warnings",
    "sla_breach_first_response": "grouped_sla_breaches",
    "sla_breach_resolution": "grouped_sla_breaches",
}
OWNERS_BY_GROUPED_PHRASE_KEY = {  # A run with any other owner is left out of the post.
    NEW_CARDS_PHRASE_KEY: (Owner.WAITING,),
    "grouped_reminders": (Owner.WAITING,),
    "grouped_passes": (Owner.HUMAN,),
    "grouped_sla_warnings": (Owner.WAITING, Owner.HUMAN),
    "grouped_sla_breaches": (Owner.WAITING, Owner.HUMAN),
}


@dataclass
class GroupedPingJob:
    desk: Desk
    store: Store
    workspace: Workspace
    poster: ChannelPoster

    async def run_periodically(self, interval_seconds: float) -> None:
        job = SlackJob("pings", self.store, self.poster, self.workspace.support_channel_id, interval_seconds)
        job.priority = Priority.PAGE
        await job.run_periodically(self._post_due_groups)

    async def _post_due_groups(self, job: SlackJob) -> None:
        ping_store = PingStore(self.store)
        deferred_pings = await ping_store.read_deferred_pings()
        # A batch is fixed before it is sent, so that a retry searches for the same post.
        if page_ids := job.state.get("batch", "").split():
            batch = [ping for ping in deferred_pings if ping.page_id in page_ids]
            await self._post_batch(job, page_ids[0], batch)
            return
        for group, pings in groupby(deferred_pings, key=lambda ping: ping.group):
            batch = list(pings)
            if await ping_store.acquire_ping(group, f"summary {batch[0].page_id}", is_summary=True):
                await job.save_state(batch=" ".join(ping.page_id for ping in batch))
                await self._post_batch(job, batch[0].page_id, batch)

    async def _post_batch(self, job: SlackJob, batch_id: str, batch: list[DeferredPing]) -> None:
        owners = OWNERS_BY_GROUPED_PHRASE_KEY[batch[0].group.phrase_key] if batch else ()
        open_run_ids = {run_id for owner in owners for run_id in (await self.store.query_index(owner))[0]}
        if pings := [ping for ping in batch if ping.run_id in open_run_ids]:
            try:
                await job.post_once(f"pings {batch_id}", self._render_pings(pings), pings[0].group.channel_id)
            except SlackError as error:
                if error.kind != "target":
                    raise
                log.error("grouped_ping_dropped", error=error.code)  # One channel must not block the other queues.
        await PingStore(self.store).delete_deferred_pings(batch)
        await job.save_state(batch="")

    def _render_pings(self, pings: list[DeferredPing]) -> Json:
        """The message holds only links, so `forget` has nothing to redact in it."""
        group, card_timestamps = pings[0].group, list(dict.fromkeys(ping.card_ts for ping in pings))
        links = [
            f"<{self.workspace.build_permalink(group.channel_id, ts)}|{number}>"
            for number, ts in enumerate(card_timestamps[:MAX_LINKED_CARDS], 1)
        ]
        phrase = blocks.format_mrkdwn_phrase(
            self.desk,
            group.phrase_key,
            queue=self.desk.get_queue_display_name(group.queue_name),
            count=len(card_timestamps),
            links=blocks.Markup(" ".join(links)),
        )
        return {"text": " ".join([*map(blocks.format_mention, group.mentions), phrase])}

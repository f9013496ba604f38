"""Sends what staff see: cards, pages, and the notes and files under a card."""

from functools import partial

from bot.engine.transport import Delivered, DeliveryResult, LeasedRun, PermanentFailure
from bot.logs import describe_error, log
from bot.runs import escalations
from bot.runs.outbox import CardFile, CardNote, CardUpdate, OutboxItem, Page
from bot.runs.state import Card, Run
from bot.runs.timers import SECONDS_PER_DAY
from bot.slack.budget import Priority
from bot.slack.client import Json, SlackError
from bot.slack.grouped_pings import GROUPED_PHRASE_KEYS, NEW_CARDS_PHRASE_KEY, OWNERS_BY_GROUPED_PHRASE_KEY
from bot.slack.posting import PostTarget
from bot.slack.transports.base import SlackTransport, build_post_target
from bot.slack.views import blocks, cards
from bot.store.pings import DeferredPing, PingGroup, PingStore

OUTAGE_MENTION_INTERVAL_SECONDS = 900
PING_BURST_SIZE = 3
PING_INTERVAL_SECONDS = 60
REMINDER_INTERVAL_FACTOR = 0.9  # Of `remind_after`. Below 1, so that a lone card's reminders are never deferred.
FILE_RETRY_TIMEOUT_SECONDS = 600


class CardTransport(SlackTransport):
    item_types = (Page, CardUpdate, CardNote, CardFile)

    async def deliver_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        assert isinstance(item, Page | CardUpdate | CardNote | CardFile)
        card = leased_run.run.find_card(item.card_number)
        if card is None or not (card.ts or isinstance(item, Page)):
            return PermanentFailure("card_forgotten")
        if card.queue_name not in self.desk.queues:
            return PermanentFailure("queue_removed")  # The default queue's channel may not be allowed to see it.
        target = build_post_target(item, leased_run.run, self.workspace.get_queue_channel_id(card.queue_name), card.ts)
        match item:
            case Page():
                return await self._send_page(
                    item, card, target._replace(thread_ts=None), leased_run, is_outcome_unknown
                )
            case CardNote():
                render = partial(cards.render_card_note, item)
                return await self.post_item(target, leased_run, is_outcome_unknown, Priority.NOTE, render)
            case CardFile():
                return await self.copy_file(item.file, target, is_outcome_unknown)
            case CardUpdate():
                return await self._update_card(item, target.channel_id, leased_run)

    def should_retry(self, item: OutboxItem, error: SlackError) -> bool:
        if isinstance(item, CardFile) and self.store.clock() - item.queued_at > FILE_RETRY_TIMEOUT_SECONDS:
            return False
        return isinstance(item, Page) or super().should_retry(item, error)  # A page waits until the cause is fixed.

    async def send_alert(self, run_id: str) -> None:
        """The fallback alert for a run that cannot page through its own outbox. It repeats once a day."""
        link = blocks.Markup(f"<{self.workspace.build_permalink(*run_id.split(':'))}|{run_id}>")
        mentions = map(blocks.format_mention, self.desk.config.on_call)
        text = " ".join([*mentions, blocks.format_mrkdwn_phrase(self.desk, "run_unreadable", link=link)])
        now, channel_id = self.store.clock(), self.workspace.support_channel_id
        post_id = f"alarm {run_id} {now // SECONDS_PER_DAY:.0f}"
        try:
            if not await self.poster.find_posted_copies(channel_id, post_id, now - SECONDS_PER_DAY):
                await self.poster.post_message(channel_id, post_id, text=text)
        except SlackError as error:
            log.error("alarm_failed", run=run_id, error=describe_error(error))

    async def _update_card(self, update: CardUpdate, channel_id: str, leased_run: LeasedRun) -> DeliveryResult:
        await self.client.reserve_call("chat.update")
        run = leased_run.run  # Read after the wait, which can be long.
        if not ((card := run.find_card(update.card_number)) and card.ts):
            return PermanentFailure("card_forgotten")
        message = cards.render_card(run, card, self.desk, self.workspace, self.store.clock())
        await self.client.send_reserved_call("chat.update", channel=channel_id, ts=card.ts, **message)
        return Delivered()

    async def _send_page(
        self, page: Page, card: Card, target: PostTarget, leased_run: LeasedRun, is_outcome_unknown: bool
    ) -> DeliveryResult:
        run, ping_store, key = leased_run.run, PingStore(self.store), page.deduplication_key
        may_mention = not key or await self.store.acquire_once(key, run.id, OUTAGE_MENTION_INTERVAL_SECONDS)
        group = self._get_ping_group(page, card, run, target.channel_id) if may_mention else None
        if group is None or await ping_store.acquire_ping(group, page.id):
            return await self._post_page(page, target, leased_run, is_outcome_unknown, may_mention)
        result: DeliveryResult = Delivered()  # Any other deferred page has no post of its own.
        if group.phrase_key == NEW_CARDS_PHRASE_KEY:
            result = await self._post_page(page, target, leased_run, is_outcome_unknown, may_mention=False)
        if isinstance(result, Delivered):
            await ping_store.defer_ping(DeferredPing(group, card.ts or result.ts, page.id, run.id))
        return result

    def _get_ping_group(self, page: Page, card: Card, run: Run, channel_id: str) -> PingGroup | None:
        """None for a page that is never deferred."""
        mentions, owner = escalations.get_page_mentions(run, page), run.ownership.owner
        phrase_key = GROUPED_PHRASE_KEYS.get(page.phrase_key) if card.ts else NEW_CARDS_PHRASE_KEY
        if not (mentions and phrase_key) or run.queue.priority == "urgent":
            return None
        if owner is not page.expected_owner or owner not in OWNERS_BY_GROUPED_PHRASE_KEY[phrase_key]:
            return None
        if phrase_key == "grouped_reminders":
            remind_after = self.desk.get_queue(card.queue_name).config.remind_after
            interval_seconds = remind_after.total_seconds() * REMINDER_INTERVAL_FACTOR
            return PingGroup(channel_id, card.queue_name, mentions, phrase_key, interval_seconds, 1)
        return PingGroup(channel_id, card.queue_name, mentions, phrase_key, PING_INTERVAL_SECONDS, PING_BURST_SIZE)

    async def _post_page(
        self, page: Page, target: PostTarget, leased_run: LeasedRun, is_outcome_unknown: bool, may_mention: bool
    ) -> DeliveryResult:
        def get_priority() -> Priority:
            return Priority.URGENT_PAGE if leased_run.run.queue.priority == "urgent" else Priority.PAGE

        render = partial(self._render_page, page, leased_run, may_mention)
        try:
            return await self.post_item(target, leased_run, is_outcome_unknown, get_priority, render)
        except SlackError as error:
            if error.kind != "payload":
                raise
        return await self.post_item(target, leased_run, False, get_priority, partial(render, is_minimal=True))

    def _render_page(
        self, page: Page, leased_run: LeasedRun, may_mention: bool, is_minimal: bool = False
    ) -> Json | None:
        run, desk, workspace = leased_run.run, self.desk, self.workspace
        card, is_current = run.find_card(page.card_number), run.ownership.owner is page.expected_owner
        mentions = escalations.get_page_mentions(run, page) if may_mention and is_current else ()
        if card is None:
            return None
        if not card.ts and is_minimal:
            return cards.render_minimal_card(run, card, desk, workspace, mentions)
        if not card.ts:
            return cards.render_card(run, card, desk, workspace, self.store.clock(), mentions)
        if is_current and (may_mention or page.phrase_key == "paged_again"):
            return cards.render_follow_up_page(run, page, card.ts, mentions, desk, workspace)
        return None

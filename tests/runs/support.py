"""Drives one run through the pure handlers and timers, with no Redis, Slack or model."""

from datetime import UTC, datetime
from itertools import count

from bot.desk.config.models import DeskConfig
from bot.desk.desk import Desk
from bot.desk.users import User
from bot.runs import timers
from bot.runs.handlers import deliveries, interactions, messages, turns
from bot.runs.inbox import Action, ControlPayload, EnrichedMessage, InboundMessage, Interaction
from bot.runs.reducers import create_empty_run
from bot.runs.unit_of_work import UnitOfWork
from handoff import Agent, Team
from handoff.events import Stopped
from tests.harness import DESK_CONFIG, merge_config

MINUTE, HOUR, DAY = 60, 3600, 86400
MONDAY_NOON = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()
REQUESTER = User(id="U0REQUESTER", name="Requester", audience="members")
STAFF = User(id="U0STAFF", name="Staff", audience="members")


class RunDriver:
    """Each outbox item is delivered at once and kept in `sent_items`, with the time at which it was queued."""

    def __init__(self, config=None, channel_kind="dm"):
        desk_config = DeskConfig.model_validate(merge_config(DESK_CONFIG, config or {}))
        desk = Desk(desk_config, Team(Agent(name="triage", instructions="Route.", model=object())))
        item_ids, self.channel_kind, self.sent_items = count(), channel_kind, []
        run = create_empty_run(f"D0:{MONDAY_NOON:.6f}")
        self.unit_of_work = UnitOfWork(desk, run, MONDAY_NOON, lambda: str(next(item_ids)))

    @property
    def run(self):
        return self.unit_of_work.run

    @property
    def now(self):
        return self.unit_of_work.now

    def send_message(self, text, is_top_level=False):
        ts = f"{self.now + self.run.event_count / 1e6:.6f}"
        message = InboundMessage(
            channel_id="D0",
            ts=ts,
            thread_ts=ts if is_top_level else self.run.thread_ts,
            channel_kind=self.channel_kind,
            user_id=REQUESTER.id,
            text=text,
        )
        if not self.run.is_opened:
            messages.open_run(self.unit_of_work, EnrichedMessage(message, REQUESTER), True, [])
        messages.handle_message(self.unit_of_work, EnrichedMessage(message, REQUESTER))
        self.flush_outbox()

    def record_turn_events(self, *events):
        turns.record_turn_events(self.unit_of_work, events)
        self.flush_outbox()

    def open_escalated_run(self, priority="normal"):
        self.send_message("My laptop does not start.")
        self.record_turn_events(Stopped(code="ESCALATED", attributes={"priority": priority}))

    def click_card(self, action, **fields):
        card = self.run.open_card
        payload = ControlPayload(run_id=self.run.id, card_number=card.number, queue_name=card.queue_name)
        interaction = Interaction(action=action, user=STAFF, payload=payload, channel_id="C0", **fields)
        interactions.handle_interaction(self.unit_of_work, interaction)
        self.flush_outbox()

    def reply_as_staff(self, text="Try another charger."):
        self.click_card(Action.REPLY, text=text)

    def advance_clock(self, seconds):
        """Fire each timer at its own due time, as a worker does."""
        unit_of_work, end = self.unit_of_work, self.now + seconds
        while unit_of_work.now < end:
            due_times = [timer.due_at for timer in timers.derive_timers(self.run, unit_of_work.desk)]
            unit_of_work.now = max(self.now, min([end, *due_times]))
            self.flush_outbox()

    def flush_outbox(self):
        timers.fire_due_timers(self.unit_of_work)
        while self.run.outbox.pending_items:
            self.sent_items.append(item := self.run.outbox.pending_items[0])
            deliveries.handle_item_sent(self.unit_of_work, item, ts=f"{self.now:.6f}")
            timers.fire_due_timers(self.unit_of_work)

    def get_send_times(self, phrase_key):
        """When each page or notice with `phrase_key` was queued, in seconds after the run opened."""
        items = [item for item in self.sent_items if getattr(item, "phrase_key", None) == phrase_key]
        return [round(item.queued_at - MONDAY_NOON) for item in items]

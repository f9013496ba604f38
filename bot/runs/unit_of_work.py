"""Collects a run's new events. Nothing reaches Redis or Slack until the run processor commits them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from bot.desk.desk import Desk
from bot.runs.events import Event, LogEntry, OutboxItemQueued
from bot.runs.outbox import BotMessage, OutboxItem
from bot.runs.reducers import apply_entry, create_empty_run, parse_log_entries
from bot.runs.state import Run


class StateChange(NamedTuple):
    before: Run
    entry: LogEntry
    after: Run


@dataclass
class UnitOfWork:
    desk: Desk
    run: Run
    now: float
    generate_id: Callable[[], str]
    changes: list[StateChange] = field(default_factory=list)

    def record_event(self, event: Event) -> None:
        entry = LogEntry(timestamp=self.now, event=event)
        self.changes.append(StateChange(self.run, entry, apply_entry(self.run, entry)))
        self.run = self.changes[-1].after

    def enqueue_outbox_item(self, item: OutboxItem) -> None:
        item = item.but(id=self.generate_id(), queued_at=self.now)
        if isinstance(item, BotMessage):
            item = item.but(ownership_epoch=self.run.ownership.ownership_epoch)
        self.record_event(OutboxItemQueued(item=item))

    def roll_back_to(self, change_count: int) -> None:
        """Discard all but the first `change_count` uncommitted changes."""
        if change_count < len(self.changes):
            self.run = self.changes[change_count].before
            del self.changes[change_count:]


def replay_log(run_id: str, log_entries: Iterable[bytes]) -> Iterator[StateChange]:
    run = create_empty_run(run_id)
    for entry in parse_log_entries(log_entries):
        change = StateChange(run, entry, apply_entry(run, entry))
        run = change.after
        yield change

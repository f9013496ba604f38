"""The interface between the outbox dispatcher and the systems that receive outbox items."""

from typing import NamedTuple, Protocol

from bot.runs.events import Event
from bot.runs.outbox import DuplicateCheck, OutboxItem
from bot.runs.state import Run


class Delivered(NamedTuple):
    ts: str = ""
    duplicate_check: DuplicateCheck | None = None
    events: tuple[Event, ...] = ()  # Events that result from the delivery. They are committed with OutboxItemSent.


class RetryableFailure(NamedTuple):
    reason: str
    retry_after_seconds: float = 1
    is_outcome_unknown: bool = False  # The item may have been delivered.


class PermanentFailure(NamedTuple):
    reason: str


class ThreadDeleted(NamedTuple):
    thread_ts: str


DeliveryResult = Delivered | RetryableFailure | PermanentFailure | ThreadDeleted


class LeaseGuard(Protocol):
    """Keeps a worker that has lost its lease, on a run or a periodic job, from causing side effects."""

    def holds_lease(self) -> bool:
        """Whether the lease is certainly still valid. It makes no request, so call it just before a write."""

    async def confirm_lease(self) -> None:
        """Return once the store has confirmed the lease and, for a run, its whole inbox has been handled."""


class LeasedRun(LeaseGuard, Protocol):
    @property
    def run(self) -> Run:
        """The current state. It can change across any `await`."""


class Transport(Protocol):
    @property
    def item_types(self) -> tuple[type[OutboxItem], ...]: ...

    async def send_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        """Make one attempt. If `is_outcome_unknown`, an earlier attempt may have succeeded, so search for it first."""

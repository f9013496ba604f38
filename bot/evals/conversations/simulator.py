"""Runs one conversation through the real engine, on an in-memory store, with a transport that only records."""

from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, get_args

from bot.desk.desk import Desk
from bot.desk.users import User
from bot.engine.dependencies import EngineDependencies
from bot.engine.rate_limiter import RateLimiter
from bot.engine.run_processor import RunProcessor
from bot.engine.transport import Delivered, LeasedRun
from bot.runs.events import Event
from bot.runs.inbox import EnrichedMessage, InboundMessage
from bot.runs.outbox import Answer, OutboxItem
from bot.runs.reducers import parse_log_entries
from bot.runs.state import Run
from bot.store import InboxDestination, Store
from handoff import File

LEASE_SECONDS = 86400  # No worker renews the lease, so it must outlast any turn.
TURNS_PER_MINUTE = 1_000_000
CHANNEL_ID = "DTEST"


class TurnResult(NamedTuple):
    run: Run  # After the turn.
    events: list[Event]
    answers: list[Answer]  # As delivered. A long answer has several parts.

    @property
    def reply(self) -> str:
        return "\n".join(answer.text for answer in self.answers)


@dataclass
class RecordingTransport:
    item_types: tuple[type[OutboxItem], ...] = get_args(get_args(OutboxItem)[0])
    items: list[OutboxItem] = field(default_factory=list)

    async def send_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> Delivered:
        self.items.append(item)
        return Delivered(ts=f"{len(self.items)}.000000")


@dataclass
class FixedAuthorEnricher:
    author: User

    async def enrich_message(self, message: InboundMessage) -> EnrichedMessage:
        return EnrichedMessage(message, self.author)

    async def expand_text(self, text: str, files: tuple[File, ...]) -> str:
        return text

    async def is_private_channel(self, message: InboundMessage) -> bool:
        return True

    async def fetch_thread_history(self, message: InboundMessage, /) -> list[EnrichedMessage]:
        return []


class ConversationSimulator:
    """One requester's DM thread. `store` must be empty, and have `LEASE_SECONDS` as its lease duration."""

    def __init__(self, desk: Desk, store: Store, requester: User) -> None:
        self._store = store
        self._requester = requester
        self._transport = RecordingTransport()
        self._dependencies = EngineDependencies(
            desk, store, FixedAuthorEnricher(requester), [self._transport], RateLimiter(TURNS_PER_MINUTE), _ignore_alert
        )
        seconds = int(store.clock())
        self._timestamps = (f"{seconds}.{index:06}" for index in count(1))
        self._thread_ts = f"{seconds}.000001"
        self.run_id = f"{CHANNEL_ID}:{self._thread_ts}"

    async def send_message(self, text: str) -> TurnResult:
        """Return once the engine has released the run, which is when the turn has ended and its posts are sent."""
        ts = next(self._timestamps)
        message = InboundMessage(
            channel_id=CHANNEL_ID,
            ts=ts,
            thread_ts=self._thread_ts,
            channel_kind="dm",
            user_id=self._requester.id,
            text=text,
            can_open_run=True,
        )
        destination = InboxDestination(CHANNEL_ID, self._thread_ts, deduplication_key=ts, if_run_missing="open")
        serialized_message = message.model_dump_json().encode()
        _, _, lease = await self._store.enqueue_inbox_item(destination, serialized_message, acquire_lease=True)
        assert lease, "The previous turn did not release the run."
        processor = RunProcessor(self._dependencies, lease)
        start_index = processor.run.event_count
        self._transport.items.clear()
        await processor.process_run()
        events = [entry.event for entry in parse_log_entries(await self._store.read_log(self.run_id, start_index))]
        return TurnResult(processor.run, events, [item for item in self._transport.items if isinstance(item, Answer)])


async def _ignore_alert(run_id: str) -> None:
    """Only a worker sends alerts, and a simulation has none."""

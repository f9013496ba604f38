"""The interfaces that the engine depends on. `bot.service` supplies the Slack implementations."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from bot.desk.desk import Desk
from bot.engine.projections import Projection
from bot.engine.rate_limiter import RateLimiter
from bot.engine.speculation import SpeculationPolicy
from bot.engine.transport import Transport
from bot.runs.inbox import EnrichedMessage, InboundMessage
from bot.runs.outbox import OutboxItem
from bot.runs.recovery import ThreadContents
from bot.store import Store
from bot.tasks import LoopPacer
from handoff import File

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer


class MessageEnricher(Protocol):
    """Supplies what a message event omits."""

    async def enrich_message(self, message: InboundMessage) -> EnrichedMessage: ...
    async def expand_text(self, text: str, files: tuple[File, ...]) -> str: ...
    async def is_private_channel(self, message: InboundMessage) -> bool: ...
    async def fetch_thread_history(self, message: InboundMessage, /) -> list[EnrichedMessage]: ...


class ThreadReader(Protocol):
    """Reads what a thread shows, so that the reconciler can compare it with the log."""

    async def fetch_threads(self, channel_id: str, root_timestamps: Iterable[str]) -> ThreadContents | None: ...
    async def has_later_reply_in_earlier_thread(self, channel_id: str, ts: str) -> bool: ...


@dataclass
class EngineDependencies:
    desk: Desk
    store: Store
    enricher: MessageEnricher
    transports: Sequence[Transport]
    rate_limiter: RateLimiter
    send_alert: Callable[[str], Awaitable[None]]  # Takes the id of a run that cannot page through its own outbox.
    projections: Sequence[Projection] = ()
    thread_reader: ThreadReader | None = None
    tracer: "Tracer | None" = None
    speculation_policy: SpeculationPolicy | None = None
    wake_up_pacer: LoopPacer = field(default_factory=LoopPacer)

    @cached_property
    def transports_by_item_type(self) -> dict[type[OutboxItem], Transport]:
        return {item_type: transport for transport in self.transports for item_type in transport.item_types}

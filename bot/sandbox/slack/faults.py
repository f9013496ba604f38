"""Fault injection settings for the fake Slack."""

from dataclasses import dataclass, field
from random import Random


@dataclass
class Fault:
    """`kind` is a Slack error code, an HTTP status, "lost", "slow" or "hang".

    "lost": the call takes effect, and the connection drops before the response. "slow": the call takes effect after
    `seconds`, even if the caller has timed out. "hang": no effect and no response.
    """

    kind: str | int
    seconds: float = 1  # also the Retry-After of a 429
    remaining_count: float = 1
    method: str = "*"
    channel: str | None = None


RANDOM_FAULTS = [Fault(429), Fault(502), Fault("lost"), Fault("slow"), Fault("internal_error")]


@dataclass
class FaultSettings:
    random: Random
    rate: float = 0  # probability that a call gets a random fault, and that an event is delivered twice
    exempt_methods: set[str] = field(default_factory=set)  # methods that never get a random fault
    drop_events: bool = False
    event_jitter_seconds: float = 0  # maximum random delay per event, which reorders events
    short_pages: bool = False  # list methods return 0 to 2 items per page
    scheduled_faults: list[Fault] = field(default_factory=list)

    def should_inject_fault(self) -> bool:
        return self.rate > 0 and self.random.random() < self.rate

    def take_scheduled_fault(self, *method_patterns: str, channel: str | None = None) -> Fault | None:
        for fault in self.scheduled_faults:
            if fault.remaining_count > 0 and fault.method in method_patterns and fault.channel in (channel, None):
                fault.remaining_count -= 1
                return fault
        return None

    def take_next_fault(self, method: str, channel: str | None) -> Fault | None:
        if fault := self.take_scheduled_fault(method, "*", channel=channel):
            return fault
        if method not in self.exempt_methods and self.should_inject_fault():
            return self.random.choice(RANDOM_FAULTS)
        return None

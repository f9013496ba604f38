"""The part of a run's state that lets counters and feed rows be derived from one event at a time."""

from dataclasses import dataclass
from zlib import crc32


@dataclass(frozen=True, slots=True)
class Correction:
    """One use of Wrong team that has not been undone."""

    text_checksum: int  # Of the misrouted text.
    wrong_team: str
    right_team: str
    queue_name: str
    timestamp: float


@dataclass(frozen=True, slots=True)
class ReportingState:
    counted_agents: tuple[str, ...] = ()  # The agents whose `requests` include this run.
    counted_queues: tuple[str, ...] = ()
    failed_tools: tuple[str, ...] = ()  # Of the open turn, or else the last one.
    corrections: tuple[Correction, ...] = ()  # Oldest first.

    def find_corrections(self, misrouted_text: str) -> list[Correction]:
        checksum = compute_checksum(misrouted_text)
        return [correction for correction in self.corrections if correction.text_checksum == checksum]


def compute_checksum(text: str) -> int:
    return crc32(text.encode(errors="replace"))

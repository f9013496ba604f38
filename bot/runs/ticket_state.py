"""The part of a run that describes its tickets."""

from dataclasses import dataclass
from typing import Literal

from bot.runs.ticket_events import UnlinkReason
from handoff import File

TRACKER_USER_ID = ""  # Someone who replies in the tracker has no Slack id.


@dataclass(frozen=True, slots=True)
class LinkedTicket:
    number: int
    tracker_id: str
    queue_name: str
    card_number: int  # The card and the run's `message_count` when the ticket was requested.
    message_count: int
    id: str = ""  # Empty until the tracker has created it.
    label: str = ""
    url: str = ""
    is_closed: bool = False  # As last seen or set in the tracker.
    is_resolution_synced: bool = False  # The ticket needs no status update while the run is resolved.
    known_comment_ids: tuple[str, ...] = ()
    error: str = ""
    unlink_reason: UnlinkReason | None = None


@dataclass(frozen=True, slots=True)
class TicketEntry:
    """Something that happened in the thread, and that the ticket does not have yet."""

    kind: Literal["request", "message", "answer", "file", "edit", "deletion"]
    author: str = ""  # A user's name, or an agent's key.
    text: str = ""
    files: tuple[File, ...] = ()
    ts: str = ""


@dataclass(frozen=True, slots=True)
class TicketingState:
    tickets: tuple[LinkedTicket, ...] = ()  # Oldest first. Only the last can still be linked.
    unsent_entries: tuple[TicketEntry, ...] = ()

    @property
    def linked_ticket(self) -> LinkedTicket | None:
        return self.tickets[-1] if self.tickets and not self.tickets[-1].unlink_reason else None

    @property
    def has_open_ticket(self) -> bool:
        return self.linked_ticket is not None and not self.linked_ticket.is_closed

    def get_ticket(self, ticket_number: int) -> LinkedTicket:
        return self.tickets[ticket_number - 1]

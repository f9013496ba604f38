"""The interface between Switchboard and a ticket tracker. All text that crosses it is plain text.

A tracker makes one attempt per call. Retries, ordering and duplicate detection belong to the transport.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol


class TrackerError(Exception):
    """A call failed and will be retried. The message is shown to staff and logged, so it must not quote a ticket.

    `is_outcome_unknown` is True unless the tracker certainly did not apply the call.
    """

    def __init__(self, message: str, *, is_outcome_unknown: bool = True, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.is_outcome_unknown = is_outcome_unknown
        self.retry_after_seconds = retry_after_seconds


class RequestRejectedError(TrackerError):
    """The tracker refused this request, and would refuse it again."""

    def __init__(self, message: str, status: int = 400, response_text: str = "") -> None:
        super().__init__(message, is_outcome_unknown=False)
        self.status = status
        self.response_text = response_text


class TicketArchivedError(RequestRejectedError):
    """The ticket is closed and cannot be reopened, so a new request needs a follow-up ticket."""


@dataclass(frozen=True)
class TicketDraft:
    key: str  # Store it with the ticket, for `find_ticket`.
    title: str
    text: str
    thread_url: str
    priority: str = "normal"  # urgent, high, normal or low
    requester_name: str = ""
    requester_email: str = ""
    previous_ticket_id: str = ""  # Set on a follow-up.


class Attachment(NamedTuple):
    name: str
    media_type: str
    content: bytes


@dataclass(frozen=True)
class CommentDraft:
    key: str  # Store it with the comment, for `Comment.key`.
    text: str
    is_internal: bool = False  # Set only if the tracker `has_internal_comments`.
    is_from_requester: bool = False
    attachment: Attachment | None = None  # Set only if the tracker `accepts_attachments`.


class Ticket(NamedTuple):
    id: str  # Never changes.
    label: str  # Shown in Slack, such as "IT-7".
    url: str


class Comment(NamedTuple):
    id: str
    author_name: str
    text: str
    key: str = ""  # The draft's key, only if Switchboard wrote the comment.
    is_internal: bool = False
    is_from_staff: bool = True  # False for customers, outsiders and automation.


class TicketSnapshot(NamedTuple):
    is_closed: bool
    comments: list[Comment]  # Oldest first, without the description.


class Changes(NamedTuple):
    versions_by_ticket_id: dict[str, str]  # A version is any string that differs after each comment or status change.
    cursor: str


class Tracker(Protocol):
    """A subclass is constructed as `YourClass(config, token, session)`."""

    has_internal_comments: bool = False
    accepts_attachments: bool = False
    search_lag_seconds: float = 0  # How long `find_ticket` may miss a ticket that exists.
    write_interval_seconds: float = 0  # Minimum time between two writes of one worker.

    async def check_access(self) -> None:
        """Raise TrackerError unless the credentials can use the configured project."""

    async def create_ticket(self, draft: TicketDraft) -> Ticket: ...

    async def find_ticket(self, key: str, created_after: float) -> Ticket | None:
        """Return the oldest ticket that was created with `key`. `created_after` is in epoch seconds."""

    async def add_comment(self, ticket_id: str, draft: CommentDraft) -> str:
        """Return the new comment's id."""

    async def set_closed(self, ticket_id: str, is_closed: bool) -> None:
        """Close or reopen the ticket. Do nothing if it is already in that state."""

    async def read_ticket(self, ticket_id: str) -> TicketSnapshot:
        """Return the current state. Read the status before the comments, so that a closing reply is included."""

    async def list_changes(self, cursor: str) -> Changes:
        """Return the tickets changed since `cursor`, which is empty at first. Repeats are harmless."""

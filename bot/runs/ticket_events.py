"""The events of ticket sync. `ticket_number` counts a run's tickets from 1, and is not the tracker's id."""

from typing import Literal

from handoff.fields import FreeText, Identifier, UserName
from handoff.messages import FrozenModel

# "archived": closed, and the tracker cannot reopen it. "moved": the run's queue now has another tracker, or none.
UnlinkReason = Literal["archived", "deleted", "moved", "not_created"]


class TicketCreated(FrozenModel):
    kind: Literal["ticket_created"] = "ticket_created"
    ticket_number: int
    ticket_id: Identifier
    label: Identifier
    url: Identifier


class TicketEntriesQueued(FrozenModel):
    """The run's `unsent_entries` are now in the outbox."""

    kind: Literal["ticket_entries_queued"] = "ticket_entries_queued"


class TicketCommentReceived(FrozenModel):
    kind: Literal["ticket_comment_received"] = "ticket_comment_received"
    ticket_number: int
    comment_id: Identifier
    author_name: UserName
    text: FreeText
    is_reply: bool  # It is for the requester.


class TicketStatusChanged(FrozenModel):
    """Someone closed or reopened the ticket in the tracker."""

    kind: Literal["ticket_status_changed"] = "ticket_status_changed"
    ticket_number: int
    is_closed: bool


class TicketSyncFailed(FrozenModel):
    kind: Literal["ticket_sync_failed"] = "ticket_sync_failed"
    ticket_number: int
    error: Identifier


class TicketUnlinked(FrozenModel):
    kind: Literal["ticket_unlinked"] = "ticket_unlinked"
    ticket_number: int
    reason: UnlinkReason


TicketEvent = (
    TicketCreated
    | TicketEntriesQueued
    | TicketCommentReceived
    | TicketStatusChanged
    | TicketSyncFailed
    | TicketUnlinked
)

"""Two-way ticket sync. This package exports what a custom tracker needs."""

from bot.desk.config.tracker import TrackerConfig
from bot.integrations.tickets.http import JsonClient
from bot.integrations.tickets.protocol import (
    Attachment,
    Changes,
    Comment,
    CommentDraft,
    RequestRejectedError,
    Ticket,
    TicketArchivedError,
    TicketDraft,
    TicketSnapshot,
    Tracker,
    TrackerError,
)

__all__ = [
    "Attachment",
    "Changes",
    "Comment",
    "CommentDraft",
    "JsonClient",
    "RequestRejectedError",
    "Ticket",
    "TicketArchivedError",
    "TicketDraft",
    "TicketSnapshot",
    "Tracker",
    "TrackerConfig",
    "TrackerError",
]

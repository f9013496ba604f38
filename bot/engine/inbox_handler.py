"""Passes inbox items to the pure handlers, after fetching what those need."""

from collections.abc import Iterable

from bot.engine.dependencies import MessageEnricher
from bot.logs import describe_error, log
from bot.runs import transitions
from bot.runs.handlers import interactions, messages, tickets
from bot.runs.inbox import (
    INBOX_ITEM_ADAPTER,
    ForkedRequest,
    InboundMessage,
    InboxItem,
    Interaction,
    MessageChange,
    StaffNote,
    TicketChange,
)
from bot.runs.unit_of_work import UnitOfWork
from bot.store import StoreUnavailableError


def parse_inbox_items(raw_items: Iterable[bytes]) -> list[InboxItem]:
    """Slack guarantees no order, so messages are sorted by ts. Other items keep their positions."""
    items = [INBOX_ITEM_ADAPTER.validate_json(raw_item) for raw_item in raw_items]
    sorted_messages = iter(
        sorted((item for item in items if isinstance(item, InboundMessage)), key=lambda item: item.ts)
    )
    return [next(sorted_messages) if isinstance(item, InboundMessage) else item for item in items]


async def handle_inbox_item(unit_of_work: UnitOfWork, enricher: MessageEnricher, item: InboxItem) -> None:
    """If the item cannot be handled, staff are paged, so that it neither blocks the inbox nor disappears."""
    try:
        await _dispatch_item(unit_of_work, enricher, item)
    except StoreUnavailableError:
        raise  # The item stays in the inbox, and is handled under the next lease.
    except Exception as error:
        log.error("inbox_item_failed", run=unit_of_work.run.id, error=describe_error(error))
        if not unit_of_work.run.is_opened:
            raise
        transitions.escalate_failure(
            unit_of_work, f"A message or a click could not be handled: {type(error).__name__}."
        )


async def _dispatch_item(unit_of_work: UnitOfWork, enricher: MessageEnricher, item: InboxItem) -> None:
    match item:
        case InboundMessage(can_open_run=True) if not unit_of_work.run.is_opened:
            message, is_private = await enricher.enrich_message(item), await enricher.is_private_channel(item)
            messages.open_run(unit_of_work, message, is_private, await enricher.fetch_thread_history(item))
            messages.handle_message(unit_of_work, message)
        case ForkedRequest():
            messages.handle_forked_request(unit_of_work, item)
        case _ if not unit_of_work.run.is_opened:
            pass  # It was buffered before the opening message, which reads it as thread history.
        case InboundMessage():
            messages.handle_message(unit_of_work, await enricher.enrich_message(item))
        case MessageChange():
            text = None if item.text is None else await enricher.expand_text(item.text, item.files)
            messages.handle_message_change(unit_of_work, item.but(text=text))
        case TicketChange():
            tickets.handle_ticket_change(unit_of_work, item)
        case StaffNote():
            tickets.handle_staff_note(unit_of_work, item)
        case Interaction():
            interactions.handle_interaction(unit_of_work, item)

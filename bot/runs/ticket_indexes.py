"""The indexes that lead from a tracker, or from a card, to a run."""

from bot.runs.ownership import Owner
from bot.runs.state import Run


def get_ticket_index(tracker_id: str, ticket_id: str) -> str:
    return f"ticket:{tracker_id}:{ticket_id}"


def get_open_tickets_index(tracker_id: str) -> str:
    return f"tickets_open:{tracker_id}"


def get_failing_tickets_index(tracker_id: str) -> str:
    return f"tickets_failing:{tracker_id}"


def get_card_index(queue_name: str, card_ts: str) -> str:
    return f"ticket_card:{queue_name}:{card_ts}"


def list_ticket_indexes(run: Run) -> list[str]:
    if not (ticket := run.ticketing.linked_ticket):
        return []
    names = [get_card_index(card.queue_name, card.ts) for card in run.escalation.cards[-1:] if card.ts]
    if ticket.id:
        names.append(get_ticket_index(ticket.tracker_id, ticket.id))
    if ticket.id and run.ownership.owner is not Owner.RESOLVED:
        names.append(get_open_tickets_index(ticket.tracker_id))
    if ticket.error:
        names.append(get_failing_tickets_index(ticket.tracker_id))
    return names

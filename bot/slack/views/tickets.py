"""What a card and a Home row show of the run's ticket."""

from bot.desk.desk import Desk
from bot.runs.inbox import Action, ControlPayload
from bot.runs.state import Run
from bot.runs.ticket_sync import can_create_ticket
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block


def render_ticket_buttons(run: Run, desk: Desk) -> list[Block]:
    if (ticket := run.ticketing.linked_ticket) and ticket.url:
        label = desk.format_phrase("open_ticket_button", ticket=ticket.label)
        return [b.build_link_button(label, ticket.url, action_id="open_link_ticket")]
    if (card := run.open_card) and can_create_ticket(run, desk):
        payload = ControlPayload(
            run_id=run.id, card_number=card.number, assignee_id=run.ownership.assignee_id, queue_name=card.queue_name
        )
        return [
            b.build_button(desk.format_phrase("create_ticket_button"), Action.CREATE_TICKET, payload.model_dump_json())
        ]
    return []


def list_ticket_links(run: Run, desk: Desk) -> list[str]:
    """The link to the ticket as mrkdwn, if there is one."""
    if not (ticket := run.ticketing.linked_ticket) or not ticket.url:
        return []
    return [
        f"<{b.escape_mrkdwn(ticket.url)}|{b.format_mrkdwn_phrase(desk, 'open_ticket_button', ticket=ticket.label)}>"
    ]


def format_ticket_status(run: Run, desk: Desk) -> str:
    if not (ticket := run.ticketing.linked_ticket):
        return ""
    if ticket.error:
        return desk.format_phrase("ticket_failing", error=ticket.error)
    return "" if ticket.id else desk.format_phrase("ticket_pending")

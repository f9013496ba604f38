"""What optional features add to cards and to Home. Each entry is a pure function of the run and the desk.

They are called only for the run's latest card, and only if that card may show the run's text.
"""

from collections.abc import Callable

from bot.desk.desk import Desk
from bot.runs.state import Run
from bot.slack.views.blocks import Block
from bot.slack.views.saved_answers import render_save_answer_buttons
from bot.slack.views.tickets import format_ticket_status, render_ticket_buttons

# Button elements for a card, open or closed.
BUTTON_RENDERERS: tuple[Callable[[Run, Desk], list[Block]], ...] = (
    render_ticket_buttons,
    render_save_answer_buttons,
)
# Plain text for a card and its Home row, or "".
STATUS_FORMATTERS: tuple[Callable[[Run, Desk], str], ...] = (format_ticket_status,)

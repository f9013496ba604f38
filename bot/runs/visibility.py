"""Who may read a run's text, given the desk's private queues."""

from bot.desk.desk import Desk
from bot.runs.state import Card, Run


def is_unrouted_dm(run: Run, desk: Desk) -> bool:
    """Whether the run is a DM that no team has yet, and that may therefore be meant for a private queue."""
    if not desk.has_private_queues or run.thread.channel_kind != "dm":
        return False
    return run.next_agent == desk.config.start and not (run.queue.is_chosen or run.queue.is_private)


def is_confidential(run: Run) -> bool:
    """Whether the dashboard and reports may show nothing of the run but counts and its route."""
    return bool(run.queue.private_queue_names) or run.queue.is_text_withheld


def can_show_text(run: Run, card: Card) -> bool:
    """Whether `card`, and the pages that link to it, may show the run's current text, route and assignee."""
    return card.queue_name == run.queue.name and not run.queue.is_text_withheld

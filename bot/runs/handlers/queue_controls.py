"""Handles Move to queue, Priority, Snooze, and the requester's choice of a queue."""

from bot.desk.config.queues import PRIORITIES
from bot.runs import escalations, queues, transitions
from bot.runs.events import PriorityChanged, Snoozed
from bot.runs.handlers.card_controls import get_stale_control_error
from bot.runs.inbox import Interaction
from bot.runs.ownership import Transition
from bot.runs.unit_of_work import UnitOfWork


def handle_move(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    run, queue_name = unit_of_work.run, interaction.selected_value
    if error := get_stale_control_error(run, interaction):
        return error
    if run.queue.is_text_withheld:
        return "text_withheld"
    if queue_name == run.queue.name or queue_name not in unit_of_work.desk.queues:
        return "out_of_date"
    queues.move_to_queue(unit_of_work, queue_name, interaction.user.id, interaction.shared_content, interaction.text)
    return None


def handle_queue_choice(unit_of_work: UnitOfWork, interaction: Interaction) -> str:
    run, queue_name = unit_of_work.run, interaction.selected_value
    if not run.is_requester(interaction.user.id):
        return "not_yours"
    if not (run.queue.is_text_withheld and run.is_with_staff and queue_name in unit_of_work.desk.queues):
        return "out_of_date"
    queues.release_text_to_queue(unit_of_work, queue_name, interaction.user.id)
    return "queue_chosen"


def handle_priority_change(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    if error := get_stale_control_error(unit_of_work.run, interaction):
        return error
    for priority in PRIORITIES:
        if priority == interaction.selected_value != unit_of_work.run.queue.priority:
            unit_of_work.record_event(PriorityChanged(priority=priority, actor_id=interaction.user.id))
            escalations.update_card(unit_of_work)
    return None


def handle_snooze(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    """Snoozing takes the run if nobody has it, so that there is an assignee to remind."""
    if error := get_stale_control_error(unit_of_work.run, interaction):
        return error
    if interaction.until is not None and interaction.until <= unit_of_work.now:
        return "snooze_in_past"
    if transitions.can_transition(unit_of_work.run, Transition.CLAIM):
        transitions.claim_run(unit_of_work, interaction.user.id)
    unit_of_work.record_event(Snoozed(until=interaction.until, actor_id=interaction.user.id))
    escalations.update_card(unit_of_work)
    return None

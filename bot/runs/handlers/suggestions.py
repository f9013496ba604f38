"""Handles Send, Edit and Drop for a draft answer in suggest mode."""

from bot.runs import escalations, transitions
from bot.runs.events import REPLY_UNSENT_NOTE
from bot.runs.handlers.card_controls import get_stale_control_error, has_request_changed, send_staff_reply
from bot.runs.handlers.turns import enqueue_answer
from bot.runs.inbox import Interaction
from bot.runs.unit_of_work import UnitOfWork


def handle_send_draft(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    if unit_of_work.run.queue.is_text_withheld:
        return "text_withheld"
    if error := get_stale_control_error(unit_of_work.run, interaction, "suggestion"):
        return error
    run, card = unit_of_work.run, unit_of_work.run.open_card
    assert card
    # A new message gets a draft of its own afterwards. An edit does not.
    is_last_draft = card.covered_message_count == run.request.message_count
    if is_last_draft and has_request_changed(run, interaction):
        return "draft_outdated"
    enqueue_answer(unit_of_work, card.draft, card.covered_message_count, reviewer_name=interaction.user.name)
    transitions.return_to_bot(unit_of_work, interaction.user.id)
    return None


def handle_edit_draft(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    if error := get_stale_control_error(unit_of_work.run, interaction, "suggestion"):
        if interaction.payload.queue_name == unit_of_work.run.queue.name:
            escalations.add_card_note(unit_of_work, "note_unsent", interaction.text, error="out of date")
        return error
    unit_of_work.record_event(REPLY_UNSENT_NOTE)
    send_staff_reply(unit_of_work, interaction)
    transitions.return_to_bot(unit_of_work, interaction.user.id)
    return None


def handle_drop_draft(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    """The requester is still owed a reply, so the user who drops the draft becomes the assignee."""
    if error := get_stale_control_error(unit_of_work.run, interaction, "suggestion"):
        return error
    transitions.claim_run(unit_of_work, interaction.user.id)
    return None

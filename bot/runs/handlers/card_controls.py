"""Handlers for the controls that change who owns a run, and for Reply."""

from bot.runs import escalations, transitions
from bot.runs.events import EscalationCause, MessageReceived
from bot.runs.handlers.turns import get_blocking_cause
from bot.runs.inbox import Action, Interaction
from bot.runs.outbox import StaffFile, StaffReply
from bot.runs.ownership import Transition
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from bot.text.markdown import split_markdown


def get_stale_control_error(run: Run, interaction: Interaction, cause: EscalationCause | None = None) -> str | None:
    """The phrase key that rejects a click on an outdated card. A decision also needs the same revision and `cause`."""
    card, payload = run.open_card, interaction.payload
    if card is None or (card.number, card.queue_name) != (payload.card_number, payload.queue_name):
        return "out_of_date"
    if run.ownership.assignee_id not in ("", interaction.user.id, payload.assignee_id):
        return "already_held"
    if cause and not (card.revision == payload.revision and run.is_waiting_for(cause)):
        return "out_of_date"
    return None


def has_request_changed(run: Run, interaction: Interaction) -> bool:
    """Whether the requester has written or edited since the control was rendered."""
    shown_revision = interaction.payload.message_revision
    if shown_revision is None and run.open_card:  # A card from format 1 shows the revision at which it was raised.
        shown_revision = run.open_card.message_revision
    return shown_revision != run.request.message_revision


def handle_take_over(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    run = unit_of_work.run
    if error := get_stale_control_error(run, interaction):
        return error
    if run.is_claimed_in_ticket:
        transitions.claim_run(unit_of_work, interaction.user.id, colleague_id=interaction.user.id)
        return None
    if not transitions.can_transition(run, Transition.CLAIM):
        return None if run.ownership.assignee_id == interaction.user.id else "already_held"
    transitions.claim_run(unit_of_work, interaction.user.id)
    return None


def handle_pass(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    if error := get_stale_control_error(unit_of_work.run, interaction):
        return error
    if interaction.selected_value == unit_of_work.run.ownership.assignee_id:
        return "out_of_date"
    transitions.claim_run(unit_of_work, interaction.user.id, colleague_id=interaction.selected_value)
    if interaction.text:
        escalations.add_card_note(unit_of_work, "note_handover", interaction.text, name=interaction.user.name)
    return None


def handle_hand_back(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    run, agent_name = unit_of_work.run, interaction.selected_value
    if error := get_stale_control_error(run, interaction):
        return error
    if agent_name and run.queue.is_text_withheld:
        return "text_withheld"
    if run.is_reply_owed and get_blocking_cause(unit_of_work, agent_name):
        return "cannot_hand_back"
    is_unknown_agent = interaction.action is Action.HAND_TO and agent_name not in unit_of_work.desk.assignable_agents
    if is_unknown_agent or not transitions.can_transition(run, Transition.HAND_BACK):
        return "out_of_date"
    transitions.hand_back_run(unit_of_work, interaction.user.id, agent_name)
    return None


def handle_resolve(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    if error := get_stale_control_error(unit_of_work.run, interaction):
        return error
    transitions.resolve_run(unit_of_work, interaction.user.id)
    return None


def handle_reply(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    """Typed text is sent even from an outdated card, so that it is not lost, unless another queue has the run."""
    if interaction.payload.queue_name != unit_of_work.run.queue.name:
        return "out_of_date"
    if transitions.can_transition(unit_of_work.run, Transition.CLAIM):
        transitions.claim_run(unit_of_work, interaction.user.id)
    send_staff_reply(unit_of_work, interaction)
    return None


def handle_staff_departure(unit_of_work: UnitOfWork, interaction: Interaction) -> None:
    run = unit_of_work.run
    if (run.ownership.assignee_id, run.queue.name) == (interaction.user.id, interaction.payload.queue_name):
        transitions.expire_claim(unit_of_work, "holder_left")


def send_staff_reply(unit_of_work: UnitOfWork, interaction: Interaction) -> None:
    author, text = interaction.user, interaction.text
    text = text or ", ".join(file.name for file in interaction.files)
    unit_of_work.record_event(MessageReceived(role="staff", author=author, text=text))
    for part in split_markdown(text):
        unit_of_work.enqueue_outbox_item(StaffReply(author_name=author.name, text=part))
    for file in interaction.files:
        unit_of_work.enqueue_outbox_item(StaffFile(file=file))
    escalations.add_card_note(unit_of_work, "note_reply", text, name=author.name)
    if unit_of_work.run.open_card:
        escalations.update_card(unit_of_work)  # Its due times have changed.

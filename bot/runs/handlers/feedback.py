"""Handles feedback on an answer: the requester's buttons, and Wrong team on the dashboard."""

from bot.runs import escalations, transitions
from bot.runs.events import AgentAssigned, AnswerRated, PersonRequested
from bot.runs.inbox import Action, Interaction
from bot.runs.ownership import Owner
from bot.runs.unit_of_work import UnitOfWork
from handoff.events import Resumed


def handle_rating(unit_of_work: UnitOfWork, interaction: Interaction) -> str:
    run, answer_number = unit_of_work.run, interaction.payload.revision
    if not run.can_use_answer_buttons(interaction.user.id):
        return "not_yours"
    is_helpful = interaction.action is Action.HELPED
    if answer_number > run.request.last_rated_answer_number:
        unit_of_work.record_event(AnswerRated(answer_number=answer_number, is_helpful=is_helpful))
    is_latest_answer = answer_number == run.request.message_count and not run.conversation.turn.is_open
    if is_helpful and is_latest_answer and run.ownership.owner in (Owner.BOT, Owner.WAITING):
        transitions.resolve_run(unit_of_work, interaction.user.id, is_confirmed=True)
    return "thanks" if is_helpful else "offer_person"


def handle_person_request(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    run = unit_of_work.run
    if not run.can_use_answer_buttons(interaction.user.id):
        return "not_yours"
    if not run.is_with_staff or run.is_waiting_for("outage"):
        transitions.stop_turn(unit_of_work, "ESCALATED")
        transitions.escalate_to_staff(unit_of_work, "asked")
    elif not run.request.awaits_person:
        unit_of_work.record_event(PersonRequested())
        escalations.add_card_note(unit_of_work, "cause_asked")
    return "already_called" if run.is_with_staff else None


def handle_wrong_team(unit_of_work: UnitOfWork, interaction: Interaction) -> str | None:
    agent_name, former_team = interaction.selected_value, interaction.former_team
    if agent_name not in unit_of_work.desk.assignable_agents:
        return "out_of_date"
    if unit_of_work.run.queue.is_text_withheld:
        return "text_withheld"
    if agent_name == (former_team or unit_of_work.run.routing.assigned_agent):
        return "wrong_team_unchanged"
    corrections = unit_of_work.run.reporting.find_corrections(interaction.text)
    is_undo = bool(corrections) and corrections[0].wrong_team == agent_name
    unit_of_work.record_event(
        AgentAssigned(
            agent=agent_name,
            actor_id=interaction.user.id,
            misrouted_text=interaction.text,
            former_team=former_team,
            is_undo=is_undo,
        )
    )
    run = unit_of_work.run
    if is_undo:
        return "wrong_team_undone"
    if not run.routing.assigned_agent:
        return "wrong_team_recorded"
    if run.ownership.owner is Owner.BOT and not (run.thread.is_idle or run.conversation.turn.is_open):
        unit_of_work.record_event(Resumed())
        return "wrong_team_answering"
    return "wrong_team_with_staff" if run.is_with_staff else "wrong_team_next_turn"

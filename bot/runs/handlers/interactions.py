"""Dispatches clicks and forms. The inbox orders concurrent clicks, so the first wins and the others get a message."""

from collections.abc import Callable

from bot.runs.handlers import approvals, card_controls, feedback, forks, queue_controls, suggestions, tickets
from bot.runs.inbox import Action, Interaction
from bot.runs.outbox import EphemeralMessage
from bot.runs.unit_of_work import UnitOfWork

# Returns the phrase key of an ephemeral message for the user who clicked, or None.
InteractionHandler = Callable[[UnitOfWork, Interaction], str | None]

HANDLERS_BY_ACTION: dict[Action, InteractionHandler] = {
    Action.TAKE_OVER: card_controls.handle_take_over,
    Action.PASS: card_controls.handle_pass,
    Action.HAND_BACK: card_controls.handle_hand_back,
    Action.HAND_TO: card_controls.handle_hand_back,
    Action.RESOLVE: card_controls.handle_resolve,
    Action.REPLY: card_controls.handle_reply,
    Action.LEAVE: card_controls.handle_staff_departure,
    Action.MOVE: queue_controls.handle_move,
    Action.SNOOZE: queue_controls.handle_snooze,
    Action.SET_PRIORITY: queue_controls.handle_priority_change,
    Action.CHOOSE_QUEUE: queue_controls.handle_queue_choice,
    Action.SPLIT: forks.handle_split,
    Action.CREATE_TICKET: tickets.handle_create_ticket,
    Action.APPROVE: approvals.handle_decision,
    Action.DENY: approvals.handle_decision,
    Action.SEND: suggestions.handle_send_draft,
    Action.EDIT: suggestions.handle_edit_draft,
    Action.DROP: suggestions.handle_drop_draft,
    Action.HELPED: feedback.handle_rating,
    Action.NOT_HELPED: feedback.handle_rating,
    Action.PERSON: feedback.handle_person_request,
    Action.CORRECT: feedback.handle_wrong_team,
}


def handle_interaction(unit_of_work: UnitOfWork, interaction: Interaction) -> None:
    if phrase_key := HANDLERS_BY_ACTION[interaction.action](unit_of_work, interaction):
        message = EphemeralMessage(
            channel_id=interaction.channel_id,
            user_id=interaction.user.id,
            phrase_key=phrase_key,
            assignee_id=unit_of_work.run.ownership.assignee_id,
        )
        unit_of_work.enqueue_outbox_item(message)

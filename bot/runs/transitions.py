"""Each change of owner, with the cards, notices and webhooks that follow from it."""

from bot.runs import escalations
from bot.runs.events import HANDED_BACK_NOTE, REPLY_UNSENT_NOTE, AgentAssigned, EscalationCause, OwnerChanged
from bot.runs.outbox import MemberSelection, Notice, Reaction
from bot.runs.ownership import OWNERSHIP_TRANSITIONS, Owner, Transition
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from bot.runs.webhooks import enqueue_webhooks
from handoff.events import Resumed, Stopped

# The agent has already passed the message to staff, so a hand-back with no new message starts no turn.
CAUSES_ANSWERED_BY_STAFF: tuple[EscalationCause, ...] = ("escalated", "asked", "promised", "guard")


def can_transition(run: Run, transition: Transition) -> bool:
    return transition in OWNERSHIP_TRANSITIONS[run.ownership.owner]


def stop_turn(unit_of_work: UnitOfWork, code: str) -> None:
    if unit_of_work.run.conversation.turn.is_open:
        unit_of_work.record_event(Stopped(code=code))


def escalate_to_staff(unit_of_work: UnitOfWork, cause: EscalationCause, reason: str = "", draft: str = "") -> None:
    """Page staff, unless they already have the run. The requester is notified once the page is delivered."""
    if unit_of_work.run.ownership.owner is Owner.RESOLVED:
        unit_of_work.record_event(OwnerChanged(transition=Transition.REOPEN))
    if can_transition(unit_of_work.run, Transition.PAGE):
        page_on_call(unit_of_work, Transition.PAGE, cause, reason, draft)
    elif unit_of_work.run.is_waiting_for("outage"):
        escalations.open_card(unit_of_work, cause, reason, draft)
    else:
        escalations.add_card_note(unit_of_work, "note_trouble", "\n\n".join(filter(None, [reason, draft])))


def escalate_failure(unit_of_work: UnitOfWork, reason: str) -> None:
    stop_turn(unit_of_work, "FAILED")
    if unit_of_work.run.ownership.owner is Owner.BOT or unit_of_work.run.is_waiting_for("outage"):
        escalate_to_staff(unit_of_work, "failing", reason)


def expire_claim(unit_of_work: UnitOfWork, cause: EscalationCause = "lapsed") -> None:
    page_on_call(unit_of_work, Transition.EXPIRE_CLAIM, cause)


def claim_run(unit_of_work: UnitOfWork, actor_id: str, colleague_id: str = "") -> None:
    """Make the actor the assignee, or `colleague_id` if it is given."""
    before = unit_of_work.run
    interrupt_agent(unit_of_work)
    transition = Transition.PASS if colleague_id else Transition.CLAIM
    unit_of_work.record_event(
        OwnerChanged(transition=transition, actor_id=actor_id, assignee_id=colleague_id or actor_id)
    )
    if before.open_card:
        escalations.update_card(unit_of_work)
        if not before.is_with_staff:
            escalations.copy_conversation(unit_of_work, before.open_card)
    else:
        escalations.open_card(unit_of_work, "claimed")
    if colleague_id not in ("", actor_id):
        escalations.send_page(unit_of_work, (colleague_id,), "passed_to_you")
    enqueue_webhooks(unit_of_work, "claimed")


def return_to_bot(unit_of_work: UnitOfWork, actor_id: str = "", transition: Transition = Transition.HAND_BACK) -> None:
    """Change the owner and nothing else, so that an open turn continues."""
    unit_of_work.record_event(OwnerChanged(transition=transition, actor_id=actor_id))
    escalations.update_card(unit_of_work)


def hand_back_run(unit_of_work: UnitOfWork, actor_id: str, agent_name: str = "") -> None:
    """Return the run to its agent, or to `agent_name`, which answers whatever is still unanswered."""
    before = unit_of_work.run
    interrupt_agent(unit_of_work)
    return_to_bot(unit_of_work, actor_id)
    unit_of_work.record_event(HANDED_BACK_NOTE)
    if agent_name:
        unit_of_work.record_event(AgentAssigned(agent=agent_name, actor_id=actor_id))
    if not before.is_reply_owed:
        return
    if agent_name or before.routing.assigned_agent or _has_message_for_agent(before):
        unit_of_work.record_event(Resumed())
    else:
        finish_hand_back_without_answer(unit_of_work)


def finish_hand_back_without_answer(unit_of_work: UnitOfWork) -> None:
    unit_of_work.record_event(Stopped(code="HANDED_BACK"))
    unit_of_work.enqueue_outbox_item(Notice(phrase_key="handed_back"))


def resolve_run(unit_of_work: UnitOfWork, actor_id: str = "", is_confirmed: bool = False) -> None:
    """Close the run. `is_confirmed` means that the requester closed it, and so needs no notice."""
    before = unit_of_work.run
    stop_turn(unit_of_work, "RESOLVED")
    unit_of_work.record_event(OwnerChanged(transition=Transition.RESOLVE, actor_id=actor_id))
    if before.open_card:
        escalations.update_card(unit_of_work)
    if actor_id:
        notify_requester_of_resolution(unit_of_work, before, is_confirmed)
    if actor_id or before.open_card:
        enqueue_webhooks(unit_of_work, "resolved")


def notify_requester_of_resolution(unit_of_work: UnitOfWork, before: Run, is_confirmed: bool = False) -> None:
    if before.is_reply_owed and not is_confirmed:  # A check mark would suggest that the work was done.
        unit_of_work.enqueue_outbox_item(
            Notice(phrase_key="closed_unapproved" if before.is_waiting_for("approval") else "closed")
        )
    else:
        unit_of_work.enqueue_outbox_item(Reaction(ts=before.thread_ts, emoji="white_check_mark"))


def page_on_call(
    unit_of_work: UnitOfWork, transition: Transition, cause: EscalationCause, reason: str = "", draft: str = ""
) -> None:
    unit_of_work.record_event(OwnerChanged(transition=transition))
    run, desk = unit_of_work.run, unit_of_work.desk
    if desk.get_queue(run.queue.name).config.assign == "round_robin" and cause != "outage":
        unit_of_work.enqueue_outbox_item(MemberSelection(queue_name=run.queue.name))
    escalations.open_card(unit_of_work, cause, reason, draft, escalations.get_on_call_mentions(run, desk))
    enqueue_webhooks(unit_of_work, "escalated")


def interrupt_agent(unit_of_work: UnitOfWork) -> None:
    if unit_of_work.run.is_waiting_for("suggestion"):
        unit_of_work.record_event(REPLY_UNSENT_NOTE)
    stop_turn(unit_of_work, "CLAIMED")


def _has_message_for_agent(run: Run) -> bool:
    card, request = run.open_card, run.request
    is_declined_by_agent = (
        card and card.cause in CAUSES_ANSWERED_BY_STAFF and card.covered_message_count == request.message_count
    )
    return request.message_count > request.answered_count and not is_declined_by_agent

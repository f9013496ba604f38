"""Converts the events of an agent's turn to answers, reactions and escalations."""

from collections.abc import Sequence

from bot.desk.builtin_tools import FALSE_PROMISE_CODE
from bot.desk.citations import split_citations
from bot.desk.config.queues import PRIORITIES
from bot.desk.desk import get_agent_audiences
from bot.runs import approvers, escalations, queues, transitions
from bot.runs.escalations import MAX_CARD_TEXT_LENGTH
from bot.runs.events import EscalationCause, ModelRetried, PriorityChanged
from bot.runs.outbox import Answer, Reaction
from bot.runs.ownership import Owner, Transition
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from bot.text.markdown import split_markdown
from bot.text.truncation import truncate_text
from handoff import ModelError
from handoff.events import Answered, ApprovalAsked, Event, Refused, Stepped, Stopped, ToolReturned, Transferred

CAUSES_BY_STOP_CODE: dict[str, EscalationCause] = {
    "ESCALATED": "escalated",
    "INPUT_GUARD_TRIPPED": "guard",
    "OUTPUT_GUARD_TRIPPED": "guard",
    "OUTCOME_UNKNOWN": "outcome_unknown",
    "FAILED": "failing",
}
STOP_CODES_BY_BLOCKING_CAUSE: dict[EscalationCause, str] = {"paused": "PAUSED", "audience": "AUDIENCE"}


def get_blocking_cause(unit_of_work: UnitOfWork, agent_name: str = "") -> EscalationCause | None:
    """Why `agent_name`, or else the run's next agent, may not take a step."""
    run, desk = unit_of_work.run, unit_of_work.desk
    agent_name = agent_name or run.next_agent
    if desk.is_paused(agent_name):
        return "paused"
    return None if run.acting_user.audience in get_agent_audiences(desk.config, agent_name) else "audience"


def authorize_step_or_escalate(unit_of_work: UnitOfWork) -> bool:
    """Return whether the agent may take its next step. If it may not, page staff."""
    if unit_of_work.run.has_approved_call:
        return True  # A person decided on this call, so it runs even while the AI is paused.
    if not unit_of_work.run.conversation.turn.running_call_id:
        queues.enter_agent_queue(unit_of_work)
    if not unit_of_work.run.conversation.turn.is_open:
        return False  # The conversation continues in a DM.
    if cause := get_blocking_cause(unit_of_work):
        transitions.stop_turn(unit_of_work, STOP_CODES_BY_BLOCKING_CAUSE[cause])
        transitions.escalate_to_staff(unit_of_work, cause)
    return not cause


def record_turn_events(unit_of_work: UnitOfWork, events: Sequence[Event]) -> None:
    if unit_of_work.run.is_waiting_for("outage") and any(isinstance(event, Stepped | Stopped) for event in events):
        transitions.return_to_bot(unit_of_work, transition=Transition.RECOVER)
    for event in events:
        unit_of_work.record_event(event)
        match event:
            case Answered():
                _handle_answer(unit_of_work, event)
            case Stopped(code="NO_REPLY"):
                _handle_no_reply(unit_of_work)
            case Transferred():
                queues.enter_agent_queue(unit_of_work)
            case Stopped():
                _set_priority(unit_of_work, event)
                cause = "promised" if event.guard_code == FALSE_PROMISE_CODE else CAUSES_BY_STOP_CODE.get(event.code)
                transitions.escalate_to_staff(unit_of_work, cause or "dead_end", event.reason, event.draft)
            case ApprovalAsked() if event.approvers is not None:
                approvers.look_up_approvers(unit_of_work, event.approvers)
            case ApprovalAsked():
                transitions.escalate_to_staff(unit_of_work, "approval")
                if len(arguments := escalations.format_call_arguments(event.call)) > MAX_CARD_TEXT_LENGTH:
                    escalations.add_card_note(unit_of_work, "note_arguments", arguments)


def report_late_result(unit_of_work: UnitOfWork, event: Event) -> None:
    """Show staff how a tool call ended, when its turn was stopped while it ran."""
    if isinstance(event, ToolReturned):
        output = truncate_text(event.output, MAX_CARD_TEXT_LENGTH)
        escalations.add_card_note(unit_of_work, "note_tool_result", output, name=event.name)
    elif isinstance(event, Stopped):
        escalations.add_card_note(unit_of_work, "cause_outcome_unknown", event.reason)
    if unit_of_work.run.open_card:
        escalations.update_card(unit_of_work)


def handle_model_error(unit_of_work: UnitOfWork, error: ModelError) -> None:
    """During an outage the turn stays open, and is retried until the model recovers or staff claim the run."""
    if error.kind != "outage":
        record_turn_events(unit_of_work, [Stopped(code="FAILED", reason=str(error))])
    elif unit_of_work.run.is_waiting_for("outage"):
        unit_of_work.record_event(ModelRetried())
    else:
        transitions.escalate_to_staff(unit_of_work, "outage", str(error))


def enqueue_answer(unit_of_work: UnitOfWork, text: str, covered_message_count: int, reviewer_name: str = "") -> None:
    conversation = unit_of_work.run.conversation
    text, sources = split_citations(text, conversation.history)
    *first_parts, last_part = split_markdown(text)
    audience = next(
        (message.scope for message in reversed(conversation.history) if message.role == "assistant"), conversation.scope
    )
    answer = Answer(
        agent=conversation.agent_name, text=last_part, covered_message_count=covered_message_count, audience=audience
    )
    for part in first_parts:
        unit_of_work.enqueue_outbox_item(answer.but(text=part, is_last_part=False))
    unit_of_work.enqueue_outbox_item(
        answer.but(sources=tuple(source.name for source in sources), citations=sources, reviewer_name=reviewer_name)
    )


def is_agent_working(run: Run) -> bool:
    return run.ownership.owner is Owner.BOT and run.conversation.turn.is_open and not run.awaits_approver


def add_progress_reaction(unit_of_work: UnitOfWork) -> None:
    run = unit_of_work.run
    is_queued = any(
        isinstance(item, Reaction) and item.emoji == "eyes" and not item.is_removal for item in run.outbox.pending_items
    )
    if not (run.outbox.progress_reaction_ts or is_queued):
        unit_of_work.enqueue_outbox_item(Reaction(ts=run.request.latest_message_ts, emoji="eyes"))


def remove_progress_reaction(unit_of_work: UnitOfWork) -> None:
    """The reaction stays while a draft waits for review, because the requester has seen nothing else yet."""
    run = unit_of_work.run
    if run.outbox.progress_reaction_ts and not run.is_waiting_for("suggestion"):
        unit_of_work.enqueue_outbox_item(Reaction(ts=run.outbox.progress_reaction_ts, emoji="eyes", is_removal=True))


def _handle_answer(unit_of_work: UnitOfWork, answer: Answered) -> None:
    run, desk = unit_of_work.run, unit_of_work.desk
    text = answer.text or desk.format_phrase("declined")
    if desk.is_in_suggest_mode(answer.agent):
        transitions.escalate_to_staff(unit_of_work, "suggestion", answer.refusal or "", draft=text)
        add_progress_reaction(unit_of_work)
        return
    enqueue_answer(unit_of_work, text, run.request.message_count)
    mentions = escalations.get_on_call_mentions(run, desk) if desk.config.ping_on_refusal else ()
    if answer.refusal:
        escalations.open_card(unit_of_work, "declined", answer.refusal, mentions=mentions)
    elif refusals := [attempt for attempt in run.routing.transfer_attempts if isinstance(attempt, Refused)]:
        reason = "\n".join(f"{refusal.from_agent} > {refusal.to_agent}: {refusal.advice}" for refusal in refusals)
        escalations.open_card(unit_of_work, "transfer_refused", reason, mentions=mentions)


def _set_priority(unit_of_work: UnitOfWork, stop: Stopped) -> None:
    for priority in PRIORITIES:
        if priority == stop.attributes.get("priority") != unit_of_work.run.queue.priority:
            unit_of_work.record_event(PriorityChanged(priority=priority))


def _handle_no_reply(unit_of_work: UnitOfWork) -> None:
    run = unit_of_work.run
    if run.ownership.is_handed_back and run.open_card:
        transitions.finish_hand_back_without_answer(unit_of_work)
        return
    unit_of_work.enqueue_outbox_item(Reaction(ts=run.request.latest_message_ts, emoji="thumbsup"))
    if run.ownership.is_reopened:
        transitions.resolve_run(unit_of_work)

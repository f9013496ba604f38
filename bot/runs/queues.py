"""Moves a run between queues, and out of a channel when its queue is private."""

from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.runs import escalations, transitions
from bot.runs.events import CONTINUED_IN_DM_CODE, AgentAssigned, EscalationCause, QueueChanged
from bot.runs.inbox import SharedContent
from bot.runs.outbox import RunFork
from bot.runs.ownership import Owner, Transition
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork


def enter_agent_queue(unit_of_work: UnitOfWork) -> None:
    """Put the run in the queue of its next agent. Call this before that agent reads anything."""
    before, desk = unit_of_work.run, unit_of_work.desk
    queue, state = desk.get_agent_queue(before.next_agent), before.queue
    has_team = before.next_agent != desk.config.start
    if (queue.name, queue.is_private) != (state.name, state.is_private) or (state.is_text_withheld and has_team):
        _change_queue(unit_of_work, queue.name)
        if before.is_with_staff and queue.name != state.name:
            _raise_same_card(unit_of_work, before)
    if _must_leave_channel(unit_of_work.run):
        _continue_in_dm(unit_of_work)


def move_to_queue(
    unit_of_work: UnitOfWork, queue_name: str, actor_id: str, shared_content: SharedContent, note: str
) -> None:
    """Move to queue. `shared_content` applies only if the run leaves a private queue."""
    transitions.interrupt_agent(unit_of_work)
    _change_queue(unit_of_work, queue_name, actor_id, shared_content)
    _assign_queue_agent(unit_of_work, actor_id)
    if _must_leave_channel(unit_of_work.run):
        _continue_in_dm(unit_of_work, page_reason=note)
    else:
        _page_new_queue(unit_of_work, "moved", note)


def release_text_to_queue(unit_of_work: UnitOfWork, queue_name: str, actor_id: str) -> None:
    """The requester has chosen the queue that may read a DM whose text was withheld."""
    before = unit_of_work.run
    if queue_name == before.queue.name:
        _change_queue(unit_of_work, queue_name, actor_id)
    elif before.ownership.owner is Owner.WAITING and unit_of_work.desk.find_queue_agent(queue_name):
        _change_queue(unit_of_work, queue_name, actor_id)
        _assign_queue_agent(unit_of_work, actor_id)
        _raise_same_card(unit_of_work, before)
    else:
        move_to_queue(unit_of_work, queue_name, actor_id, "conversation", note="")


def leave_removed_queue(unit_of_work: UnitOfWork) -> None:
    """The run's queue is no longer in the desk. If it was private, its text is not shared."""
    was_with_staff = unit_of_work.run.is_with_staff
    transitions.interrupt_agent(unit_of_work)
    _change_queue(unit_of_work, DEFAULT_QUEUE_NAME, shared_content="nothing")
    if was_with_staff:
        _page_new_queue(unit_of_work, "moved")


def _change_queue(
    unit_of_work: UnitOfWork, queue_name: str, actor_id: str = "", shared_content: SharedContent = "request"
) -> None:
    before, is_private = unit_of_work.run, unit_of_work.desk.get_queue(queue_name).is_private
    unit_of_work.record_event(
        QueueChanged(queue_name=queue_name, is_private=is_private, actor_id=actor_id, shared_content=shared_content)
    )
    if before.open_card:
        escalations.update_card(unit_of_work)
    if before.queue.is_text_withheld and unit_of_work.run.open_card:
        escalations.copy_conversation(unit_of_work, previous_card=None)


def _assign_queue_agent(unit_of_work: UnitOfWork, actor_id: str) -> None:
    """Otherwise the next turn would return the run to its previous agent's queue."""
    desk, queue_name = unit_of_work.desk, unit_of_work.run.queue.name
    has_start_agent = desk.get_agent_queue(desk.config.start).name == queue_name  # It can choose among specialists.
    if agent_name := desk.config.start if has_start_agent else desk.find_queue_agent(queue_name):
        unit_of_work.record_event(AgentAssigned(agent=agent_name, actor_id=actor_id))


def _raise_same_card(unit_of_work: UnitOfWork, before: Run) -> None:
    """Keep the cause, so that an outage is still retried and an approval or a draft can still be decided."""
    card = before.open_card
    assert card
    reason, draft = ("", "") if before.queue.is_private else (card.reason, card.draft)
    _page_new_queue(unit_of_work, card.cause, reason, draft)


def _page_new_queue(unit_of_work: UnitOfWork, cause: EscalationCause, reason: str = "", draft: str = "") -> None:
    if unit_of_work.run.is_with_staff:
        transitions.page_on_call(unit_of_work, Transition.MOVE, cause, reason, draft)
    else:
        transitions.escalate_to_staff(unit_of_work, cause, reason, draft)


def _must_leave_channel(run: Run) -> bool:
    return run.queue.is_private and run.thread.channel_kind != "dm"


def _continue_in_dm(unit_of_work: UnitOfWork, page_reason: str | None = None) -> None:
    """End the turn, and open a run in the author's DM. With `page_reason`, that run pages instead of answering."""
    run = unit_of_work.run
    author, turn = run.participants.current_author or run.requester, run.conversation.turn
    transitions.stop_turn(unit_of_work, CONTINUED_IN_DM_CODE)
    if author.is_bot:
        _page_new_queue(unit_of_work, "undeliverable", "A workflow asked, so there is no DM to continue in.")
        return
    if run.is_with_staff:
        transitions.return_to_bot(unit_of_work)
    asked_messages = (message for message in run.conversation.history if message.id in turn.user_message_ids)
    fork = RunFork(
        requester=author,
        text=turn.question or run.request.first_excerpt,
        files=tuple(file for message in asked_messages for file in message.files),
        covered_message_count=run.request.message_count,
        agent=run.next_agent,
        queue_name=run.queue.name,
        priority=run.queue.priority,
        page_reason=page_reason,
    )
    unit_of_work.enqueue_outbox_item(fork)

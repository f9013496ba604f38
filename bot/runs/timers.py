"""Timers are derived from the run, so none is ever set or cancelled. The earliest is the run's due time in Redis."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from bot.desk.desk import Desk
from bot.runs import approvers, escalations, queues, sla, ticket_sync, transitions
from bot.runs.events import ReminderSent, RunIdled, SnoozeEnded
from bot.runs.outbox import Answer, Notice, Page, RunFork
from bot.runs.ownership import Owner
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork

SECONDS_PER_DAY = 86400
MAX_OWED_SNOOZE_SECONDS = 7 * SECONDS_PER_DAY  # A requester who is owed a reply may never write again.
MAX_OUTAGE_RETRIES = 300  # About one day.
MAX_OUTAGE_RETRY_DELAY_SECONDS = 300


class Timer(NamedTuple):
    due_at: float
    callback: Callable[[UnitOfWork], None]


def derive_timers(run: Run, desk: Desk) -> Iterator[Timer]:
    if run.queue.name not in desk.queues:
        yield Timer(0, queues.leave_removed_queue)
        return
    if approvers.list_obsolete_messages(run):
        yield Timer(0, approvers.close_obsolete_messages)
    match run.ownership.owner:
        case Owner.BOT if run.is_opened:
            yield from _derive_bot_timers(run, desk)
        case Owner.WAITING:
            yield from _derive_waiting_timers(run, desk)
        case Owner.HUMAN:
            yield from _derive_assignee_timers(run, desk)
    if ticket_step := ticket_sync.derive_ticket_step(run, desk):
        yield Timer(0, ticket_step)
    for target in run.open_sla_targets:
        if (alert_at := sla.get_next_alert_time(run, desk, target)) is not None:
            yield Timer(alert_at, partial(sla.send_sla_alert, target))
    if run.open_card and (expires_at := get_expiry_time(run, desk)) is not None:
        yield Timer(expires_at, transitions.resolve_run)  # Removes the buttons before the run is erased.


def fire_due_timers(unit_of_work: UnitOfWork) -> None:
    """Each callback changes the run, so the timers are derived again after it."""
    desk, now = unit_of_work.desk, unit_of_work.now
    while timer := next((timer for timer in derive_timers(unit_of_work.run, desk) if timer.due_at <= now), None):
        timer.callback(unit_of_work)


def get_turn_due_time(run: Run) -> float | None:
    """When an agent should next work on the run, or None if it has nothing to do."""
    turn, escalation, epoch = run.conversation.turn, run.escalation, run.ownership.ownership_epoch
    if not turn.is_open or turn.pending_approval:
        return None
    if any(isinstance(item, Answer) and item.ownership_epoch != epoch for item in run.outbox.pending_items):
        return None  # A claim raced this answer, and the next prompt must say whether it was sent.
    if run.is_waiting_for("outage") and escalation.model_retry_count < MAX_OUTAGE_RETRIES:
        return escalation.last_model_retry_at + min(10 << escalation.model_retry_count, MAX_OUTAGE_RETRY_DELAY_SECONDS)
    return 0 if run.ownership.owner is Owner.BOT else None


def get_expiry_time(run: Run, desk: Desk) -> float | None:
    """When retention erases the run, or None while it waits for a person, a turn or a delivery."""
    owner, snooze = run.ownership.owner, run.ownership.snooze
    is_assignee_due = owner is Owner.HUMAN and (run.is_reply_owed or bool(snooze and snooze.until))
    waits_for_person = owner is Owner.WAITING or is_assignee_due or run.awaits_approver
    if waits_for_person or get_turn_due_time(run) is not None or run.outbox.pending_items:
        return None
    return get_retention_deadline(run, desk)


def get_retention_deadline(run: Run, desk: Desk) -> float:
    # The log still has the text from each private queue that the run has left.
    queue_names = (run.queue.name, *run.queue.private_queue_names)
    retention = min(desk.get_queue(name).config.retention for name in queue_names)
    return run.thread.last_activity_at + retention.total_seconds()


def _derive_bot_timers(run: Run, desk: Desk) -> Iterator[Timer]:
    if run.awaits_approver:
        due_at = run.approval.requested_at + desk.config.approval_timeout.total_seconds()
        yield Timer(due_at, partial(transitions.escalate_to_staff, cause="approval_timeout"))
    elif not (run.thread.is_idle or run.conversation.turn.is_open):
        if run.is_reply_owed and not any(isinstance(item, Answer | RunFork) for item in run.outbox.pending_items):
            yield Timer(0, _page_for_owed_reply)
        else:
            yield Timer(run.thread.last_activity_at + SECONDS_PER_DAY, _mark_run_idle)


def _derive_waiting_timers(run: Run, desk: Desk) -> Iterator[Timer]:
    escalation, queue = run.escalation, desk.get_queue(run.queue.name)
    if not any(isinstance(item, Page) for item in run.outbox.pending_items):
        # Multiples of `remind_after` between reminders: 1, 1, 4, 16, then always 64.
        delay = queue.config.remind_after.total_seconds() * 4 ** min(max(escalation.reminder_count - 1, 0), 3)
        yield Timer(queue.add_working_time(escalation.last_reminder_at, delay), _remind_staff)


def _derive_assignee_timers(run: Run, desk: Desk) -> Iterator[Timer]:
    queue, snooze, escalation = desk.get_queue(run.queue.name), run.ownership.snooze, run.escalation
    if snooze and (snooze.until or run.is_reply_owed):
        yield Timer(snooze.until or snooze.started_at + MAX_OWED_SNOOZE_SECONDS, _end_snooze)
    elif run.is_reply_owed:
        since = max(escalation.last_reminder_at, run.request.unanswered_since)
        due_at = queue.add_working_time(since, queue.config.remind_after.total_seconds())
        yield Timer(due_at, transitions.expire_claim if escalation.reminder_count else _remind_assignee)
    elif queue.config.nudge_after != "never" and not run.ticketing.has_open_ticket:
        if (nudged_at := run.ownership.nudged_at) is not None:
            yield Timer(nudged_at + queue.config.close_after.total_seconds(), _close_silent_run)
        else:
            silent_since = max(run.thread.last_activity_at, escalation.last_reminder_at)
            yield Timer(silent_since + queue.config.nudge_after.total_seconds(), _nudge_requester)


def _page_for_owed_reply(unit_of_work: UnitOfWork) -> None:
    """The bot owns the run and has nothing left to do, yet the requester is owed a reply."""
    transitions.escalate_to_staff(unit_of_work, "asked" if unit_of_work.run.request.awaits_person else "dead_end")


def _remind_staff(unit_of_work: UnitOfWork) -> None:
    run, desk = unit_of_work.run, unit_of_work.desk
    second_tier = tuple(desk.get_queue(run.queue.name).config.second_tier)
    mentions = second_tier if run.escalation.reminder_count else escalations.get_on_call_mentions(run, desk)
    _record_reminder(unit_of_work)
    escalations.send_page(unit_of_work, mentions, "reminder")
    escalations.update_card(unit_of_work)


def _remind_assignee(unit_of_work: UnitOfWork) -> None:
    _record_reminder(unit_of_work)
    escalations.send_page(unit_of_work, _get_assignee_mentions(unit_of_work), "holder_reminder")


def _get_assignee_mentions(unit_of_work: UnitOfWork) -> tuple[str, ...]:
    """A run that was claimed by a reply in its ticket has no assignee."""
    run = unit_of_work.run
    assignee_id = run.ownership.assignee_id
    return (assignee_id,) if assignee_id else escalations.get_on_call_mentions(run, unit_of_work.desk)


def _record_reminder(unit_of_work: UnitOfWork) -> None:
    """In a queue with an SLA, only a breach makes a run overdue."""
    unit_of_work.record_event(ReminderSent(is_overdue=not sla.has_sla(unit_of_work.run, unit_of_work.desk)))


def _end_snooze(unit_of_work: UnitOfWork) -> None:
    unit_of_work.record_event(SnoozeEnded())
    escalations.send_page(unit_of_work, _get_assignee_mentions(unit_of_work), "snooze_over")
    escalations.update_card(unit_of_work)


def _nudge_requester(unit_of_work: UnitOfWork) -> None:
    unit_of_work.enqueue_outbox_item(Notice(phrase_key="nudge"))


def _close_silent_run(unit_of_work: UnitOfWork) -> None:
    transitions.resolve_run(unit_of_work)
    unit_of_work.enqueue_outbox_item(Notice(phrase_key="closed_silent"))


def _mark_run_idle(unit_of_work: UnitOfWork) -> None:
    had_open_card = unit_of_work.run.open_card is not None
    unit_of_work.record_event(RunIdled())
    if had_open_card:
        escalations.update_card(unit_of_work)

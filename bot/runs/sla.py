"""Service levels: when a run's first response and resolution are due, in its queue's working time."""

from bot.desk.config.queues import SlaTarget
from bot.desk.desk import Desk
from bot.runs import escalations
from bot.runs.events import SlaAlerted
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork

WARNING_FRACTION = 0.8  # Staff are warned once this much of the limit has passed.
ALERT_PHRASE_KEYS: dict[tuple[SlaTarget, bool], str] = {  # By target, and whether it is breached.
    ("first_response", False): "sla_warning_first_response",
    ("first_response", True): "sla_breach_first_response",
    ("resolution", False): "sla_warning_resolution",
    ("resolution", True): "sla_breach_resolution",
}


def has_sla(run: Run, desk: Desk) -> bool:
    return desk.get_queue(run.queue.name).config.sla is not None


def get_due_time(run: Run, desk: Desk, target: SlaTarget, fraction: float = 1) -> float | None:
    """When `fraction` of the target's limit is used up. None if there is no limit, or the clock is paused."""
    queue = desk.get_queue(run.queue.name)
    limit_seconds = queue.config.sla and queue.config.sla.get_limit_seconds(target, run.queue.priority)
    if not limit_seconds or target not in run.open_sla_targets:
        return None
    remaining_seconds = limit_seconds * fraction
    for start, end in run.sla.intervals:
        if (due_at := queue.add_working_time(start, remaining_seconds)) <= end:
            return due_at
        remaining_seconds -= queue.count_working_seconds(start, end)
    running_since = run.sla.running_since
    return None if running_since is None else queue.add_working_time(running_since, remaining_seconds)


def get_next_alert_time(run: Run, desk: Desk, target: SlaTarget) -> float | None:
    if target in run.sla.breached_targets:
        return None
    return get_due_time(run, desk, target, 1 if target in run.sla.warned_targets else WARNING_FRACTION)


def send_sla_alert(target: SlaTarget, unit_of_work: UnitOfWork) -> None:
    run, desk = unit_of_work.run, unit_of_work.desk
    due_at = get_due_time(run, desk, target)
    is_breach = due_at is not None and due_at <= unit_of_work.now
    unit_of_work.record_event(SlaAlerted(target=target, is_breach=is_breach))
    member_id = run.ownership.assignee_id or ("" if is_breach else run.ownership.selected_member_id)
    mentions = (member_id,) if member_id else escalations.get_on_call_mentions(run, desk)
    escalations.send_page(unit_of_work, mentions, ALERT_PHRASE_KEYS[target, is_breach])
    escalations.update_card(unit_of_work)

"""The SLA clock. It starts when staff get the run, and is paused while they wait for the requester."""

from dataclasses import replace

from bot.runs.events import Event, MessageReceived, OwnerChanged, PriorityChanged, SlaAlerted
from bot.runs.ownership import Owner
from bot.runs.state import Run, SlaState


def reduce_sla(run: Run, event: Event) -> SlaState:
    sla = run.sla
    match event:
        case OwnerChanged() if not run.is_with_staff:
            return SlaState()
        case MessageReceived(role="staff"):
            return replace(sla, has_response=True)
        case SlaAlerted(is_breach=True):
            return replace(sla, breached_targets=(*sla.breached_targets, event.target))
        case SlaAlerted():
            return replace(sla, warned_targets=(*sla.warned_targets, event.target))
        case PriorityChanged():  # The limits have changed. Earlier breaches remain recorded.
            return replace(sla, warned_targets=())
    return sla


def update_sla_clock(run: Run, timestamp: float) -> Run:
    """Start or pause the clock according to the state after an event."""
    sla, owner = run.sla, run.ownership.owner
    should_run = owner is Owner.WAITING or (owner is Owner.HUMAN and run.is_reply_owed)
    if should_run and sla.running_since is None:
        return replace(run, sla=replace(sla, running_since=timestamp))
    if not should_run and sla.running_since is not None:
        intervals = (*sla.intervals, (sla.running_since, timestamp))
        return replace(run, sla=replace(sla, intervals=intervals, running_since=None))
    return run

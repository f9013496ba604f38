"""Which agents and queues have handled a run, which tools failed, and which corrections are in effect."""

from dataclasses import replace
from typing import NamedTuple

from bot.runs.events import CONTINUED_IN_DM_CODE, AgentAssigned, Event
from bot.runs.reporting_state import Correction, ReportingState, compute_checksum
from bot.runs.state import Run
from handoff.events import unwrap_delegated_event


class ToolOutcome(NamedTuple):
    name: str
    has_failed: bool


def reduce_reporting(run: Run, event: Event, timestamp: float) -> ReportingState:
    reporting = run.reporting
    if (outcome := get_tool_outcome(run, event)) and outcome.has_failed:
        reporting = replace(reporting, failed_tools=_append_unique(reporting.failed_tools, outcome.name))
    if event.kind == "stopped" and event.code == CONTINUED_IN_DM_CODE:
        return reporting  # The run in the DM counts the request.
    if event.kind in ("answered", "stopped", "carded"):
        agent_name = run.next_agent if run.is_with_staff else run.conversation.agent_name
        return replace(
            reporting,
            counted_agents=_append_unique(reporting.counted_agents, agent_name),
            counted_queues=_append_unique(reporting.counted_queues, run.queue.name),
        )
    if event.kind in ("heard", "resumed") and reporting.failed_tools and not run.conversation.turn.is_open:
        return replace(reporting, failed_tools=())
    if event.kind == "assigned" and event.misrouted_text is not None:
        return replace(reporting, corrections=_update_corrections(run, event, timestamp))
    return reporting


def get_tool_outcome(run: Run, event: Event) -> ToolOutcome | None:
    """Return how a call of one of the desk's tools ended, if `event` ends one. `run` is the state before `event`."""
    if event.kind == "tool_returned" or event.kind == "delegated":
        result = unwrap_delegated_event(event)
        # An internal result belongs to a built-in tool, or to a tool name that the model invented.
        if result.kind == "tool_returned" and not (result.is_internal or result.handoff_target):
            return ToolOutcome(result.name, result.failed)
    elif event.kind == "stopped" and event.code == "OUTCOME_UNKNOWN":
        turn = run.conversation.turn
        return next(
            (ToolOutcome(call.name, True) for call in turn.pending_calls if call.id == turn.running_call_id), None
        )
    return None


def _update_corrections(run: Run, event: AgentAssigned, timestamp: float) -> tuple[Correction, ...]:
    corrections, checksum = run.reporting.corrections, compute_checksum(event.misrouted_text or "")
    if event.is_undo:
        return tuple(correction for correction in corrections if correction.text_checksum != checksum)
    wrong_team = event.former_team or run.conversation.agent_name
    if wrong_team == event.agent:
        return corrections
    return (*corrections, Correction(checksum, wrong_team, event.agent, run.queue.name, timestamp))


def _append_unique(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return names if name in names else (*names, name)

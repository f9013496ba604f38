"""Derives counter increments from an event. The projection and the recount both use it."""

from collections.abc import Iterator
from typing import NamedTuple

from bot.analytics.gap_detection import find_knowledge_gap
from bot.analytics.latency import get_bucket_bound
from bot.runs.events import CONTINUED_IN_DM_CODE, AgentAssigned, EscalationCause, OwnerChanged, StepDiscarded
from bot.runs.ownership import Owner, Transition
from bot.runs.reducers.reporting import get_tool_outcome
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange
from handoff import Reply
from handoff import events as ev

CounterKey = tuple[str, ...]  # The counter's name, then its labels: ("transfer", "triage", "billing", "router").

# These causes raise a card although the AI has not given up on the request.
NON_ESCALATION_CAUSES: tuple[EscalationCause, ...] = (
    "declined",
    "transfer_refused",
    "approval",
    "no_approver",
    "approval_timeout",
    "suggestion",
    "claimed",
    "lapsed",
    "holder_left",
    "moved",
)
UNCOUNTED_STOP_CODES = ("NO_REPLY", "HANDED_BACK", "RESOLVED", CONTINUED_IN_DM_CODE)
DRAFT_ORIGIN = "draft"


class Scope(NamedTuple):
    """What a count is attributed to. Every field is empty for a count stored in format 1."""

    team: str = ""
    queue_name: str = ""
    model: str = ""  # Set for token counts only.
    origin: str = ""  # DRAFT_ORIGIN for the tokens of a draft for staff, which no log holds.


class Increment(NamedTuple):
    timestamp: float
    scope: Scope
    key: CounterKey
    amount: int = 1


def derive_increments(change: StateChange) -> Iterator[Increment]:
    before, entry, run = change
    event, timestamp = entry.event, entry.timestamp
    # This runs for every event, and comparing `kind` is much faster than a class pattern on a pydantic model.
    if event.kind == "stepped" or event.kind == "step_discarded":
        yield from count_tokens(event, timestamp, Scope(event.agent, run.queue.name, event.model))
    elif event.kind == "delegated" and (step := ev.unwrap_delegated_event(event)).kind == "stepped":
        yield from count_tokens(step, timestamp, Scope(run.conversation.agent_name, run.queue.name, step.model))
    elif event.kind == "assigned":
        yield from _count_corrections(event, change)
    else:
        # A thread that staff moved or reassigned belongs to its new team before that team's first turn.
        team = run.next_agent if run.is_with_staff or before.is_with_staff else run.conversation.agent_name
        for key in (*_derive_request_keys(change), *_derive_event_keys(change)):
            yield Increment(timestamp, Scope(team, run.queue.name), key)


def count_tokens(step: ev.Stepped | StepDiscarded | Reply, timestamp: float, scope: Scope) -> Iterator[Increment]:
    amounts: dict[CounterKey, int] = {
        ("tokens", "input"): step.input_tokens,
        ("tokens", "output"): step.output_tokens,
        ("cached_tokens",): step.cached_input_tokens,
        ("discarded_call",): int(isinstance(step, StepDiscarded)),
    }
    return (Increment(timestamp, scope, key, amount) for key, amount in amounts.items() if amount)


def _count_corrections(event: AgentAssigned, change: StateChange) -> Iterator[Increment]:
    """An undo is subtracted from the day of the correction that it cancels."""
    old, new = change.before.reporting.corrections, change.after.reporting.corrections
    for correction in old if event.is_undo else new[len(old) :]:
        if not (event.is_undo and correction in new):
            scope = Scope(correction.wrong_team, correction.queue_name)
            key = ("misroute", correction.wrong_team, correction.right_team)
            yield Increment(correction.timestamp, scope, key, -1 if event.is_undo else 1)


def _derive_request_keys(change: StateChange) -> Iterator[CounterKey]:
    old, new = change.before.reporting, change.after.reporting
    if new.counted_agents != old.counted_agents:
        yield ("team_request",)
    if new.counted_queues != old.counted_queues:
        yield ("queue_request",)
    if (outcome := get_tool_outcome(change.before, change.entry.event)) and outcome.has_failed:
        yield "tool_error", outcome.name
    if find_knowledge_gap(change):
        yield "uncovered", change.after.conversation.agent_name


def _derive_event_keys(change: StateChange) -> Iterator[CounterKey]:
    before, entry, run = change
    event = entry.event
    if event.kind == "sent" and run.request.first_answer_at and not before.request.first_answer_at:
        yield _build_latency_key("first_answer", entry.timestamp - run.thread.opened_at)
    elif event.kind == "opened" and not event.is_continuation:
        yield ("thread",)
    elif event.kind == "answered":
        yield "turn", run.conversation.agent_name, "declined" if event.refusal else "answered"
    elif event.kind == "stopped" and event.code not in UNCOUNTED_STOP_CODES:
        yield "turn", run.conversation.agent_name, "to_people"
    elif event.kind == "transferred":
        yield "transfer", event.from_agent, event.to_agent, event.by
        if (wrong_team := _find_misrouted_team(before)) and wrong_team != event.to_agent:
            yield "misroute", wrong_team, event.to_agent
    elif event.kind == "refused":
        yield "refused_transfer", event.rule
    elif event.kind == "carded" and event.cause not in NON_ESCALATION_CAUSES:
        if all(card.cause in NON_ESCALATION_CAUSES for card in before.escalation.cards):  # Once for each thread.
            yield "escalation", event.cause
    elif event.kind == "moved" and event.actor_id:
        yield from _derive_owner_change_keys(event, before, entry.timestamp)
    elif event.kind == "rated" and not event.is_helpful:
        yield ("not_helpful",)
    elif event.kind == "sla_alerted" and event.is_breach:
        yield "sla_breach", event.target
    elif event.kind == "went_quiet" and not (run.queue.is_private and run.thread.channel_kind != "dm"):
        yield "ended", "went_quiet"  # A private queue's channel thread is idle because it continued in a DM.


def _derive_owner_change_keys(event: OwnerChanged, run: Run, timestamp: float) -> Iterator[CounterKey]:
    is_confirmed = (
        run.ownership.owner is not Owner.HUMAN
        and run.request.last_rated_answer_number == run.request.message_count
        and run.can_use_answer_buttons(event.actor_id)
    )
    if run.ownership.owner is Owner.WAITING and not is_confirmed:
        yield _build_latency_key("person", timestamp - run.ownership.owner_changed_at)
    if event.transition is Transition.RESOLVE:
        yield "ended", "confirmed" if is_confirmed else "resolved_by_staff"
        yield _build_latency_key("resolution", timestamp - run.thread.opened_at)


def _build_latency_key(latency_name: str, seconds: float) -> CounterKey:
    return "wait", latency_name, f"{get_bucket_bound(seconds):.10g}"


def _find_misrouted_team(run: Run) -> str | None:
    """Return the team that has just sent back the router's pick. On a later message, that is a change of topic."""
    match run.routing.transfer_attempts[-2:]:
        case (ev.Transferred(by="router"), ev.Transferred(by="wrong_team", from_agent=wrong_team)):
            return wrong_team
    return None

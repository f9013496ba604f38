"""Converts a run's log to readable steps, for Why? and `switchboard show`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from bot.analytics import phrase_keys
from bot.analytics.trace_steps import describe_event, get_actor_id
from bot.desk.desk import Desk, get_agent_audiences
from bot.runs.escalations import format_route
from bot.runs.events import Event, StepDiscarded
from bot.runs.phrase_keys import OWNER_PHRASE_KEYS
from bot.runs.reducers import parse_log_entries
from bot.runs.state import Run
from bot.runs.unit_of_work import replay_log
from handoff import events as ev


class TraceStep(NamedTuple):
    entry_number: int  # The 1-based index of the event in the log.
    kind: str  # The `kind` of the event.
    elapsed_time: str  # Since the thread opened.
    title: str  # Holds no text from a user, a model or a tool.
    details: list[str]


class Trace(NamedTuple):
    run: Run
    route: str
    totals: str
    counts: str  # `totals` without the owner.
    notes: list[str]  # The audience rule, if it excluded a team.
    steps: list[TraceStep]


def build_trace(
    run_id: str, log_entries: list[bytes], desk: Desk, user_names: Mapping[str, str] | None = None
) -> Trace:
    """A user who is not in `user_names` and never wrote in the thread is shown by id."""
    changes = list(replay_log(run_id, log_entries))
    run, events = changes[-1].after, [change.entry.event for change in changes]
    names = {event.author.id: event.author.name for event in events if event.kind == "heard"} | dict(user_names or {})
    steps, hidden_indexes = [], _find_events_quoting_deleted_text(events)
    for index, (change, event) in enumerate(zip(changes, events, strict=True)):
        if description := describe_event(event, change, desk):
            title, *details = description[:1] if index in hidden_indexes else description
            if actor_id := get_actor_id(event):
                details.append(desk.format_phrase("trace_by", user=names.get(actor_id, actor_id)))
            elapsed_time = _format_elapsed_time(change.entry.timestamp - run.thread.opened_at)
            steps.append(TraceStep(change.after.event_count, event.kind, elapsed_time, title, [*filter(None, details)]))
    inner_events = (ev.unwrap_delegated_event(event) if event.kind == "delegated" else event for event in events)
    calls = [event for event in inner_events if isinstance(event, ev.Stepped | StepDiscarded)]
    usage = {
        "calls": len(calls),
        "input_tokens": f"{sum(call.input_tokens for call in calls):,}",
        "output_tokens": f"{sum(call.output_tokens for call in calls):,}",
    }
    owner, assignee_id = run.ownership.owner, run.ownership.assignee_id
    state = desk.format_phrase(OWNER_PHRASE_KEYS[owner], holder=names.get(assignee_id, assignee_id))
    seconds = sum(call.seconds for call in calls if call.kind == "stepped")
    totals = desk.format_phrase("trace_totals", state=state, seconds=f"{seconds:.1f}", **usage)
    counts = desk.format_phrase("trace_counts", **usage)
    return Trace(run, format_route(run, desk), totals, counts, _describe_audience_rule(run, desk), steps)


def list_staff_ids(log_entries: list[bytes]) -> set[str]:
    """Return the users that the trace names for an action, or as the assignee."""
    events = [entry.event for entry in parse_log_entries(log_entries)]
    return {*map(get_actor_id, events), *(event.assignee_id for event in events if event.kind == "moved")} - {""}


def _find_events_quoting_deleted_text(events: list[Event]) -> set[int]:
    """The indexes of each deleted message, and of what happened while agents could read it, except other messages."""
    arrival_indexes = {event.ts: index for index, event in enumerate(events) if event.kind == "heard"}
    hidden_indexes: set[int] = set()
    for end, event in enumerate(events):
        if event.kind == "edited" and event.text is None and (start := arrival_indexes.get(event.id)) is not None:
            hidden_indexes |= {start, *(index for index in range(start, end) if events[index].kind != "heard")}
    return hidden_indexes


def _describe_audience_rule(run: Run, desk: Desk) -> list[str]:
    audience, teams = run.participants.audience, []
    for agent_name in desk.assignable_agents:
        if audience not in (audiences := get_agent_audiences(desk.config, agent_name)):
            labels = ", ".join(desk.format_phrase(phrase_keys.AUDIENCE_PHRASE_KEYS[name]) for name in audiences)
            teams.append(
                desk.format_phrase("trace_audience_team", team=desk.get_display_name(agent_name), audiences=labels)
            )
    label = desk.format_phrase(phrase_keys.REQUESTER_AUDIENCE_PHRASE_KEYS[audience])
    return [desk.format_phrase("trace_audience", audience=label, teams=", ".join(teams))] if teams else []


def _format_elapsed_time(seconds: float) -> str:
    return f"+{max(seconds, 0):.1f}s" if seconds < 60 else f"+{timedelta(seconds=round(seconds))}"

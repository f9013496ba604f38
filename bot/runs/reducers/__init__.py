"""Derives a `Run` from its log. Each reducer reads the state before the event and returns its own part of the next.

A reducer returns the same object if the event does not concern it: the turn executor detects changes by identity.
"""

from collections.abc import Iterable, Iterator

from bot.runs.events import LogEntry, QueueChanged
from bot.runs.format1 import upcast_entry
from bot.runs.reducers.approval import reduce_approval
from bot.runs.reducers.conversation import apply_deferred_notes_and_scope, reduce_conversation
from bot.runs.reducers.escalation import reduce_escalation
from bot.runs.reducers.outbox import reduce_outbox
from bot.runs.reducers.ownership import reduce_ownership
from bot.runs.reducers.participants import reduce_participants
from bot.runs.reducers.private_boundary import remove_private_content
from bot.runs.reducers.queue import reduce_queue
from bot.runs.reducers.reporting import reduce_reporting
from bot.runs.reducers.request import reduce_request
from bot.runs.reducers.routing import reduce_routing
from bot.runs.reducers.sla import reduce_sla, update_sla_clock
from bot.runs.reducers.thread import reduce_thread
from bot.runs.reducers.ticketing import reduce_ticketing
from bot.runs.state import Run
from handoff import State


def create_empty_run(run_id: str) -> Run:
    return Run(run_id, State(run_id=run_id, agent_name=""))


def parse_log_entries(log_entries: Iterable[bytes]) -> Iterator[LogEntry]:
    return (upcast_entry(LogEntry.model_validate_json(raw_entry)) for raw_entry in log_entries)


def apply_entry(run: Run, entry: LogEntry) -> Run:
    event, timestamp = entry.event, entry.timestamp
    if isinstance(event, QueueChanged) and run.queue.is_private and event.queue_name != run.queue.name:
        run = remove_private_content(run, event.shared_content)
    next_run = Run(
        id=run.id,
        conversation=reduce_conversation(run, event),
        event_count=run.event_count + 1,
        thread=reduce_thread(run, event, timestamp),
        participants=reduce_participants(run, event),
        ownership=reduce_ownership(run, event, timestamp),
        request=reduce_request(run, event, timestamp),
        routing=reduce_routing(run, event),
        queue=reduce_queue(run, event),
        sla=reduce_sla(run, event),
        approval=reduce_approval(run, event, timestamp),
        reporting=reduce_reporting(run, event, timestamp),
        escalation=reduce_escalation(run, event, timestamp),
        outbox=reduce_outbox(run, event),
        ticketing=reduce_ticketing(run, event),
    )
    return update_sla_clock(apply_deferred_notes_and_scope(next_run), timestamp)

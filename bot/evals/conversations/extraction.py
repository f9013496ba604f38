"""Converts a stored run to a case."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bot.desk.builtin_tools import BUILTIN_TOOL_NAMES
from bot.desk.config.models import DeskConfig
from bot.desk.knowledge_tool import SEARCH_TOOL_NAME
from bot.errors import SetupError
from bot.evals.conversations.expectations import iterate_unwrapped_events, list_tool_calls
from bot.routing.examples import MATCH_PREFIX_LENGTH
from bot.runs.events import AgentAssigned, Event, MessageReceived, OutboxItemQueued
from bot.runs.outbox import Answer
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange
from bot.runs.visibility import is_confidential
from handoff.agents import handoff_tool_name
from handoff.events import Answered, Edited, Stopped, ToolReturned


@dataclass
class RecordedTurn:
    run: Run  # After the last of `events`.
    texts: dict[str, str] = field(default_factory=dict)  # By ts. Messages sent before the turn ended share it.
    events: list[Event] = field(default_factory=list)
    ended_at: float | None = None
    is_last: bool = False  # Later messages are not part of the case.
    corrected_agent: str = ""

    @property
    def is_escalated(self) -> bool:
        return self.run.is_with_staff and not self.run.is_waiting_for("approval", "suggestion")


def extract_case(changes: Sequence[StateChange], config: DeskConfig) -> dict[str, Any]:
    """The requester's messages up to the first escalation, with what the desk did as the expectations."""
    if is_confidential(changes[-1].after):
        raise SetupError(f"Run {changes[0].after.id} is confidential to a private queue. Write its case by hand.")
    turns = [turn for turn in _split_turns(changes) if turn.texts]
    if not turns:
        raise SetupError(f"Run {changes[0].after.id} has no message from a requester. Choose another thread.")
    delegate_tool_names = {handoff_tool_name(name, "ask_") for name in config.agents}
    excluded_names = {*BUILTIN_TOOL_NAMES, SEARCH_TOOL_NAME, *delegate_tool_names}
    tool_results: dict[str, list[str]] = {}
    for turn in turns:
        called_names = set(list_tool_calls(turn.events)) - excluded_names
        for event in iterate_unwrapped_events(turn.events):
            if isinstance(event, ToolReturned) and event.name in called_names and not event.is_internal:
                tool_results.setdefault(event.name, []).append(event.output)

    case: dict[str, Any] = {"name": f"thread {turns[0].run.id}"}
    if (audience := turns[0].run.acting_user.audience) != "members":
        case["audience"] = audience
    if tool_results:
        case["tool_results"] = {name: items[0] if len(items) == 1 else items for name, items in tool_results.items()}
    case["turns"] = [
        {"message": "\n".join(turn.texts.values()), "expect": _build_expectation(turn, excluded_names)}
        for turn in turns
    ]
    return case


def _split_turns(changes: Sequence[StateChange]) -> list[RecordedTurn]:
    turns: list[RecordedTurn] = []
    for before, entry, run in changes:
        event = entry.event
        is_request = isinstance(event, MessageReceived) and event.role == "asker"
        if isinstance(event, Edited):
            _apply_edit(turns, event)
        elif isinstance(event, AgentAssigned) and event.misrouted_text:
            _apply_correction(turns, event.misrouted_text, event.agent)
        elif is_request and turns and (turns[-1].is_escalated or before.is_with_staff):
            turns[-1].is_last = True
        elif turns and turns[-1].is_last:
            continue
        elif isinstance(event, MessageReceived) and is_request:
            if not turns or turns[-1].ended_at is not None:
                turns.append(RecordedTurn(run))
            turns[-1].texts[event.ts] = event.text
        # The answer or the card that ends a turn has the timestamp of the turn's last event.
        elif turns and turns[-1].ended_at in (None, entry.timestamp):
            turns[-1].events.append(event)
            turns[-1].run = run
            if isinstance(event, Answered | Stopped):
                turns[-1].ended_at = entry.timestamp
    return turns


def _apply_edit(turns: list[RecordedTurn], edit: Edited) -> None:
    for turn in turns:
        if edit.id in turn.texts and edit.text:
            turn.texts[edit.id] = edit.text
        else:
            turn.texts.pop(edit.id, None)


def _apply_correction(turns: list[RecordedTurn], misrouted_text: str, agent_name: str) -> None:
    """Later turns are dropped, because they followed the wrong team's answer."""
    for index, turn in enumerate(turns):
        if any(text[:MATCH_PREFIX_LENGTH] in misrouted_text for text in turn.texts.values()):
            turn.corrected_agent, turn.is_last = agent_name, True
            del turns[index + 1 :]


def _build_expectation(turn: RecordedTurn, excluded_tool_names: set[str]) -> dict[str, Any]:
    if turn.corrected_agent:
        return {"agent": turn.corrected_agent}
    items = [event.item for event in turn.events if isinstance(event, OutboxItemQueued)]
    expectation = {
        "agent": turn.run.conversation.agent_name,
        "calls": [name for name in list_tool_calls(turn.events) if name not in excluded_tool_names],
        "sources": [source for item in items if isinstance(item, Answer) for source in item.sources],
        "escalates": turn.is_escalated,
    }
    return {key: value for key, value in expectation.items() if value != []}

"""Compares what happened in a turn with its `expect` section."""

import re
from collections.abc import Iterator, Sequence
from unicodedata import normalize

from bot.desk.builtin_tools import BUILTIN_TOOL_NAMES
from bot.desk.knowledge_tool import SEARCH_TOOL_NAME
from bot.evals.conversations.cases import Expectation
from bot.evals.conversations.simulator import TurnResult
from bot.runs.events import Event
from handoff.events import ApprovalAsked, Delegated, ToolReturned, ToolStarted, unwrap_delegated_event


def list_tool_calls(events: Sequence[Event]) -> list[str]:
    """The tools that ran or asked for approval, a delegate's included. A call with invalid arguments does neither."""
    names = []
    for event in iterate_unwrapped_events(events):
        if isinstance(event, ApprovalAsked):
            names.append(event.call.name)
        elif isinstance(event, ToolStarted | ToolReturned) and _is_executed_call(event):
            names.append(event.name)
    return list(dict.fromkeys(names))


def _is_executed_call(event: ToolStarted | ToolReturned) -> bool:
    is_rejected = isinstance(event, ToolReturned) and (event.failed or event.is_internal)
    return not (is_rejected or event.handoff_target)


def iterate_unwrapped_events(events: Sequence[Event]) -> Iterator[Event]:
    return (unwrap_delegated_event(event) if isinstance(event, Delegated) else event for event in events)


def find_mismatches(expected: Expectation, result: TurnResult) -> Iterator[tuple[str, str]]:
    """Yield the key and a description of each unmet expectation, except `judge`."""
    run = result.run
    if expected.agent not in (None, run.conversation.agent_name):
        yield "agent", f"Expected {expected.agent}, but the thread is with {run.conversation.agent_name}."

    calls = list_tool_calls(result.events)
    for name in expected.calls or ():
        if name not in calls:
            yield "calls", f"{name} was not called. Calls: {', '.join(calls) or 'none'}."
    own_calls = [name for name in calls if name not in (*BUILTIN_TOOL_NAMES, SEARCH_TOOL_NAME)]
    if expected.calls == [] and own_calls:
        yield "calls", f"Expected no calls. Calls: {', '.join(own_calls)}."

    reply = _normalize_text(result.reply)
    for text in expected.contains:
        if _normalize_text(text) not in reply:
            yield "contains", f"The reply lacks {text!r}." if reply else f"There is no reply to contain {text!r}."
    for text in expected.not_contains:
        if _normalize_text(text) in reply:
            yield "not_contains", f"The reply contains {text!r}."

    sources = [source for answer in result.answers for source in answer.sources]
    for name in expected.sources or ():
        if not any(_normalize_text(name) in _normalize_text(source) for source in sources):
            yield "sources", f"{name!r} was not cited. Sources: {', '.join(sources) or 'none'}."
    if expected.sources == [] and sources:
        yield "sources", f"Expected no sources. Sources: {', '.join(sources)}."

    is_escalated = run.is_with_staff and not run.is_waiting_for("approval")
    if expected.escalates not in (None, is_escalated):
        yield "escalates", f"The thread was {'' if is_escalated else 'not '}handed to staff."


def _normalize_text(text: str) -> str:
    """Models vary in case, white space, hyphens and apostrophes, so the comparison ignores those differences."""
    text = re.sub("[\u2010-\u2015]", "-", normalize("NFKC", text).casefold()).replace("\u2019", "'")
    return " ".join(text.split())

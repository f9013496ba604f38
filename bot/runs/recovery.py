"""Reconciling a run with its Slack thread, after an outage or after Redis lost writes. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple

from bot.desk import builtin_tools
from bot.desk.users import User
from bot.runs import escalations, transitions
from bot.runs.events import AnswerRecovered, LogEntry, MessageReceived, OutboxItemQueued
from bot.runs.inbox import InboundMessage, InboxItem, MessageChange
from bot.runs.ownership import Owner, Transition
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from handoff import Call, Team
from handoff import events as ev

MAX_DELIVERY_DELAY_SECONDS = 15  # An older message may already have replies that no worker has received.


class BotPost(NamedTuple):
    """One of the bot's own messages, as the thread shows it."""

    ts: str
    post_id: str
    kind: Literal["answer", "staff_reply", "closing_notice", "other"]
    text: str
    covered_message_count: int = 0  # Of an answer.
    author_name: str = ""  # Of a staff reply.


class ThreadContents(NamedTuple):
    messages: Sequence[tuple[str, InboundMessage]] = ()  # Each with its inbox deduplication key.
    posts: Sequence[BotPost] = ()
    is_marked_resolved: bool = False
    fetched_roots: Collection[str] = ()  # In these threads, a message that `edited_at` lacks was deleted.
    edited_at: Mapping[str, float] = MappingProxyType({})  # For each message's ts. 0 if it was never edited.


def needs_reconciliation(
    run_id: str, outage_end: float, reconciled_at: float, items: Iterable[InboxItem], now: float
) -> bool:
    """Whether the thread predates an outage and has not been read since, or one of the inbox `items` is late."""
    if max(float(run_id.partition(":")[2]), reconciled_at) < outage_end:
        return True
    late_before = max(outage_end, now - MAX_DELIVERY_DELAY_SECONDS)
    return any(isinstance(item, InboundMessage) and float(item.ts) < late_before for item in items)


def find_unlogged_posts(posts: Iterable[BotPost], entries: Iterable[LogEntry], first_ts: str) -> list[BotPost]:
    """The posts that the log never queued. Those before `first_ts` belong to an earlier, erased run of the thread."""
    logged_ids = {entry.event.item.id for entry in entries if isinstance(entry.event, OutboxItemQueued)}
    return [post for post in posts if post.post_id not in logged_ids and post.ts > first_ts]


def find_missed_changes(thread: ThreadContents, entries: Iterable[LogEntry], now: float) -> Iterator[MessageChange]:
    """The edits and deletions that the thread shows and the log's `entries` lack."""
    recorded_at: dict[str, float] = {}
    for entry in entries:
        match entry.event:
            case MessageReceived(ts=ts, thread_ts=root_ts) if root_ts in thread.fetched_roots:
                recorded_at[ts] = entry.timestamp
            case ev.Edited(id=ts, text=None):
                recorded_at.pop(ts, None)
            case ev.Edited(id=ts) if ts in recorded_at:
                recorded_at[ts] = entry.timestamp
    for ts in recorded_at:
        # A recent message may be missing from the thread only because Slack's reads lag its events.
        if ts not in thread.edited_at and float(ts) < now - MAX_DELIVERY_DELAY_SECONDS:
            yield MessageChange(ts=ts, text=None)
    for _, message in thread.messages:
        if message.ts in recorded_at and thread.edited_at[message.ts] > recorded_at[message.ts]:
            yield MessageChange(ts=message.ts, text=message.text, files=message.files)


def is_owed_reply(run: Run) -> bool:
    return run.is_reply_owed or run.conversation.turn.is_open


def record_post(unit_of_work: UnitOfWork, post: BotPost) -> None:
    """Record what an unlogged post shows to have happened, given the messages that precede it."""
    run = unit_of_work.run
    if post.kind == "answer" and post.covered_message_count >= run.request.message_count:
        unit_of_work.record_event(AnswerRecovered(text=post.text, ts=post.ts))
        if run.is_with_staff:
            transitions.return_to_bot(unit_of_work)
    elif post.kind == "staff_reply":
        transitions.stop_turn(unit_of_work, "CLAIMED")
        unit_of_work.record_event(
            MessageReceived(role="staff", author=User(id="", name=post.author_name), text=post.text, ts=post.ts)
        )
    elif post.kind == "closing_notice" and transitions.can_transition(run, Transition.RESOLVE):
        transitions.resolve_run(unit_of_work)


def finish_reconciliation(
    unit_of_work: UnitOfWork, last_post: BotPost | None, is_marked_resolved: bool, is_unverified: bool
) -> None:
    """Page staff if the thread does not show how the request ended. `last_post` is the newest unlogged post."""
    run = unit_of_work.run
    if pending_call := run.conversation.turn.pending_approval:
        if is_unverified:
            escalate_unverified_call(unit_of_work, pending_call.name)
    elif is_marked_resolved and not is_owed_reply(run) and transitions.can_transition(run, Transition.RESOLVE):
        transitions.resolve_run(unit_of_work)
    elif last_post and run.ownership.owner is Owner.BOT:
        # An answer that follows a message without counting it may or may not have addressed it.
        is_ambiguous = run.is_reply_owed and last_post.ts > run.request.latest_message_ts
        if is_ambiguous or last_post.kind in ("staff_reply", "other"):
            escalate_recovered_run(
                unit_of_work, "The thread has posts that Redis has no record of. Check whether it needs a reply."
            )


def find_side_effect(team: Team, run: Run, event: ev.Event | None) -> str | None:
    """The name of the non-idempotent tool that `event` starts or requests approval for."""
    match event and ev.unwrap_delegated_event(event):
        case ev.ToolStarted(name=name) | ev.ApprovalAsked(call=Call(name=name)) if (
            name not in builtin_tools.BUILTIN_TOOL_NAMES
        ):
            agent = team.agents.get(run.conversation.agent_name)
            tools = list(agent.tools) if agent else []
            for tool in tools:  # The list grows, to include the tools of nested delegates.
                tools += [nested for nested in tool.delegate.tools if nested not in tools] if tool.delegate else []
            matching_tools = [tool for tool in tools if tool.spec.name == name]
            return None if matching_tools and all(tool.idempotent or tool.delegate for tool in matching_tools) else name
    return None


def escalate_unverified_call(unit_of_work: UnitOfWork, tool_name: str) -> None:
    escalate_recovered_run(
        unit_of_work, f"{tool_name} may already have run for this request. Check before you hand the thread back."
    )


def escalate_recovered_run(unit_of_work: UnitOfWork, reason: str) -> None:
    transitions.stop_turn(unit_of_work, "RECOVERED")
    if unit_of_work.run.ownership.owner is Owner.WAITING:
        escalations.open_card(unit_of_work, "recovered", reason)
    else:
        transitions.escalate_to_staff(unit_of_work, "recovered", reason)

"""Derives the rows of the routing feed from events."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic import Field

from bot.runs.events import CONTINUED_IN_DM_CODE, AgentAssigned
from bot.runs.phrase_keys import CAUSE_PHRASE_KEYS
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange
from bot.runs.visibility import is_confidential
from bot.store import Store, WriteCommand
from bot.store.feed import (
    FeedQueueEntry,
    FeedStore,
    build_alias_erasure_write,
    build_alias_write,
    build_deletion_write,
    build_row_writes,
)
from bot.text.truncation import truncate_text
from handoff.events import Refused, Transferred
from handoff.messages import FrozenModel

MAX_EXCERPT_LENGTH = 140
MAX_ROUTE_STEPS = 6
CAUSES_WITHOUT_FEED_ROW = ("declined", "transfer_refused", "suggestion", "claimed")
OUTCOMES_BY_STOP_CODE = {
    "NO_REPLY": "outcome_no_reply",
    "CLAIMED": "outcome_claimed",
    "RESOLVED": "outcome_closed",
    "HANDED_BACK": "outcome_handed_back",
    CONTINUED_IN_DM_CODE: "outcome_continued",
}


class RouteStep(NamedTuple):
    source: str
    target: str
    decided_by: str  # A value of `Transferred.by`.
    reason: str = ""
    violated_rule: str = ""  # Set if the transfer was refused.


class FeedRow(FrozenModel):
    """How a request was routed, and how that ended. For a DM or a private channel it holds no text."""

    run_id: str
    entry_number: int = Field(alias="entry")  # The 1-based index of the row's event in the log.
    thread_ts: str = Field(alias="thread")
    is_private: bool = Field(alias="private")
    agent: str
    outcome: str  # A phrase key.
    route_steps: tuple[RouteStep, ...] = Field(alias="hops")
    request_excerpt: str = Field(default="", alias="request")
    reason: str = Field(default="", alias="why")
    failed_tools: tuple[str, ...] = ()
    original_team: str = ""  # Set if Wrong team has corrected the request: the team that it first went to.
    # The next two are set when the row is read. A restricted row belongs to a private queue.
    is_restricted: bool = Field(default=False, exclude=True)
    run_alias: str = Field(default="", exclude=True)

    @property
    def channel_id(self) -> str:
        return self.run_id.partition(":")[0]

    def remove_text(self) -> "FeedRow":
        return self.but(
            request_excerpt="", reason="", route_steps=tuple(step._replace(reason="") for step in self.route_steps)
        )

    def restrict(self, run_alias: str) -> "FeedRow":
        """Keep only the route and the outcome."""
        return self.remove_text().but(is_private=True, is_restricted=True, run_alias=run_alias, failed_tools=())


class FeedProjection:
    def build_writes(self, change: StateChange) -> Iterable[WriteCommand]:
        run, event = change.after, change.entry.event
        if event.kind == "edited" and event.text is None:
            return [build_deletion_write(run.id, run.event_count)]
        if is_confidential(run) and not is_confidential(change.before):
            return [build_alias_write(run.id)]
        row = build_feed_row(change)
        return build_row_writes(run.id, row.entry_number, row.model_dump_json()) if row else ()

    def build_erasure_writes(self, run: Run) -> Iterable[WriteCommand]:
        return [build_alias_erasure_write(run.id)]


def build_feed_row(change: StateChange) -> FeedRow | None:
    """Return a row if the event is the outcome of a routing decision. A follow-up within one team has none."""
    before, event = change.before, change.entry.event
    has_failed_tool = bool(before.reporting.failed_tools)
    if event.kind == "answered" and (event.refusal or has_failed_tool or _has_routing_decision(before)):
        outcome = "outcome_tool_failed" if has_failed_tool else "outcome_answered"
        return _build_row(
            change, "cause_declined" if event.refusal else outcome, _build_route_steps(before), event.refusal
        )
    if event.kind == "rated" and not event.is_helpful:
        return _build_row(change, "outcome_not_helpful", ())
    if event.kind == "carded" and event.cause not in CAUSES_WITHOUT_FEED_ROW:
        is_route_reported = not before.is_reply_owed or event.cause in ("lapsed", "undeliverable")
        return _build_row(
            change,
            CAUSE_PHRASE_KEYS[event.cause],
            () if is_route_reported else _build_route_steps(before),
            event.reason,
        )
    if (
        event.kind == "stopped"
        and event.code in OUTCOMES_BY_STOP_CODE
        and not before.is_with_staff
        and _has_routing_decision(before)
    ):
        if before.conversation.turn.is_open or before.ownership.is_handed_back:
            return _build_row(change, OUTCOMES_BY_STOP_CODE[event.code], _build_route_steps(before))
    if event.kind == "assigned" and (event.is_undo or event.former_team or change.after.routing.assigned_agent):
        outcome = _get_assignment_outcome(event, change.after)
        source = event.former_team or (before.next_agent if event.is_undo else before.conversation.agent_name)
        step = RouteStep(source, event.agent, "application")
        return _build_row(change, outcome, [step], request=event.misrouted_text).but(agent=event.agent)
    return None


def _get_assignment_outcome(event: AgentAssigned, run: Run) -> str:
    if event.misrouted_text is None:
        return "outcome_reassigned"
    if event.is_undo:
        return "outcome_undone"
    return "outcome_corrected_with_staff" if run.is_with_staff else "outcome_corrected"


def _has_routing_decision(run: Run) -> bool:
    """Whether the start agent kept a new thread, or the turn has a transfer attempt that no earlier row shows."""
    is_kept_by_start_agent = len(run.routing.agent_path) == 1 and not (
        run.request.first_answer_at or run.escalation.page_count
    )
    return is_kept_by_start_agent or any(
        attempt.kind == "refused" or attempt.by != "application" for attempt in run.routing.transfer_attempts
    )


def _build_route_steps(run: Run) -> list[RouteStep]:
    return [
        _build_route_step(attempt, "" if run.thread.is_private else _build_excerpt(attempt.reason))
        for attempt in run.routing.transfer_attempts[-MAX_ROUTE_STEPS:]
    ]


def _build_route_step(attempt: Transferred | Refused, reason: str) -> RouteStep:
    if attempt.kind == "refused":
        return RouteStep(attempt.from_agent, attempt.to_agent, "model", reason, attempt.rule)
    return RouteStep(attempt.from_agent, attempt.to_agent, attempt.by, reason)


def _build_row(
    change: StateChange,
    outcome: str,
    route_steps: Iterable[RouteStep],
    reason: str | None = None,
    request: str | None = None,
) -> FeedRow:
    run = change.after
    corrections = run.reporting.find_corrections(request or run.conversation.turn.question)
    return FeedRow(
        run_id=run.id,
        entry_number=run.event_count,
        thread_ts=run.thread_ts,
        is_private=run.thread.is_private,
        agent=run.next_agent,
        original_team=corrections[0].wrong_team if corrections else "",
        outcome=outcome,
        route_steps=tuple(route_steps),
        failed_tools=run.reporting.failed_tools if change.entry.event.kind != "assigned" else (),
        request_excerpt="" if run.thread.is_private else _build_excerpt(request or run.conversation.turn.question),
        reason="" if run.thread.is_private or not reason else _build_excerpt(reason),
    )


def _build_excerpt(text: str) -> str:
    return truncate_text(" ".join(text[: 4 * MAX_EXCERPT_LENGTH].split()), MAX_EXCERPT_LENGTH)


async def read_feed_queue(store: Store, limit_per_shard: int) -> list[FeedQueueEntry]:
    return await FeedStore(store).read_queue(limit_per_shard)


async def count_feed_backlog(store: Store) -> int:
    return await FeedStore(store).count_backlog()


async def read_feed_rows(store: Store, queue_entries: list[FeedQueueEntry]) -> list[FeedRow]:
    """A row written before a message was deleted may quote that message, so it is returned without text."""
    rows = []
    for stored_row in await FeedStore(store).read_rows(queue_entries):
        row = FeedRow.model_validate_json(stored_row.serialized_row)
        if stored_row.run_alias:
            row = row.restrict(stored_row.run_alias)
        rows.append(row.remove_text() if row.entry_number < stored_row.last_deletion_entry_number else row)
    return rows

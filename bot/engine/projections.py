"""What a commit writes: the log, the snapshot, the indexes, and what each projection derives from the changes."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from bot.desk.config.queues import PRIORITIES
from bot.engine.repository import SNAPSHOT_ADAPTER
from bot.runs.ownership import Owner
from bot.runs.state import Run
from bot.runs.ticket_indexes import list_ticket_indexes
from bot.runs.unit_of_work import StateChange
from bot.store import WriteCommand, writes
from bot.store.tickets import build_attempt_erasure_write

PRIORITY_SCORE_STEP = 1e10  # Greater than any timestamp.


class Projection(Protocol):
    """A record kept beside the logs. Its writes join the commit that caused them, so it counts each change once."""

    def build_writes(self, change: StateChange) -> Iterable[WriteCommand]: ...

    def build_erasure_writes(self, run: Run) -> Iterable[WriteCommand]: ...


def compute_index_scores(run: Run) -> dict[str, float]:
    """Each index that lists the run, with its score there."""
    scores = {f"person:{user}": run.thread.opened_at for user in run.participants.participant_ids}
    if run.participants.requester:
        scores[f"requester:{run.participants.requester.id}"] = run.thread.opened_at
        if run.ownership.owner is not Owner.RESOLVED and not run.thread.is_idle:
            scores[run.ownership.owner] = run.ownership.owner_changed_at
    if run.is_with_staff:
        if holder_id := run.ownership.assignee_id or run.ownership.selected_member_id:
            scores[f"holder:{holder_id}"] = _compute_work_order(run)
        # Also after round robin, in case the selected member is absent.
        if run.ownership.owner is Owner.WAITING or (run.is_claimed_in_ticket and run.is_reply_owed):
            scores[f"unassigned:{run.queue.name}"] = _compute_work_order(run)
        if run.queue.priority == "urgent" and not run.ownership.snooze:
            scores[f"urgent:{run.queue.name}"] = _compute_work_order(run)
    scores |= dict.fromkeys(list_ticket_indexes(run), run.thread.opened_at)
    if run.is_overdue:
        scores[f"overdue:{run.queue.name}"] = _compute_work_order(run)
    if run.thread.channel_kind == "dm" and run.is_with_staff:
        scores[f"dm_with_staff:{run.channel_id}"] = run.ownership.owner_changed_at
    return scores


def _compute_work_order(run: Run) -> float:
    """By priority, then oldest first, with snoozed runs last. A normal run's score is its timestamp."""
    rank = len(PRIORITIES) if run.ownership.snooze else PRIORITIES.index(run.queue.priority)
    return run.ownership.owner_changed_at + (rank - PRIORITIES.index("normal")) * PRIORITY_SCORE_STEP


def build_commit_writes(changes: Sequence[StateChange], projections: Sequence[Projection]) -> list[WriteCommand]:
    if not changes:
        return []
    before, run = changes[0].before, changes[-1].after
    commands = writes.build_log_writes(run.id, [change.entry.model_dump_json() for change in changes])
    if run.ownership.owner is not before.ownership.owner:
        commands.append(writes.build_owner_write(run.id, run.ownership.owner.value))
    commands += writes.build_index_writes(run.id, compute_index_scores(before), compute_index_scores(run))
    return commands + [
        write for projection in projections for change in changes for write in projection.build_writes(change)
    ]


def build_index_writes(run: Run) -> list[WriteCommand]:
    return writes.build_index_writes(run.id, {}, compute_index_scores(run))


def build_snapshot_write(run: Run) -> WriteCommand:
    """The snapshot caches the reduced state, so that loading a run does not depend on the length of its log."""
    return writes.build_snapshot_write(run.id, SNAPSHOT_ADAPTER.dump_json(run), run.event_count)


def build_run_erasure_writes(run: Run, projections: Sequence[Projection]) -> list[WriteCommand]:
    index_writes = writes.build_index_writes(run.id, compute_index_scores(run), {})
    index_writes += [build_attempt_erasure_write(run.id)] if run.ticketing.tickets else []
    return index_writes + [write for projection in projections for write in projection.build_erasure_writes(run)]

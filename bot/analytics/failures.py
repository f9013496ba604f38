"""Records the outcome of each tool call, so that the dashboard can detect a streak of failures."""

from collections.abc import Iterable

from bot.runs.reducers.reporting import get_tool_outcome
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange
from bot.store import ShardKeys, WriteCommand
from bot.store.failures import Operation, build_attempt_writes


class ToolFailureProjection:
    def build_writes(self, change: StateChange) -> Iterable[WriteCommand]:
        if not (outcome := get_tool_outcome(change.before, change.entry.event)):
            return ()
        # The tool's error message may quote its arguments, so it is not stored.
        keys, error_code = ShardKeys.from_run_id(change.after.id), "failed" if outcome.has_failed else ""
        return build_attempt_writes(keys, Operation("tool", outcome.name), change.entry.timestamp, error_code)

    def build_erasure_writes(self, run: Run) -> Iterable[WriteCommand]:
        return ()

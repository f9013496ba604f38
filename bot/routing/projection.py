"""Adds writes to each commit that index the runs with training labels and record the router's outcomes."""

from collections.abc import Iterator

from bot.routing.examples import derive_triage_label, get_completed_transfers, is_routing_confirmed
from bot.routing.router import Router
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange
from bot.store import WriteCommand, routing
from bot.store.routing import PredictionOutcome


class RoutingProjection:
    def __init__(self, router: Router) -> None:
        self._router = router

    def build_writes(self, change: StateChange) -> Iterator[WriteCommand]:
        run_id, event = change.before.id, change.entry.event
        if event.kind == "assigned" or event.kind == "edited":
            yield routing.build_confirmation_removal_write(run_id)
            # A new score makes workers read the run's corrections again.
            if event.kind == "edited":
                yield routing.build_correction_write(run_id, change.entry.timestamp, only_if_indexed=True)
            elif event.misrouted_text:
                yield routing.build_correction_write(run_id, change.entry.timestamp)
            yield routing.build_version_write(run_id)
        elif is_routing_confirmed(change) and not self._router.disabled_reason:
            if outcome := self._derive_prediction_outcome(change):
                yield from routing.build_outcome_writes(run_id, outcome)
            if label := self._router.desk.config.router.learn and derive_triage_label(change):
                yield from routing.build_confirmation_writes(run_id, label.source_user_id)
            if label or (outcome and (outcome.is_sampled or not outcome.is_correct)):
                yield routing.build_version_write(run_id)

    @staticmethod
    def build_erasure_writes(run: Run) -> list[WriteCommand]:
        return [
            routing.build_confirmation_removal_write(run.id),
            routing.build_correction_removal_write(run.id),
            routing.build_version_write(run.id),
        ]

    def _derive_prediction_outcome(self, change: StateChange) -> PredictionOutcome | None:
        run, transfers = change.before, get_completed_transfers(change.before)
        routed_team = next((transfer.to_agent for transfer in transfers if transfer.by == "router"), None)
        predicted_team = routed_team or self._router.get_sampled_team(run.conversation)
        # If staff moved the thread, their correction is counted instead.
        is_overruled = run.ownership.is_handed_back or any(transfer.by == "application" for transfer in transfers)
        if predicted_team is None or is_overruled:
            return None
        is_correct = predicted_team == run.conversation.agent_name
        return PredictionOutcome(change.entry.timestamp, is_sampled=not routed_team, is_correct=is_correct)

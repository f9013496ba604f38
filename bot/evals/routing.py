"""Routes labelled messages through the router and, optionally, through the real triage agent."""

import asyncio

from bot.desk.desk import Desk
from bot.errors import SetupError
from bot.evals.report import RoutingResult
from bot.evals.triage_dry_run import TriageDryRun
from bot.routing.examples import extract_correction_labels, extract_labels_from_log
from bot.routing.router import Router
from bot.routing.trainer import RouterTrainer
from bot.store import Store
from bot.store.routing import RoutingStore
from handoff import Handoff

LabelledCase = tuple[str, str | None]  # A message and its team, or None if it fits no team.


async def load_trained_router(desk: Desk, store: Store) -> Router:
    trainer = RouterTrainer(desk, store)
    if not trainer.router.disabled_reason:
        await trainer.install_router()
        await trainer.refresh_router()
    return trainer.router


async def load_stored_corrections(store: Store, desk: Desk) -> list[LabelledCase]:
    run_ids = await RoutingStore(store).fetch_corrected_run_ids()
    cases: list[LabelledCase] = []
    async for logs in store.read_run_lists(run_ids):
        for run_id, log in logs.items():
            labels = extract_labels_from_log(run_id, log, extract_correction_labels)
            cases += [(label.text, label.agent) for label in labels if label.agent in desk.assignable_agents]
    if not cases:
        raise SetupError("No corrections are stored. Use Wrong team on the dashboard, or give a CSV of text and team.")
    return cases


async def route_case(
    case: LabelledCase, router: Router, triage: TriageDryRun | None, hold_out_examples: bool
) -> RoutingResult:
    """With `hold_out_examples`, a training example is routed as if it and its near duplicates were not learned."""
    text, agent_name = case
    expected_team = agent_name and router.get_team_label(agent_name)
    is_held_out = hold_out_examples and router.classifier.has_example(text)
    if handoff := await asyncio.to_thread(router.predict_handoff, text, is_held_out):
        return RoutingResult(text, expected_team, _get_actual_team(handoff, expected_team), "router", is_held_out)
    if triage:
        handoff = await triage.predict_handoff(text)
        actual_team = _get_actual_team(handoff, expected_team) if handoff else None
        return RoutingResult(text, expected_team, actual_team, "triage", is_held_out)
    return RoutingResult(text, expected_team, None, None, is_held_out)


def _get_actual_team(handoff: Handoff, expected_team: str | None) -> str:
    """A handoff with several targets is correct for any of them, because its `choose` function is not run."""
    names = [target.name for target in handoff.targets]
    return expected_team if expected_team and expected_team in names else " or ".join(names)

"""`switchboard eval`."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from bot.cli.commands.evaluate_retrieval import evaluate_retrieval, is_page_dataset
from bot.cli.progress import map_with_progress, show_progress
from bot.desk.build import build_desk
from bot.desk.file import DeskFile
from bot.desk.model_factory import open_model_factory
from bot.errors import SetupError
from bot.evals.datasets import read_labelled_cases
from bot.evals.report import compute_accuracy, print_routing_report
from bot.evals.routing import LabelledCase, load_stored_corrections, load_trained_router, route_case
from bot.evals.triage_dry_run import TriageDryRun
from bot.integrations.mcp.tools import open_mcp_tools
from bot.routing.router import Router
from bot.settings import load_settings
from bot.store import open_store
from handoff import ScriptedModel

MAX_CONCURRENCY = 8


async def evaluate_routing(
    desk_path: Path, cases_path: Path | None, use_triage: bool, min_accuracy: float | None
) -> bool:
    if min_accuracy is not None and not 0 <= min_accuracy <= 1:
        raise SetupError(f"--floor {min_accuracy:g} is not between 0 and 1. For 95%, write --floor 0.95.")
    if cases_path and is_page_dataset(cases_path):
        return await evaluate_retrieval(desk_path, cases_path, min_accuracy)
    settings, desk_file = load_settings(desk_path), DeskFile(desk_path)
    async with AsyncExitStack() as stack:
        create_model = await stack.enter_async_context(open_model_factory(desk_file.config)) if use_triage else None
        mcp_tools = await stack.enter_async_context(open_mcp_tools(desk_file)) if use_triage else None
        model_factory = create_model or (lambda _: ScriptedModel())
        desk = await asyncio.to_thread(build_desk, desk_file, model_factory, mcp_tools, index_knowledge=use_triage)
        cases: list[LabelledCase] = []
        if cases_path:
            cases = read_labelled_cases(cases_path, {key: desk.get_display_name(key) for key in desk.assignable_agents})
        if settings.redis_url or not cases_path:
            store = await stack.enter_async_context(open_store(settings))
            cases = cases or await load_stored_corrections(store, desk)
            with show_progress("Reading the router's training labels"):
                router = await load_trained_router(desk, store)
        else:
            router = Router(desk)
            await asyncio.to_thread(router.fit)
        if router.disabled_reason and not use_triage:
            raise SetupError(f"The router is off: {router.disabled_reason}. Add --triage to evaluate the model.")
        triage = TriageDryRun(desk) if use_triage else None
        # A correction exists because the router failed without it, so holding it out would only repeat that failure.
        route = partial(route_case, router=router, triage=triage, hold_out_examples=cases_path is not None)
        results = await map_with_progress("Routing", route, cases, MAX_CONCURRENCY)

    if not cases_path:
        print("Stored corrections, routed as workers route them now. This does not predict accuracy on new messages.")
    print_routing_report(results, router)
    return min_accuracy is None or _check_floor(compute_accuracy(results), min_accuracy, cases_path is not None)


def _check_floor(accuracy: float | None, min_accuracy: float, requires_decision: bool) -> bool:
    if accuracy is None and requires_decision:
        print(f"Failed: nothing was routed, so the floor of {min_accuracy:.1%} is not met.")
        return False
    if accuracy is None:
        print("The floor does not apply: every message goes to triage. Add --triage to score its decisions.")
    elif accuracy < min_accuracy:
        print(f"Failed: accuracy of {accuracy:.2%} is under the floor of {min_accuracy:.2%}.")
        return False
    return True

"""`switchboard test`."""

import asyncio
from functools import partial
from pathlib import Path

import yaml

from bot.cli.arguments import parse_run_id
from bot.cli.progress import map_with_progress
from bot.desk.build import build_desk
from bot.desk.config.models import ModelConfig
from bot.desk.file import DeskFile
from bot.desk.model_factory import open_model_factory
from bot.errors import SetupError
from bot.evals.conversations.cases import CASE_DIRECTORY_NAME, find_case_files, load_cases, validate_cases
from bot.evals.conversations.extraction import extract_case
from bot.evals.conversations.results import CaseResult, format_junit_xml, format_report
from bot.evals.conversations.runner import run_case
from bot.evals.conversations.usage import MeteredModel, Usage
from bot.integrations.mcp.tools import open_mcp_tools
from bot.runs.unit_of_work import replay_log
from bot.settings import load_settings
from bot.store import open_store
from handoff import Model


async def run_conversation_tests(
    desk_path: Path,
    case_paths: list[Path] | None = None,
    repeat_count: int = 1,
    min_pass_rate: float = 1,
    max_concurrency: int = 8,
    junit_path: Path | None = None,
) -> bool:
    """Returns False if a case passed less than `min_pass_rate` of its attempts."""
    if not 0 < min_pass_rate <= 1:
        raise SetupError(f"--floor {min_pass_rate:g} must be above 0 and at most 1. For 80%, write --floor 0.8.")
    load_settings(desk_path)  # Loads .env, which holds the model's API key.
    desk_file = DeskFile(desk_path)
    cases = [case for path in case_paths or find_case_files(desk_file.path.parent) for case in load_cases(path)]
    if junit_path:
        _write_file(junit_path, b"", "wb")  # Fail before any model call is paid for, and leave no stale results.
    # In suggest mode, an answer would wait for staff instead of being checked.
    desk_file.config.mode = "answer"
    for agent_config in desk_file.config.agents.values():
        agent_config.mode = None

    usage = Usage()
    async with open_model_factory(desk_file.config) as create_model, open_mcp_tools(desk_file) as mcp_tools:

        def create_metered_model(config: ModelConfig) -> Model:
            return MeteredModel(create_model(config), config, usage)

        desk = await asyncio.to_thread(build_desk, desk_file, create_metered_model, mcp_tools)
        validate_cases(cases, desk)
        for warning in desk.warnings:
            print(f"Warning: {warning}")
        run_attempt = partial(run_case, desk=desk, judge_model=create_metered_model(desk.config.model))
        attempts = await map_with_progress("Testing", run_attempt, cases * repeat_count, max_concurrency)

    results = [CaseResult(case, attempts[index :: len(cases)], min_pass_rate) for index, case in enumerate(cases)]
    print(*format_report(results, usage), sep="\n")
    if junit_path:
        _write_file(junit_path, format_junit_xml(results), "wb")
    return all(result.is_passed for result in results)


async def write_case_from_run(thread_reference: str, desk_path: Path) -> None:
    run_id, desk_file = parse_run_id(thread_reference), DeskFile(desk_path)
    async with open_store(load_settings(desk_path)) as store:
        run_id = await store.resolve_run_id(run_id)
        log_entries = await store.read_log(run_id)
    if not log_entries:
        raise SetupError(f"No run {run_id} is stored. It may have been erased, or REDIS_URL may name another Redis.")
    case = extract_case(list(replay_log(run_id, log_entries)), desk_file.config)
    path = desk_file.path.parent / CASE_DIRECTORY_NAME / f"{run_id.replace(':', '-')}.yml"
    _write_file(path, yaml.safe_dump([case], sort_keys=False, allow_unicode=True, width=120).encode(), "xb")
    print(f"Wrote {path}. It expects what the desk did: edit `expect` to say what it should do.")
    print("The file holds the thread's text, and `forget` does not reach it. Remove personal data before you share it.")


def _write_file(path: Path, content: bytes, mode: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from None

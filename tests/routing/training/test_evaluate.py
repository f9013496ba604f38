"""`switchboard eval`."""

import csv
import os
import re
from pathlib import Path

import pytest
import yaml

from bot.cli.commands.evaluate import evaluate_routing
from bot.desk.config.models import RouterConfig
from bot.desk.file import STARTER_DIRECTORY
from bot.errors import SetupError
from bot.sandbox import ModelReply
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply, write_desk
from tests.routing.helpers import BALANCE_QUESTION, RECIPE_QUESTION, correct_route, dump_redis, stub_triage

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"
FLIGHT_QUESTION = "book me a flight from boston to denver"
SIDE_EFFECT_SOURCE = """
def touch(*arguments):
    Path(__file__).with_name("touched").touch()
    return True


@tool
def open_ticket(title: str) -> str:
    "Open a ticket."
    return str(touch())
"""


@pytest.fixture
def run_eval(tmp_path, capsys):
    async def run(changes, cases, triage=False, min_accuracy=None):
        with (write_desk(tmp_path, changes, SIDE_EFFECT_SOURCE) / "cases.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "team"), *cases])
        capsys.readouterr()
        passed = await evaluate_routing(tmp_path, tmp_path / "cases.csv", triage, min_accuracy)
        return passed, [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    return run


async def test_eval_reports_accuracy_coverage_confusion_and_misses_without_redis_or_model(
    run_eval, build_desk_overrides
):
    cases = [
        (BALANCE_QUESTION, "Billing team"),
        (FLIGHT_QUESTION, "technical"),
        (f"{FLIGHT_QUESTION}\x1b", "billing"),
        (RECIPE_QUESTION, "billing"),
    ]

    passed, lines = await run_eval(build_desk_overrides(), [*cases, ("hello", "")], min_accuracy=0.7)

    assert not passed
    assert lines[-12:] == [
        "",
        "Accuracy 66.7% 2 of 3 decided messages were right",
        "Coverage 75.0% 3 of 4 messages with a team skipped triage",
        "",
        "Team \\ went to 1 2 3 (to triage)",
        "1 billing 1 1 . 1",
        "2 technical . 1 . .",
        "3 (no team) . . . 1",
        "",
        "Misses: 1",
        f"billing went to technical, by router: '{FLIGHT_QUESTION}\\x1b'",
        "Failed: accuracy of 66.67% is under the floor of 70.00%.",
    ]
    assert (await run_eval(build_desk_overrides(), cases, min_accuracy=0.6))[0]


async def test_routed_out_of_scope_message_counts_as_miss(run_eval, build_desk_overrides):
    assert not (
        await run_eval(
            build_desk_overrides(), [(BALANCE_QUESTION, ""), (FLIGHT_QUESTION, "technical")], min_accuracy=0.6
        )
    )[0]


async def test_zero_coverage_fails_any_accuracy_threshold(run_eval):
    passed, lines = await run_eval({}, [(BALANCE_QUESTION, "billing")], min_accuracy=0)
    assert not passed
    assert "nothing was routed" in lines[-1]


async def test_case_in_training_data_is_scored_with_that_example_excluded(run_eval, build_desk_overrides, examples):
    examples["billing"].append(RECIPE_QUESTION)

    _, lines = await run_eval(
        build_desk_overrides(), [(f"Hi! {RECIPE_QUESTION.upper()}", "billing"), (f"{RECIPE_QUESTION}?", "billing")]
    )

    assert "Coverage 0.0% 0 of 2 messages with a team skipped triage" in lines
    assert any(line.startswith("Already learned: 2.") for line in lines)


async def test_triage_is_called_only_for_low_confidence_cases(unstarted_harness, run_eval, build_desk_overrides):
    stub_triage(unstarted_harness, {RECIPE_QUESTION: "technical"}.get)

    passed, lines = await run_eval(
        build_desk_overrides(),
        [(BALANCE_QUESTION, "billing"), (RECIPE_QUESTION, "billing"), ("hi", "triage")],
        True,
        0.9,
    )

    assert not passed
    assert len(unstarted_harness.model.requests) == 2
    assert "Triage 50.0% 1 of 2 decisions were right" in lines
    assert f"billing went to technical, by triage: '{RECIPE_QUESTION}'" in lines


async def test_triage_dry_run_executes_no_desk_code_and_stores_nothing(unstarted_harness, run_eval):
    edge = {"to": "billing"} | dict.fromkeys(["on_handoff", "enabled", "context_filter"], "tools.touch")
    triage = {"tools": ["tools.open_ticket"], "input_guards": ["tools.touch"], "handoffs": [edge]}
    unstarted_harness.queue_model_replies(build_tool_call_reply("open_ticket", title="Balance"), TRANSFER_TO_BILLING)

    passed, _ = await run_eval({"agents": {"triage": triage}}, [(BALANCE_QUESTION, "billing")], True, 1)

    assert passed
    assert "open_ticket" in unstarted_harness.model.requests[0].tools
    assert not (unstarted_harness.desk_directory / "touched").exists()
    assert BALANCE_QUESTION not in await dump_redis(unstarted_harness.store._redis)


async def test_model_failure_raises_error_instead_of_scoring(unstarted_harness, run_eval):
    unstarted_harness.model.respond = lambda request: ModelReply.from_error(404, "model_not_found")
    with pytest.raises(SetupError, match="Triage's model failed"):
        await run_eval({}, [(BALANCE_QUESTION, "billing")] * 20, True)


async def test_stored_corrections_are_used_as_cases_when_no_file_is_passed(harness, capsys):
    with pytest.raises(SetupError, match="No corrections are stored"):
        await evaluate_routing(harness.desk_directory, None, False, None)
    stub_triage(harness, lambda text: "billing")
    await correct_route(harness, await harness.start_thread(FLIGHT_QUESTION), "technical")

    assert not await evaluate_routing(harness.desk_directory, None, True, 1)
    assert f"technical went to billing, by triage: '{FLIGHT_QUESTION}'" in capsys.readouterr().out


async def test_stored_correction_is_scored_as_the_live_router_routes_it(
    unstarted_harness, build_desk_overrides, capsys
):
    harness = unstarted_harness
    await harness.start(build_desk_overrides())
    stub_triage(harness, lambda text: "billing")
    await correct_route(harness, await harness.start_thread(RECIPE_QUESTION), "technical")

    assert await evaluate_routing(harness.desk_directory, None, False, 1)
    assert "100.0%  1 of 1 decided messages were right" in capsys.readouterr().out


async def test_floor_does_not_fail_stored_corrections_that_all_go_to_triage(harness, capsys):
    stub_triage(harness, lambda text: "billing")
    await correct_route(harness, await harness.start_thread(FLIGHT_QUESTION), "technical")

    assert await evaluate_routing(harness.desk_directory, None, False, 0.95)
    assert "The floor does not apply" in capsys.readouterr().out


async def test_invalid_eval_arguments_report_fix(run_eval, tmp_path):
    with pytest.raises(SetupError, match=r"--floor 0\.95"):
        await run_eval({}, [(BALANCE_QUESTION, "billing")], min_accuracy=95)
    with pytest.raises(SetupError, match="Add --triage"):
        await run_eval({"router": False}, [(BALANCE_QUESTION, "billing")])
    assert "REDIS_URL" not in os.environ
    with pytest.raises(SetupError, match="REDIS_URL"):
        await evaluate_routing(tmp_path, None, False, None)


async def test_documented_cases_pass_on_starter_desk_and_documented_settings_match_defaults(tmp_path, capsys):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (DOCS_DIRECTORY / "router.md").read_text("utf-8"), re.DOTALL))
    (tmp_path / "cases.csv").write_text(blocks["csv"])

    assert await evaluate_routing(STARTER_DIRECTORY, tmp_path / "cases.csv", False, 1)
    assert "2 of 2 messages with a team skipped triage" in capsys.readouterr().out
    assert yaml.safe_load(blocks["yaml"])["router"] == RouterConfig().model_dump()

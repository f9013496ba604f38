import asyncio
import csv
import io
import json
import math
import random
import re
from collections import defaultdict
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
import yaml
from typer.testing import CliRunner

from bot.analytics.latency import get_bucket_bound
from bot.analytics.periods import get_date, get_day_index, parse_period
from bot.analytics.report import ReportRow
from bot.cli.app import app
from bot.cli.commands.report import escape_csv_cell, print_report
from bot.errors import SetupError
from bot.runs.timers import SECONDS_PER_DAY
from bot.sandbox import DASHBOARD_CHANNEL_ID, HELP_CHANNEL_ID, OPERATOR_USER_ID, REQUESTER_USER_ID, STAFF_USER_ID
from tests.dashboard.simulation import MODEL_NAME, simulate_thread, store_threads
from tests.format1.recording import RECORDING
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, write_desk
from tests.redis_server import get_client

PRICE = {"input": 1.25, "cached_input": 0.125, "output": 10}
TIME_ZONE = ZoneInfo("Asia/Kolkata")  # Its offset is not a whole number of hours.
PRICED_DESK = {"model": {"name": MODEL_NAME, "price": PRICE}, "hours": {"time_zone": TIME_ZONE.key}}
WEEK_START = datetime(2026, 3, 2, tzinfo=TIME_ZONE).timestamp()


@pytest.fixture
def run_report(unstarted_harness, capsys):
    async def run_report(changes, grouping="team", output_format="json", since="2026-03-01", until="2026-03-12"):
        capsys.readouterr()
        directory = write_desk(unstarted_harness.desk_directory, changes)
        await print_report(directory, since, until, grouping, output_format, list_gaps=False)
        output = capsys.readouterr().out
        return json.loads(output) if output_format == "json" else output

    return run_report


@pytest.fixture
async def simulated_logs(unstarted_harness):
    """Store a simulated week, and return each run's log as JSON."""
    generator = random.Random(1)
    opening_times = [WEEK_START + generator.uniform(0, 7 * SECONDS_PER_DAY) for _ in range(300)]
    threads = [simulate_thread(generator, number, opened_at) for number, opened_at in enumerate(opening_times)]
    await store_threads(unstarted_harness.store, threads, TIME_ZONE)
    return [list(map(json.loads, await unstarted_harness.store.read_log(changes[0].after.id))) for changes in threads]


def recount_logs(logs, grouping):
    """Recount the simulation's events from their stored JSON, with no reducer or projection."""
    rows, latencies = defaultdict(lambda: defaultdict(float)), defaultdict(list)
    for log in logs:
        team, queue_name, paged_at = "triage", "default", None
        for entry in log:
            event, timestamp, kind = entry["event"], entry["at"], entry["event"]["kind"]
            team, queue_name = event.get("to_agent", team), event.get("queue_name", queue_name)
            day = str(datetime.fromtimestamp(timestamp, TIME_ZONE).date())
            name = {"team": event.get("agent", team), "queue": queue_name, "day": day}[grouping]
            row, transition = rows[name], event.get("move")
            row["requests"] += kind == "opened" if grouping == "day" else kind in ("answered", "stopped")
            row["confirmed_solved"] += event.get("helped") is True
            row["no_clicks"] += event.get("helped") is False
            row["escalations"] += kind == "carded"
            row["went_quiet"] += kind == "went_quiet"
            row["sla_breaches"] += kind == "sla_alerted"
            row["tool_errors"] += event.get("failed", False)
            row["input_tokens"] += (input_tokens := event.get("input_tokens", 0))
            row["output_tokens"] += (output_tokens := event.get("output_tokens", 0))
            cached_tokens = event.get("cached_input_tokens", 0)
            row["cost"] += ((input_tokens - cached_tokens) * 1.25 + cached_tokens * 0.125 + output_tokens * 10) / 1e6
            paged_at = timestamp if transition == "page" else paged_at
            if kind == "sent" or transition == "resolve":
                latencies[name, "first_answer" if kind == "sent" else "resolution"].append(timestamp - log[0]["at"])
            if transition == "claim":
                latencies[name, "person"].append(timestamp - paged_at)
    for (name, latency_name), values in latencies.items():
        for label, percent in (("median", 50), ("p90", 90)):
            value = sorted(values)[math.ceil(percent * len(values) / 100) - 1]
            rows[name][f"{latency_name}_{label}_seconds"] = get_bucket_bound(value)
    return rows


async def test_report_equals_independent_recount_of_logs(simulated_logs, run_report):
    for grouping in ("team", "queue", "day"):
        actual_rows = {row[grouping]: row for row in await run_report(PRICED_DESK, grouping)}
        expected_rows = recount_logs(simulated_logs, grouping)

        assert sum(row["requests"] for row in actual_rows.values()) == len(simulated_logs)
        for name, expected in expected_rows.items():
            assert {key: actual_rows[name][key] for key in expected} == pytest.approx(expected), name


async def test_table_names_slow_team_failing_tool_and_cost(simulated_logs, run_report):
    rows = {row["team"]: row for row in await run_report(PRICED_DESK)}
    table = await run_report(PRICED_DESK, output_format="table")

    assert rows["technical"]["person_median_seconds"] > rows["billing"]["person_median_seconds"]
    assert f"Failed tools: reset_password ({rows['accounts']['tool_errors']})" in table
    assert re.search(r"Slowest to a person: Technical.* \(≤\w+ / ≤\w+\)", table)
    assert max(map(len, table.splitlines()[table.splitlines().index("", 2) :])) <= 100
    _, total_line = [line for line in table.splitlines() if line.startswith("Total")]
    assert total_line.endswith(f"{sum(row['cost'] for row in rows.values()):.2f}")


async def test_cost_is_null_without_price_and_never_uses_another_models_price(simulated_logs, run_report):
    for changes in ({}, {"model": {"name": "another-model", "price": PRICE}}):
        for row in await run_report(changes):
            assert row["cost"] is None and row["unpriced_tokens"] == row["input_tokens"] + row["output_tokens"] > 0


async def test_format_1_counters_are_included_in_every_grouping(unstarted_harness, run_report):
    for command in RECORDING["redis"]:
        await get_client(unstarted_harness.store).execute_command(*command)
    thread_count = sum(":log:" in key for _, key, *_ in RECORDING["redis"])
    since, until = (str(get_date(get_day_index(RECORDING["now"]) - offset)) for offset in (7, 0))

    for grouping, expected_name in (("team", None), ("queue", "default")):
        (row,) = await run_report(PRICED_DESK, grouping, since=since, until=until)
        assert (row[grouping], row["requests"]) == (expected_name, thread_count)
        assert row["escalations"] > 0 and row["cost"] > 0


async def test_csv_has_json_columns_and_escapes_team_names(unstarted_harness, run_report):
    changes = {"start": "=1+1", "agents": {"=1+1": {"instructions": "Answer.", "handoffs": ["triage"]}}}
    await unstarted_harness.start(changes)
    await unstarted_harness.start_thread()

    (row,) = csv.DictReader(io.StringIO(await run_report(changes, output_format="csv", since="1d", until="")))

    assert list(row) == list((await run_report(changes, since="1d", until=""))[0])
    assert (row["team"], row["requests"], row["cost"]) == ("'=1+1", "1", "")


@pytest.mark.parametrize("formula", ["=A1", "+A1", "-A1", "@SUM(A1)", " =A1", "\t=A1", "\r=A1", "a;=A1", "\uff1dA1"])
def test_csv_cell_never_becomes_formula(formula):
    for cell in escape_csv_cell(formula).split(";"):
        assert cell.lstrip()[0] not in "=+-@\uff1d"


def test_period_starts_on_local_day_that_contains_its_start():
    now = datetime(2027, 1, 7, 20, tzinfo=UTC).timestamp()  # Already January 8 in Kolkata.
    day_indexes = parse_period("7d", "", now, TIME_ZONE)

    assert [str(get_date(day_indexes[index])) for index in (0, -1)] == ["2027-01-01", "2027-01-08"]


@pytest.mark.parametrize(
    ("since", "message"),
    [("soon", "neither"), ("2027-02-30", "neither"), ("9999w", "at most"), ("2999-01-01", "after")],
)
def test_invalid_period_is_rejected_with_fix(since, message):
    with pytest.raises(SetupError, match=message):
        parse_period(since, "", WEEK_START, UTC)


async def test_slash_command_reports_only_to_staff_and_dashboard_members(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.")
    await harness.start_thread()

    async def run_command(arguments, user_id=OPERATOR_USER_ID, channel_id=DASHBOARD_CHANNEL_ID):
        return await harness.slack.run_command(user_id, channel_id, f"/switchboard report {arguments}")

    assert "*Billing team*  Requests: 1" in await run_command("")
    assert "19 more rows" in await run_command("--since 30d --by day")
    assert "Usage: /switchboard report" in await run_command("<!channel>")
    assert "Only staff" in await run_command("", REQUESTER_USER_ID, HELP_CHANNEL_ID)
    assert harness.get_mentions() == []


async def test_report_names_a_team_whose_page_nobody_has_answered(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN)
    await harness.start_thread()
    await harness.advance_clock(3.5 * 3600)

    text = await harness.slack.run_command(OPERATOR_USER_ID, DASHBOARD_CHANNEL_ID, "/switchboard report")
    assert "Longest wait right now: Billing team (3\u00a0h)" in text
    assert "Escalated: 1" in text and "Tool errors" not in text

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    text = await harness.slack.run_command(OPERATOR_USER_ID, DASHBOARD_CHANNEL_ID, "/switchboard report")
    assert "Longest wait" not in text and "Time to a person: ≤4" in text


async def test_documented_commands_run_and_every_column_is_documented(unstarted_harness):
    docs = (Path(__file__).parents[2] / "docs" / "reports.md").read_text("utf-8")
    (model_yaml,) = re.findall(r"```yaml\n(.*?)```", docs, re.S)
    directory = write_desk(unstarted_harness.desk_directory, yaml.safe_load(model_yaml))
    commands = re.findall(r"^switchboard (report .*)", docs.replace(" --desk DIR", ""), re.M)

    assert len(commands) == 3
    for command in commands:
        result = await asyncio.to_thread(CliRunner().invoke, app, [*command.split(), "--desk", str(directory)])
        assert result.exit_code == 0 and result.output, command
    assert [field.name for field in fields(ReportRow) if f"`{field.name}`" not in docs] == []

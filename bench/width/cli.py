"""The commands, each timed from the start of its process to its exit."""

import asyncio
import csv
import sys

import yaml

from bench.router import read_dataset, sample_examples
from bench.width.desk import PAGE_COUNT, SAVED_ANSWER_COUNT, TEAM_COUNT
from bench.width.slack import CARD_COUNT, TURN_COUNT
from tests.processes import SWITCHBOARD_ARGUMENTS

CASE_COUNT, LABELLED_MESSAGE_COUNT = 10, 300


async def time_commands(desk, run_id, data_directory, timings):
    harness = desk.harness
    await harness.bot.stop()
    _write_cases(harness.directory, desk.questions[: CASE_COUNT * timings.scale])
    _write_routing_desk(harness.directory / "routing", data_directory, LABELLED_MESSAGE_COUNT * timings.scale)
    commands = [
        ("check", [], TEAM_COUNT, "teams"),
        ("doctor", [], TEAM_COUNT, "teams"),
        ("index", [], PAGE_COUNT, "pages, already embedded"),
        ("search", [desk.questions[0], "--agent", "team0"], PAGE_COUNT, "pages"),
        ("answers", [], SAVED_ANSWER_COUNT, "saved answers"),
        ("test", [], CASE_COUNT, "cases"),
        ("test --from-run", [run_id], TURN_COUNT, "turns"),
        ("eval", ["routing/messages.csv", "--desk", "routing"], LABELLED_MESSAGE_COUNT, "messages"),
        ("show", [run_id], TURN_COUNT, "turns"),
        ("report", [], CARD_COUNT, "runs"),
        ("report --gaps", [], CARD_COUNT, "runs"),
        ("export", [], CARD_COUNT, "runs"),
    ]
    for name, arguments, usual_size, unit in commands:
        with timings.measure(f"`switchboard {name}`", usual_size, unit):
            await _run_command(harness, *name.split(), *arguments)


async def _run_command(harness, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, *SWITCHBOARD_ARGUMENTS, *arguments),
        env=harness.bot.environment,
        cwd=harness.directory,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    assert process.returncode == 0, output.decode()[-3_000:]


def _write_cases(directory, questions):
    cases = [
        {"name": f"case {number}", "turns": [{"message": question, "expect": {"contains": ["charge"]}}]}
        for number, question in enumerate(questions)
    ]
    (directory / "tests").mkdir()
    (directory / "tests" / "cases.yml").write_text(yaml.safe_dump(cases))


def _write_routing_desk(directory, data_directory, message_count):
    """Ten teams with 200 examples each, and a file of labelled messages for `eval`."""
    agents = {}
    for text, team in sample_examples(read_dataset(data_directory / "clinc150-train.csv"), 10, 200, 0, seed=0):
        agents.setdefault(team, {"instructions": "Be concise.", "examples": []})["examples"].append(text)
    agents["triage"] = {"instructions": "Transfer.", "handoffs": list(agents)}
    channels = {"help": ["#help"], "support": "#support", "dashboard": "#routing"}
    directory.mkdir()
    (directory / "desk.yml").write_text(
        yaml.safe_dump({"model": "bench", "channels": channels, "start": "triage", "agents": agents})
    )
    with (directory / "messages.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [("text", "team"), *read_dataset(data_directory / "clinc150-val.csv")[:message_count]]
        )

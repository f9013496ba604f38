import subprocess
import sys

import pytest

from bot.cli.commands.check import check_desk
from bot.desk.file import STARTER_DIRECTORY
from bot.embeddings import local
from bot.errors import SetupError
from bot.routing import classifier
from tests.harness import write_desk

AGENT_CONFIG = {"instructions": "Help."}


async def test_check_passes_on_starter_without_api_keys_or_embedding_model(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delattr(local, "_load_model_once")
    assert await check_desk(STARTER_DIRECTORY)
    assert "issue_refund (needs approval)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "expected_notes"),
    [
        ({}, []),
        (
            {"agents": {"triage": {"tools": ["tools.lookup_invoice"]}}},
            ["Note: The router is off, because triage has tools or checks of its own to run."],
        ),
        (
            {"queues": {"hr": {"channel": "#hr", "private": True}}, "agents": {"technical": {"queue": "hr"}}},
            ["Note: Speculation is off, because a first message may be for a private queue: technical."],
        ),
    ],
)
async def test_check_says_why_the_router_or_speculation_is_off(tmp_path, capsys, changes, expected_notes):
    await check_desk(write_desk(tmp_path, changes))
    assert [line for line in capsys.readouterr().err.splitlines() if " is off" in line] == expected_notes


@pytest.mark.parametrize(
    ("changes", "expected_error"),
    [
        ({"agents": {"sales": AGENT_CONFIG}}, "agents.sales: No request can reach this agent"),
        ({"agents": {"technical": {"handoffs": "technical"}}}, "A transfer to itself"),
        (
            {"max_handoff_depth": 1, "agents": {"technical": {"handoffs": "sales"}, "sales": AGENT_CONFIG}},
            "needs 2 transfers",
        ),
        ({"agents": {"billing": {"knowledge": "pages"}}}, "prices.docx cannot be read"),
        ({"agents": {"billing": {"knowledge": "pages/empty"}}}, "has no documents"),
    ],
)
async def test_check_fails_on_error_that_does_not_prevent_startup(tmp_path, capsys, changes, expected_error):
    (tmp_path / "pages" / "empty").mkdir(parents=True)
    (tmp_path / "pages" / "prices.docx").touch()
    assert not await check_desk(write_desk(tmp_path, changes))
    assert expected_error in capsys.readouterr().err


async def test_check_fails_when_examples_exceed_serve_limit(monkeypatch):
    monkeypatch.setattr(classifier, "MAX_EXAMPLES", 10)
    with pytest.raises(SetupError, match="its limit is 10"):
        await check_desk(STARTER_DIRECTORY)


async def test_cycles_and_unused_tools_are_reported_but_allowed(tmp_path, capsys):
    agents = {"technical": {"delegates": "billing"}, "billing": {"delegates": "technical", "reviewer": "editor"}}
    assert await check_desk(write_desk(tmp_path, {"agents": agents | {"editor": AGENT_CONFIG}}))
    notes = capsys.readouterr().err
    assert "Transfers form a cycle through billing, triage." in notes
    assert "Delegation forms a cycle through billing, technical." in notes
    assert "works without issue_refund" in notes


async def test_mermaid_option_prints_only_diagram_with_escaped_names(tmp_path, capsys):
    await check_desk(
        write_desk(tmp_path, {"agents": {"technical": {"name": 'A"]<b>', "reviewer": "billing"}}}), as_mermaid=True
    )
    assert [line.strip() for line in capsys.readouterr().out.splitlines()] == [
        *("flowchart LR", 'a0["Billing team"]', 'a1["A#34;#93;#60;b#62;"]', 'a2(["triage"])'),
        *("a0 --> a2", "a0 --> a1", "a1 -.->|reviewer| a0", "a2 --> a0", "a2 --> a1"),
    ]


def test_check_failure_prints_one_line_without_traceback(tmp_path):
    write_desk(tmp_path, {"start": "triag"})
    process = subprocess.run([sys.executable, "-m", "bot", "check"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    (line,) = process.stderr.splitlines()
    assert line.endswith("start: There is no agent 'triag'. Did you mean 'triage'?")


async def test_check_shows_each_agents_queue_and_reports_a_queue_without_agents(tmp_path, capsys):
    queues = {"finance": {"channel": "#finance", "private": True}, "people": {"channel": "#people"}}
    assert await check_desk(write_desk(tmp_path, {"queues": queues, "agents": {"billing": {"queue": "finance"}}}))
    output = capsys.readouterr()
    assert "queue: finance (private)" in output.out
    assert [name for name in queues if f"No agent has `queue: {name}`" in output.err] == ["people"]


@pytest.mark.parametrize("channel", ["#help", "#support", "#routing", "#finance"])
async def test_check_fails_when_a_queue_reuses_a_channel(tmp_path, capsys, channel):
    queues = {"finance": {"channel": "#finance"}, "people": {"channel": channel}}
    assert not await check_desk(write_desk(tmp_path, {"queues": queues}))
    assert f"queues.people.channel: {channel} is already used" in capsys.readouterr().err


async def test_invalid_sla_duration_is_reported_at_its_own_key(tmp_path):
    with pytest.raises(SetupError, match=r"sla\.resolution: '1h30m' is not a duration"):
        await check_desk(write_desk(tmp_path, {"sla": {"resolution": "1h30m"}}))

"""`search`, `index`, `eval`, and the knowledge checks of `check` and `doctor`."""

import re
from pathlib import Path

import pytest
import yaml

from bot.cli.commands.check import check_desk
from bot.cli.commands.evaluate import evaluate_routing
from bot.cli.commands.knowledge import diagnose_knowledge, index_local_files, print_search_results
from bot.desk.build import build_desk
from bot.desk.file import DeskFile
from bot.embeddings.message_cache import DEFAULT_EMBEDDER
from bot.errors import SetupError
from handoff import ScriptedModel
from tests.harness import merge_config, write_desk

NOTION_ENTRY = {"notion": "root", "token_env": "UNSET_TOKEN"}


@pytest.fixture
def desk_directory(tmp_path):
    (tmp_path / "pages").mkdir()
    (tmp_path / "pages" / "refunds.md").write_text("# Refunds\n\nA refund takes five days.\x1b[2J")
    (tmp_path / "pages" / "vpn.md").write_text("# VPN\n\nIf the VPN drops, switch it to TCP.")
    entry = {"path": "pages", "url": "https://example.com/{slug}"}
    return write_desk(tmp_path, {"agents": {"billing": {"knowledge": entry}}})


async def test_search_prints_scores_sources_and_passages(desk_directory, capsys):
    await print_search_results("When is my refund due?", "billing", None, desk_directory)
    expected = r"\d\.\d{3}  refunds.md  Refunds\n +https://example.com/refunds\n +A refund takes five days.\[2J"
    assert re.search(expected, capsys.readouterr().out)


@pytest.mark.parametrize(("agent", "expected_error"), [("biling", "Did you mean"), ("technical", "has no knowledge")])
async def test_search_rejects_an_agent_without_knowledge(desk_directory, agent, expected_error):
    with pytest.raises(SetupError, match=expected_error):
        await print_search_results("refund", agent, None, desk_directory)


async def test_index_needs_no_secret_and_leaves_nothing_to_embed(desk_directory, monkeypatch):
    write_desk(desk_directory, {"agents": {"billing": {"knowledge": ["pages", NOTION_ENTRY]}}}, "raise KeyError")
    await index_local_files(desk_directory)

    monkeypatch.setattr(DEFAULT_EMBEDDER, "embed_texts", lambda texts: pytest.fail(f"Embedded {texts}"))
    write_desk(desk_directory, {"agents": {"billing": {"knowledge": "pages"}}})
    (source,) = build_desk(DeskFile(desk_directory), lambda _: ScriptedModel()).knowledge.list_sources()
    assert list(source.documents) == ["refunds.md", "vpn.md"]


async def test_eval_scores_questions_against_pages(desk_directory, capsys):
    cases_path = desk_directory / "cases.csv"
    rows = [
        "question,page",
        "Where is my refund?,pages/refunds.md",
        "VPN drops,VPN",
        "Lunch menu today?,",
        "Cake recipe?,vpn",
    ]
    cases_path.write_text("\n".join(rows))

    assert not await evaluate_routing(desk_directory, cases_path, False, 0.8)

    output = capsys.readouterr().out
    assert "Page in the prompt: 2 of 3" in output and "not covered: 1 of 1" in output and "line 5: Cake" in output
    cases_path.write_text("question,page\nRefund?,refund.md")
    with pytest.raises(SetupError, match=r"line 2.*Did you mean 'refunds\.md'"):
        await evaluate_routing(desk_directory, cases_path, False, None)


async def test_doctor_lists_each_source_and_names_an_unset_token(desk_directory):
    write_desk(desk_directory, {"agents": {"billing": {"knowledge": ["pages", NOTION_ENTRY]}}})
    desk = build_desk(DeskFile(desk_directory), lambda _: ScriptedModel(), index_knowledge=False)

    _, directory_finding, (status, text) = [finding async for finding in diagnose_knowledge(desk)]

    assert directory_finding == ("ok", "pages: documents: 2, passages: 2.")
    assert status == "FAIL" and "UNSET_TOKEN" in text


async def test_documented_examples_pass_check_with_no_secret(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "knowledge.md").read_text("utf-8")
    (tmp_path / "sources.py").write_text(*re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    for name in ("knowledge/network", "handbook", "runbooks"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "vpn.md").write_text("If the VPN drops, switch it to TCP.")
    base = {"start": "network", "agents": {"triage": None, "billing": None, "technical": None}}
    base["agents"]["network"] = {"instructions": "Help."}
    for example in map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)):
        agents = base["agents"] | {
            "network": merge_config(base["agents"]["network"], example.get("agents", {}).get("network", {}))
        }
        assert await check_desk(write_desk(tmp_path, base | example | {"agents": agents}))

    agents = base["agents"] | {"network": {"instructions": "Help.", "knowledge": {"source": "sources.list_runbooks"}}}
    desk = build_desk(DeskFile(write_desk(tmp_path, base | {"agents": agents})), lambda _: ScriptedModel())
    assert desk.knowledge.get_retriever("network").search_query("VPN", "members").hits

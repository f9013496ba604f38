import json
import subprocess
import sys
from functools import cache

import pytest

from bot.desk.file import DeskFile
from bot.embeddings import local as embedder
from bot.errors import SetupError
from bot.sandbox import STAFF_USER_ID, FakeOpenAI, ModelReply
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply, write_desk

TOOLS_SOURCE = """

@tool(idempotent=True)
def reset_password() -> str:
    "Reset a password."
    Path(__file__).with_name("reset").touch()
    return "Reset"


@tool(read_only=True)
def get_status() -> str:
    "Report the status."
    return "All systems operational"
"""
TOOL_REFERENCES = ["tools.reset_password", "tools.get_status"]


async def test_suggest_mode_runs_only_read_only_tools_without_approval(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"agents": {"billing": {"mode": "suggest", "tools": TOOL_REFERENCES}}}, TOOLS_SOURCE)
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("get_status"), build_tool_call_reply("reset_password"), "Done."
    )
    await harness.start_thread()

    assert "All systems operational" in harness.get_prompt()
    assert not (harness.desk_directory / "reset").exists()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    assert (harness.desk_directory / "reset").exists()


@pytest.mark.parametrize("mode", ["suggest", "answer"])
@pytest.mark.parametrize(
    ("role", "reply"), [("delegates", build_tool_call_reply("ask_technical", task="Reset.")), ("reviewer", "Hi.")]
)
async def test_delegate_and_reviewer_inherit_suggest_mode(unstarted_harness, mode, role, reply):
    harness = unstarted_harness
    agents = {"billing": {"mode": mode, role: "technical"}, "technical": {"tools": TOOL_REFERENCES}}
    await harness.start({"agents": agents}, TOOLS_SOURCE)
    harness.queue_model_replies(TRANSFER_TO_BILLING, reply, build_tool_call_reply("reset_password"), "PASS", "Done.")
    await harness.start_thread()

    assert "You are technical." in harness.model.requests[2].instructions
    assert (harness.desk_directory / "reset").exists() == (mode == "answer")


async def test_bare_model_names_use_the_server_of_the_desk_model(unstarted_harness):
    harness = unstarted_harness
    replies = iter([TRANSFER_TO_BILLING, ModelReply.from_error(429, "insufficient_quota"), "From the spare."])
    async with FakeOpenAI(lambda _: next(replies)) as local:
        model = {"name": "large", "base_url": local.url}
        await harness.start({"model": model, "fallback": "spare", "agents": {"billing": {"model": "small"}}})
        await harness.start_thread()
    assert [request.model for request in local.requests] == ["large", "small", "spare"]
    assert harness.model.requests == []


def test_model_inherits_the_key_only_together_with_the_server(tmp_path):
    model = {"name": "a", "base_url": "http://localhost:1/v1", "api_key_env": "LOCAL_KEY"}
    agents = {"billing": {"model": {"name": "c", "base_url": "http://localhost:2/v1"}}}
    config = DeskFile(write_desk(tmp_path, {"model": model, "fallback": "b", "agents": agents})).config
    assert (config.fallback.api_key_env, config.agents["billing"].model.api_key_env) == ("LOCAL_KEY", None)
    with pytest.raises(SetupError, match="fallback has its own `api_key_env` and no `base_url`"):
        DeskFile(write_desk(tmp_path, {"model": model, "fallback": {"name": "b", "api_key_env": "OTHER_KEY"}}))


async def test_desk_transfers_and_searches_without_the_embedding_model(unstarted_harness, monkeypatch, logs):
    def fail_to_load():
        raise SetupError("The embedding model could not be fetched.")

    harness = unstarted_harness
    monkeypatch.setattr(embedder, "_load_model", fail_to_load)
    monkeypatch.setattr(embedder, "_load_model_once", cache(embedder._load_model_once.__wrapped__))
    monkeypatch.setenv("XDG_CACHE_HOME", str(harness.desk_directory / "cache"))
    (harness.desk_directory / "vpn.md").write_text("# VPN\n\nRenew the VPN certificate in the portal.")
    agents = {"billing": {"examples": ["I was charged twice"]}, "technical": {"knowledge": "vpn.md"}}
    await harness.start({"agents": agents})
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        "Refunded.",
        build_tool_call_reply("transfer_to_technical", reason="VPN"),
        "Use the portal.",
    )
    thread = await harness.start_thread()
    await harness.send_reply(thread, "Renew VPN certificate")

    assert "Use the portal." in harness.get_reply_texts(thread)[-1]
    assert "Renew the VPN certificate in the portal." in harness.get_prompt()
    assert len([line for line in logs if line["event"] == "embedder_missing" and "effect" in line]) == 1


def test_library_errors_are_logged_as_json():
    code = (
        "import logging, bot.logs; bot.logs.configure_logging(); "
        "logging.getLogger('handoff').warning('%s raised', 'A guard')"
    )
    line = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr)
    assert (line["event"], line["level"], line["error"]) == ("application_error", "warning", "A guard raised")

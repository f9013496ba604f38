import os
import re

import pytest

from bot import logs
from bot.cli.commands.doctor import run_diagnostics
from bot.sandbox import (
    BOT_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    FakeOpenAI,
    FakeSlack,
    ModelReply,
)
from bot.slack.manifest import OPTIONAL_SCOPES, load_manifest
from bot.store.connection import connect_redis
from bot.store.keys import FORMAT_KEY, WORKSPACE_KEY
from handoff.openai import model as openai_model
from tests.harness import build_tool_call_reply, write_desk
from tests.redis_server import RedisServer, find_free_port


def respond_with_tool_call(request):
    return (
        "It is closed."
        if request.messages[-1]["role"] == "tool"
        else build_tool_call_reply(request.tools[0], number="7")
    )


class DoctorRunner:
    """Runs `doctor` on a valid setup, into which a test introduces an error."""

    def __init__(self, slack, model, redis, directory, capsys):
        self.slack, self.model, self.redis, self.directory, self._capsys = slack, model, redis, directory, capsys

    async def get_errors(self, changes=None, tools=""):
        is_healthy = await run_diagnostics(write_desk(self.directory, changes, tools))
        self.report = self._capsys.readouterr().out
        errors = [line for line in self.report.splitlines() if line.startswith("FAIL")]
        assert is_healthy == (not errors)
        assert not any(secret in self.report for secret in ("hunter2", self.slack.bot_token, self.slack.app_token))
        return errors

    async def get_single_error(self, changes=None):
        (error,) = await self.get_errors(changes)
        return error


@pytest.fixture
async def doctor_runner(tmp_path, capsys, monkeypatch, clean_environment):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logs, "configure_logging", lambda level: None)
    monkeypatch.setattr(openai_model, "RETRY_DELAYS_SECONDS", ())
    with RedisServer(tmp_path, "--appendonly", "yes") as server:
        async with (
            FakeSlack(load_manifest()) as slack,
            FakeOpenAI(respond_with_tool_call) as model,
            await connect_redis(server.url) as redis,
        ):
            os.environ.update(SLACK_API_URL=slack.api_url, SLACK_BOT_TOKEN=slack.bot_token, REDIS_URL=server.url)
            os.environ.update(SLACK_APP_TOKEN=slack.app_token, OPENAI_BASE_URL=model.url, OPENAI_API_KEY="hunter2")
            yield DoctorRunner(slack, model, redis, tmp_path, capsys)


async def test_valid_setup_passes_with_each_agents_real_prompt_and_tools_and_no_side_effects(doctor_runner):
    def request_refund(request):
        is_first_step = request.messages[-1]["role"] != "tool"
        if is_first_step and "issue_refund" in request.tools:
            return build_tool_call_reply("issue_refund", invoice_id="INV-1", amount=1)
        return respond_with_tool_call(request)

    doctor_runner.model.respond = request_refund
    agents = {"billing": {"model": "gpt-6-sol"}, "technical": {"model": "gpt-6-sol"}}
    changes = {"fallback": "gpt-5.5", "agents": agents, "on_call": [STAFF_USER_ID, "S0GROUP"]}

    assert await doctor_runner.get_errors(changes) == []

    requests = doctor_runner.model.requests[1::2]
    assert [(request.model, re.search(r"You are (\w+)\.", request.instructions)[1]) for request in requests] == [
        ("gpt-6-luna", "triage"),
        *(("gpt-5.5", name) for name in ("billing", "technical", "triage")),
        *(("gpt-6-sol", name) for name in ("billing", "technical")),
    ]
    assert {"issue_refund", "transfer_to_technical", "escalate_to_human"} <= set(requests[1].tools)
    assert all(
        "transferred" in str(request.messages) and request.messages[-1]["role"] == "tool" for request in requests
    )
    assert not (doctor_runner.directory / "refunds").exists()
    assert "blocks.validate accepts an answer, a card, the reply form" in doctor_runner.report
    assert not await doctor_runner.redis.exists(FORMAT_KEY)
    assert not doctor_runner.slack.sockets
    assert not any(call.method.startswith("chat.") for call in doctor_runner.slack.calls)
    assert not await doctor_runner.redis.exists(WORKSPACE_KEY)


@pytest.mark.parametrize(
    ("variable", "value", "expected_fix"),
    [
        ("SLACK_BOT_TOKEN", "xoxb-hunter2", "(invalid_auth). Check SLACK_BOT_TOKEN"),
        ("SLACK_BOT_TOKEN", "", "SLACK_BOT_TOKEN is not set"),
        ("SLACK_APP_TOKEN", "xapp-hunter2", "Slack refused SLACK_APP_TOKEN"),
        ("SLACK_APP_TOKEN", "", "SLACK_SIGNING_SECRET"),
        ("REDIS_URL", "redis://:hunter2@127.0.0.1:{closed}", "cannot be reached"),
        ("REDIS_URL", "hunter2", "not a Redis address"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:{closed}/v1", "Check that the server is running"),
    ],
)
async def test_invalid_environment_variable_is_reported(doctor_runner, variable, value, expected_fix):
    os.environ[variable] = value.format(closed=find_free_port())
    assert expected_fix in await doctor_runner.get_single_error()


async def test_all_slack_errors_are_reported_in_one_run(doctor_runner):
    channels = doctor_runner.slack.channels
    doctor_runner.slack.app.scopes -= {"pins:write", "files:read"}
    channels[HELP_CHANNEL_ID].members.remove(BOT_USER_ID)
    channels[SUPPORT_CHANNEL_ID].kind, channels[DASHBOARD_CHANNEL_ID].shared = "channel", True
    scopes, not_in_channel, public, shared = await doctor_runner.get_errors()
    assert "lacks files:read, pins:write" in scopes
    assert "/invite @switchboard" in not_in_channel
    assert "Make it private" in public
    assert "shared with another organisation" in shared


async def test_page_without_recipients_is_reported_as_error(doctor_runner):
    doctor_runner.slack.channels[SUPPORT_CHANNEL_ID].members = {BOT_USER_ID}
    empty, on_call = await doctor_runner.get_errors({"agents": {"billing": {"on_call": REQUESTER_USER_ID}}})
    assert "Invite the staff" in empty
    assert f"{REQUESTER_USER_ID} is on call but not in the support channel" in on_call


@pytest.mark.parametrize(
    ("command", "expected_fix"),
    [
        ("CONFIG SET appendonly no", "Set `appendonly yes`"),
        ("CONFIG SET maxmemory-policy allkeys-lru", "Set `maxmemory-policy noeviction`"),
        ("CONFIG SET maxmemory 1", "memory to spare"),
        ("CONFIG SET requirepass hunter2", "refused the password"),
        ("REPLICAOF 127.0.0.1 {closed}", "at a primary"),
        ("ACL SETUSER default -@scripting", "run scripts"),
        (f"SET {WORKSPACE_KEY} T0OTHER", "threads of workspace T0OTHER"),
    ],
)
async def test_redis_that_would_lose_data_or_reject_writes_is_reported_as_error(doctor_runner, command, expected_fix):
    await doctor_runner.redis.execute_command(*command.replace("{closed}", str(find_free_port())).split())
    assert expected_fix in await doctor_runner.get_single_error()


async def test_deferred_fsync_is_warning_and_redis_without_config_command_passes(doctor_runner):
    assert await doctor_runner.get_errors() == []
    assert "Set `appendfsync always`" in doctor_runner.report
    await doctor_runner.redis.acl_setuser("default", enabled=True, commands=["-config"])
    assert await doctor_runner.get_errors() == []


@pytest.mark.parametrize(
    ("respond", "expected_fix"),
    [
        (lambda _: ModelReply.from_error(401, "invalid_api_key", "Bad key hunter2"), "Check OPENAI_API_KEY"),
        (lambda _: ModelReply.from_error(404, "model_not_found"), "Check the model's name"),
        (lambda _: ModelReply.from_error(429, "insufficient_quota"), "Add credit"),
        (lambda _: ModelReply.from_error(429, "rate_limit_exceeded"), "rate-limited"),
        (
            lambda request: (
                ModelReply.from_error(400)
                if request.messages[-1]["role"] == "tool"
                else respond_with_tool_call(request)
            ),
            "Check its `settings`",
        ),
        (lambda _: "I have no tools.", "without calling a tool"),
        (lambda _: "", "gave no answer"),
    ],
)
async def test_model_without_tool_support_is_reported_with_config_line(doctor_runner, respond, expected_fix):
    doctor_runner.model.respond = respond
    error = await doctor_runner.get_single_error()
    assert ": model: gpt-6-luna" in error
    assert expected_fix in error


async def test_desk_dependencies_are_also_checked(doctor_runner):
    webhook = {"url": "https://example.com/", "secret_env": "PAGER_SECRET"}
    agents = {"billing": {"mcp": {"command": "./absent", "allow": "find"}}}
    secret, server = await doctor_runner.get_errors({"webhooks": webhook, "agents": agents})
    assert "PAGER_SECRET is not set" in secret
    assert "no such program" in server


async def test_tool_whose_schema_the_server_rejects_is_named(doctor_runner):
    doctor_runner.model.respond = lambda request: (
        ModelReply.from_error(400) if "who_asks" in request.tools else respond_with_tool_call(request)
    )
    assert "rejects the schema of who_asks, in the tools of billing" in await doctor_runner.get_single_error()


async def test_block_kit_that_slack_rejects_is_reported(doctor_runner):
    doctor_runner.slack.inject_fault("blocks.validate", "invalid_blocks")
    assert "Slack rejects an answer (invalid_blocks)" in await doctor_runner.get_single_error()


async def test_optional_scope_is_named_only_if_the_desk_uses_its_feature(doctor_runner):
    doctor_runner.slack.app.scopes -= OPTIONAL_SCOPES.keys()
    assert await doctor_runner.get_errors() == []
    assert "lacks" not in doctor_runner.report

    tool_source = "@tool(approval=lambda ctx, arguments: ['lead@example.com'])\ndef grant_access() -> str: ...\n"
    assert await doctor_runner.get_errors({"agents": {"billing": {"tools": ["tools.grant_access"]}}}, tool_source) == []
    assert set(re.findall(r"note Slack +The app lacks (\S+),", doctor_runner.report)) == OPTIONAL_SCOPES.keys()


async def test_each_queue_needs_members(doctor_runner):
    channel_id = doctor_runner.slack.add_channel("hr-staff", [BOT_USER_ID], private=True)
    error = await doctor_runner.get_single_error({"queues": {"hr": {"channel": channel_id}}})
    assert "Nobody is in the hr queue's channel" in error

import asyncio
import os
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import psutil
import pytest

from bot.desk.file import DeskFile
from bot.errors import SetupError
from bot.integrations.mcp.tools import open_mcp_tools
from bot.sandbox import STAFF_USER_ID
from handoff import Agent, HandoffError, ScriptedModel, run
from handoff.testing import call, say
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply, write_desk
from tests.redis_server import find_free_port

SERVER_SCRIPT = str(Path(__file__).with_name("mcp_server.py"))
STDIO_CONFIG = {"command": ["python", SERVER_SCRIPT]}


def open_desk_tools(directory, server, *unattended_tools, **overrides):
    server = {"allow": list(unattended_tools), "without_approval": list(unattended_tools), **server, **overrides}
    return open_mcp_tools(
        DeskFile(write_desk(directory, {"agents": {key: {"mcp": server} for key in ("billing", "technical")}}))
    )


async def call_tool(tools, name, agent="billing", **arguments):
    """Call the tool `name` and return the result text that the model receives."""
    model = ScriptedModel(call(name, **arguments), say("Done."))
    await run(Agent(agent, model=model, tools=tools[agent]), "Go.")
    return model.requests[-1].messages[-1].text


@asynccontextmanager
async def run_http_server(port):
    with subprocess.Popen([sys.executable, SERVER_SCRIPT, str(port)]) as process:
        try:
            async with asyncio.timeout(60):
                while not any(call.status == "LISTEN" for call in psutil.Process(process.pid).net_connections()):
                    await asyncio.sleep(0.02)
            yield
        finally:
            process.kill()


async def test_agent_gets_only_allowed_tools_and_each_requires_approval_by_default(unstarted_harness):
    harness = unstarted_harness
    server = STDIO_CONFIG | {"allow": ["tickets.find", "close_ticket"], "without_approval": "tickets.find"}
    await harness.start({"agents": {"billing": {"mcp": server}}})
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        build_tool_call_reply("die"),
        build_tool_call_reply("tickets_find", number=7),
        build_tool_call_reply("close_ticket", number=7),
        "Closed it.",
    )

    thread = await harness.start_thread("Close ticket 7.")

    assert "You have no tool 'die'" in harness.get_prompt()
    assert "Ticket 7 is open." in harness.get_prompt()
    assert not (harness.desk_directory / "closed").exists()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    assert (harness.desk_directory / "closed").read_text() == "7\n"
    assert "Closed it." in harness.get_reply_texts(thread)[-1]


async def test_stdio_server_is_shared_gets_only_its_variables_and_is_restarted_and_stopped(tmp_path):
    os.environ.update(TICKETS_KEY="k", SLACK_BOT_TOKEN="xoxb-1")
    async with open_desk_tools(
        tmp_path, STDIO_CONFIG, "process", "die", "screenshot", "tickets.find", env="TICKETS_KEY"
    ) as tools:
        first, *variables = (await call_tool(tools, "process")).split()
        assert "TICKETS_KEY" in variables
        assert "SLACK_BOT_TOKEN" not in variables
        assert (await call_tool(tools, "process", "technical")).split()[0] == first
        assert await call_tool(tools, "screenshot") == "The screen:\n[image left out]"
        assert "There is no such ticket." in await call_tool(tools, "tickets_find", number=-1)
        assert await call_tool(tools, "tickets_find") == "Error: Bad arguments. Missing: number."

        # The outcome is unknown, so the call must not be retried.
        with pytest.raises(HandoffError, match="OUTCOME_UNKNOWN"):
            await call_tool(tools, "die")

        (second,) = {text.split()[0] for text in await asyncio.gather(*(call_tool(tools, "process") for _ in range(5)))}
        assert second != first
    assert not psutil.pid_exists(int(second))


async def test_unresponsive_server_returns_tool_error_and_is_restarted(tmp_path):
    async with open_desk_tools(
        tmp_path, STDIO_CONFIG, "process", "freeze", idempotent="freeze", timeout="1.5s"
    ) as tools:
        hung_pid = int((await call_tool(tools, "process")).split()[0])
        assert await call_tool(tools, "freeze") == "Error: It took too long."
        assert int((await call_tool(tools, "process")).split()[0]) != hung_pid
    assert not psutil.pid_exists(hung_pid)


async def test_http_server_receives_token_and_is_reconnected_after_outage(tmp_path):
    port = find_free_port()
    server = {"url": f"http://127.0.0.1:{port}/mcp?key=hunter2", "token_env": "TICKETS_TOKEN"}
    async with AsyncExitStack() as stack:
        async with run_http_server(port):
            for token, name, expected_error in [
                ("wrong", "tickets.find", "refused the token"),
                ("letmein", "ticket.find", r"allow: .* Did you mean 'tickets.find'\?"),
            ]:
                os.environ["TICKETS_TOKEN"] = token
                with pytest.raises(SetupError, match=expected_error):
                    await stack.enter_async_context(open_desk_tools(tmp_path, server, name))
            tools = await stack.enter_async_context(open_desk_tools(tmp_path, server, "tickets.find"))
            assert await call_tool(tools, "tickets_find", number=1) == "Ticket 1 is open."

        assert await call_tool(tools, "tickets_find", number=2) == "Error: McpUnavailableError: no connection"
        async with run_http_server(port):
            assert await call_tool(tools, "tickets_find", number=3) == "Ticket 3 is open."


@pytest.mark.parametrize(
    ("server", "expected_error"),
    [
        ({"command": "./absent --flag"}, "no such program"),
        ({"command": "python -c 'print(1); exit(3)'"}, "it stopped"),
        ({"command": "python -c input()", "env": "TICKETS_KEY"}, "TICKETS_KEY is not set"),
    ],
)
async def test_server_startup_failure_raises_error_with_config_line(tmp_path, server, expected_error):
    with pytest.raises(SetupError, match=rf"desk.yml:\d+: agents.billing.mcp.*{expected_error}"):
        async with open_desk_tools(tmp_path, server, "any"):
            pass

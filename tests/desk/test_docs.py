"""The examples in the desk and Slack documentation run, and every key and variable is documented."""

import json
import os
import re
import runpy
import shlex
import time
from contextlib import AsyncExitStack
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
import typer
import yaml
from aiohttp import web
from jsonschema import Draft202012Validator
from markdown_it import MarkdownIt

from bot.cli import app
from bot.cli.commands.check import check_desk
from bot.desk.config.json_schema import build_desk_schema
from bot.desk.config.models import WebhookConfig
from bot.integrations.webhooks import WebhookTransport
from bot.runs.outbox import Webhook
from bot.runs.reducers import create_empty_run
from bot.sandbox import STAFF_USER_ID
from bot.sandbox.loopback import start_loopback_server
from bot.settings import Settings
from tests.harness import DESK_CONFIG, build_tool_call_reply, merge_config

PAGES = {path.stem: path.read_text("utf-8") for path in (Path(__file__).parents[2] / "docs").glob("*.md")}
EXAMPLE_PAGE_NAMES = ("desk", "tools", "models", "agents", "webhooks", "slack")


def extract_code_blocks(language):
    tokens = MarkdownIt().parse("\n".join(PAGES[name] for name in EXAMPLE_PAGE_NAMES))
    return [token.content for token in tokens if token.info == language]


COMPLETE_DESK_EXAMPLE, *PARTIAL_DESK_EXAMPLES = map(yaml.safe_load, extract_code_blocks("yaml"))


@pytest.fixture
def desk_directory(tmp_path):
    """A directory with each Python block, in the file named on its first line, and the knowledge directories."""
    for block in extract_code_blocks("python"):
        with (tmp_path / re.match(r"# (\w+\.py)\n", block)[1]).open("a") as module:
            module.write(block)
    for name in ("network", "internal"):
        (tmp_path / "knowledge" / name).mkdir(parents=True)
        (tmp_path / "knowledge" / name / "vpn.md").write_text("If the VPN drops, switch it to TCP.")
    return tmp_path


@pytest.mark.parametrize("addition", [{}, *PARTIAL_DESK_EXAMPLES])
async def test_each_yaml_example_passes_check_and_json_schema(desk_directory, addition):
    desk = merge_config(COMPLETE_DESK_EXAMPLE, addition)
    (desk_directory / "desk.yml").write_text(yaml.safe_dump(desk))
    assert await check_desk(desk_directory)
    Draft202012Validator(build_desk_schema()).validate(json.loads(json.dumps(desk, default=str)))


async def test_example_desk_handles_thread_with_its_tools_mcp_server_and_guard(unstarted_harness, desk_directory):
    harness, example = unstarted_harness, reduce(merge_config, PARTIAL_DESK_EXAMPLES, COMPLETE_DESK_EXAMPLE)
    agents = merge_config(example["agents"], {"hardware": {"model": None}})
    tools = (desk_directory / "tools.py").read_text()
    await harness.start({"agents": dict.fromkeys(DESK_CONFIG["agents"]) | agents}, tools)

    harness.queue_model_replies(
        build_tool_call_reply("transfer_to_access"),
        build_tool_call_reply("unlock_account", email="a@example.com"),
        "Try again now.",
    )
    thread = await harness.start_thread("I am locked out.")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    assert "a@example.com is unlocked." in harness.get_prompt()
    await harness.send_reply(thread, "My card is 4111 1111 1111 1111.")
    assert "called a person" in harness.get_reply_texts(thread)[-1]

    to_hardware = [build_tool_call_reply("transfer_to_hardware", asset_tag=tag) for tag in ("mine", "L-204")]
    harness.queue_model_replies(
        build_tool_call_reply("transfer_to_network"), *to_hardware, build_tool_call_reply("my_device"), "Bring it in."
    )
    await harness.advance_clock(60)  # otherwise the next message would join that thread
    await harness.start_thread("The VPN drops when I touch the cable.")
    assert "switch it to TCP" in harness.get_prompt(-3)
    assert "only company devices" in harness.get_prompt(-3)
    assert "under warranty" in harness.get_prompt()


async def test_example_receiver_accepts_webhook_only_with_correct_secret(desk_directory):
    verify_signature, results = runpy.run_path(desk_directory / "receiver.py")["is_from_switchboard"], []

    async def receive(request):
        results.extend(
            [verify_signature(request.headers, await request.read(), secret) for secret in ("right", "wrong")]
        )
        return web.Response()

    os.environ["SECRET"] = "right"
    async with AsyncExitStack() as stack, aiohttp.ClientSession() as session:
        url = await start_loopback_server([web.post("/", receive)], 0, stack)
        webhooks = [WebhookConfig(url=url, secret_env="SECRET")]
        transport = WebhookTransport(webhooks, session, time.time, lambda *_: "", is_private_channel=None)
        item = Webhook(webhook_index=0, event="escalated", details={})
        await transport.send_item(item, SimpleNamespace(run=create_empty_run("C0:1.000000")), False)
    assert results == [True, False]


@pytest.mark.parametrize("line", "".join(extract_code_blocks("sh")).splitlines())
def test_each_documented_command_and_option_exists(line):
    _, name, *arguments = shlex.split(line, comments=True)
    assert "it-desk" in map(
        str, typer.main.get_command(app.app).commands[name].make_context(name, arguments).params.values()
    )


def test_every_config_key_and_environment_variable_is_documented():
    schema = build_desk_schema()
    sections = [section.get("anyOf", [section])[0] for section in (schema, *schema["$defs"].values())]
    keys = {key for section in sections for key in section["properties"]}
    manual = "".join(PAGES.values())
    assert {key for key in keys if not re.search(rf"`{key}`|\b{key}:", manual)} == set()
    assert {name for name in Settings.model_fields if f"`{name.upper()}`" not in manual} == set()

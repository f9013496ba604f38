import os
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from bot.desk.build import build_desk
from bot.desk.file import DeskFile
from bot.desk.model_factory import open_model_factory
from bot.errors import SetupError
from bot.sandbox import FakeOpenAI, ModelReply
from bot.sandbox.loopback import start_loopback_server
from handoff import Request
from tests.harness import TRANSFER_TO_BILLING, write_desk


async def test_agent_uses_its_own_base_url_api_and_settings(unstarted_harness):
    harness = unstarted_harness
    async with FakeOpenAI(lambda _: "From the other server.") as other:
        model = {"name": "llama", "base_url": other.url, "api": "responses", "settings": {"top_k": 5}}
        await harness.start({"agents": {"billing": {"model": model}}})
        harness.queue_model_replies(TRANSFER_TO_BILLING)
        assert "From the other server." in harness.get_reply_texts(await harness.start_thread())[0]
    (default_request,), (custom_request,) = harness.model.requests, other.requests
    assert (default_request.model, default_request.api, default_request.body.get("top_k")) == (
        "gpt-6-luna",
        "chat",
        None,
    )
    assert (custom_request.model, custom_request.api, custom_request.body["top_k"]) == ("llama", "responses", 5)


async def test_fallback_model_answers_without_paging_when_primary_fails(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"fallback": "spare"})
    harness.queue_model_replies(ModelReply.from_error(429, "insufficient_quota"), "From the spare.")
    assert "From the spare." in harness.get_reply_texts(await harness.start_thread())[0]
    assert [request.model for request in harness.model.requests] == ["gpt-6-luna", "spare"]
    assert harness.get_cards() == []


async def test_api_key_is_sent_only_to_its_own_server(tmp_path):
    received_headers = {}

    async def handle_request(request):
        received_headers[request.match_info["server"]] = {
            value for value in request.headers.values() if "secret" in value
        }
        return web.json_response({"choices": [{"message": {"content": "Hello."}}]})

    async with AsyncExitStack() as stack:
        url = await start_loopback_server([web.post("/{server}/chat/completions", handle_request)], 0, stack)
        os.environ.update(OPENAI_BASE_URL=f"{url}/usual", OPENAI_API_KEY="secret-1\n", OTHER_KEY="secret-2")
        agents = {
            "billing": {"model": {"name": "a", "base_url": f"{url}/keyless"}},
            "technical": {"model": {"name": "b", "base_url": f"{url}/other", "api_key_env": "OTHER_KEY"}},
        }
        file = DeskFile(write_desk(tmp_path, {"agents": agents}))
        desk = build_desk(file, await stack.enter_async_context(open_model_factory(file.config)))
        for agent in desk.team.agents.values():
            await agent.model.step(Request(agent.name, "", []))
    assert received_headers == {"usual": {"Bearer secret-1"}, "keyless": set(), "other": {"Bearer secret-2"}}


@pytest.mark.parametrize(
    ("model", "expected_error"),
    [
        ("gpt-6-sol", r"desk.yml:\d+: model: OPENAI_API_KEY is not set"),
        ({"name": "a", "api_key_env": "OTHER_KEY"}, r"OTHER_KEY is not set.*OTHER_KEYS"),
    ],
)
async def test_missing_api_key_prevents_startup(tmp_path, model, expected_error):
    os.environ["OTHER_KEYS"] = "a near miss"
    file = DeskFile(write_desk(tmp_path, {"model": model}))
    async with open_model_factory(file.config) as connect:
        with pytest.raises(SetupError, match=expected_error):
            build_desk(file, connect)


async def test_configured_headers_and_query_are_sent_and_inherited(tmp_path):
    requests = []

    async def handle_request(request):
        requests.append((request.query["api-version"], request.headers["x-workspace"]))
        return web.json_response({"choices": [{"message": {"content": "Hello."}}]})

    async with AsyncExitStack() as stack:
        url = await start_loopback_server([web.post("/v1/chat/completions", handle_request)], 0, stack)
        model = {"name": "a", "base_url": f"{url}/v1?api-version=7", "headers": {"x-workspace": "w1"}}
        file = DeskFile(write_desk(tmp_path, {"model": model, "agents": {"billing": {"model": "b"}}}))
        connect = await stack.enter_async_context(open_model_factory(file.config))
        for config in (file.config.model, file.config.agents["billing"].model):
            await connect(config).step(Request("billing", "", []))
    assert requests == [("7", "w1")] * 2

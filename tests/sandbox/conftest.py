from contextlib import AsyncExitStack

import pytest
from aiohttp import ClientSession
from aiohttp.test_utils import TestServer
from slack_bolt.adapter.socket_mode.async_handler import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from bot.sandbox import FakeSlack


@pytest.fixture
async def slack():
    async with FakeSlack(retry_delays=(0, 0.01, 0.02)) as slack:
        yield slack


@pytest.fixture
async def client(slack):
    async with ClientSession() as session:
        yield AsyncWebClient(slack.bot_token, slack.api_url, session=session, retry_handlers=[])


@pytest.fixture
def app(slack, client):
    return AsyncApp(client=client, signing_secret=slack.signing_secret, process_before_response=True)


@pytest.fixture
async def connect(slack, app):
    """A function that connects the Bolt app to the fake Slack, over "http" or "socket"."""
    async with AsyncExitStack() as stack:

        async def connect(mode):
            if mode == "http":
                server = await stack.enter_async_context(TestServer(app.web_app()))
                slack.request_url = str(server.make_url("/slack/events"))
                return None
            handler = AsyncSocketModeHandler(app, slack.app_token, ping_interval=0.1)
            stack.push_async_callback(handler.close_async)
            await handler.connect_async()
            await slack.wait_until(lambda: slack.sockets)
            return handler.client

        yield connect

import os
from contextlib import AsyncExitStack

import pytest

from bot.integrations.tickets.http import create_session
from tests.gitea_server import GiteaServer
from tests.tickets.sites import create_fake


@pytest.fixture(scope="session")
def gitea_server():
    with GiteaServer() as server:
        yield server


@pytest.fixture
async def session():
    async with create_session() as session:
        yield session


@pytest.fixture
def harness(unstarted_harness):
    return unstarted_harness


@pytest.fixture
async def start_tracker(harness):
    """Start a fake tracker, and a service that uses it."""
    async with AsyncExitStack() as stack:

        async def start(name="zendesk", desk_changes=None, **config):
            fake = await stack.enter_async_context(create_fake(name))
            os.environ["TRACKER_TOKEN"] = fake.token
            fake.desk_changes = {
                "tracker": fake.get_config() | {"create": "on_escalation", "poll_interval": "0.1s"} | config
            }
            fake.desk_changes |= desk_changes or {}
            await harness.start(fake.desk_changes)
            return fake

        yield start
        await harness.stop()

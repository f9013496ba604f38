"""The demo's tracker: a fake GitHub, with a page for each ticket."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.desk.config.models import DeskConfig
from bot.desk.config.tracker import TrackerConfig
from bot.sandbox.trackers import FakeGitHub

TOKEN_VARIABLE = "SWITCHBOARD_DEMO_TRACKER_TOKEN"


@asynccontextmanager
async def open_demo_tracker() -> AsyncIterator[TrackerConfig]:
    async with FakeGitHub() as fake:
        os.environ[TOKEN_VARIABLE] = fake.token
        yield TrackerConfig.model_validate(fake.get_config() | {"token_env": TOKEN_VARIABLE, "poll_interval": "1s"})


def replace_trackers(config: DeskConfig, demo_tracker: TrackerConfig | None) -> DeskConfig:
    """Keep the demo from writing to a real tracker. The default queue gets `demo_tracker` even if it had none."""

    def replace_tracker(original: TrackerConfig | None) -> TrackerConfig | None:
        if demo_tracker and original:
            return demo_tracker.model_copy(update={"create": original.create})
        return demo_tracker

    queues = {
        name: queue.model_copy(update={"tracker": queue.tracker and replace_tracker(queue.tracker)})
        for name, queue in config.queues.items()
    }
    return config.model_copy(update={"tracker": replace_tracker(config.tracker), "queues": queues})

"""Seeds, failure reports and waits that the properties share."""

import asyncio
import os
from contextlib import contextmanager

from bot.analytics import routing_feed


def get_seeds(*default_seeds):
    """PROPERTY_SEEDS=200 runs seeds 0 to 199 in place of `default_seeds`."""
    seed_count = os.environ.get("PROPERTY_SEEDS")
    return range(int(seed_count)) if seed_count else default_seeds


@contextmanager
def report_history(seed, history):
    try:
        yield
    except Exception as error:
        error.add_note("\n".join([f"Seed {seed}, after these actions:", *history]))
        raise


async def wait_until(predicate):
    async with asyncio.timeout(30):
        while not await predicate():
            await asyncio.sleep(0.005)


async def wait_for_feed(harness):
    async def is_feed_empty():
        return not await routing_feed.read_feed_queue(harness.store, 1)

    await wait_until(is_feed_empty)

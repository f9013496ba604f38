import os
import ssl
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from structlog.testing import capture_logs

from bot.sandbox import FakeOpenAI, FakeSlack
from bot.slack.manifest import load_manifest
from bot.store.connection import connect_redis
from tests.harness import Harness
from tests.redis_server import RedisServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
ssl.create_default_context = cache(ssl.create_default_context)  # avoids reloading the CA certificates in every test


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # A fresh clone has no public data. Those tests skip, and the summary lists them with this reason.
    if report.skipped and os.environ.get("CI") and "../shared/data" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Nothing skips in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def clean_environment():
    """Hide the developer's credentials, and restore the environment after a test loads a .env file."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(("SLACK_", "OPENAI_", "REDIS_")) or name in ("HOST", "PORT"):
            del os.environ[name]
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def logs():
    with capture_logs() as lines:
        yield lines


@pytest.fixture
def shared_data_directory():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data in ../shared/data is not here")
    return directory


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
async def redis(redis_server):
    client = await connect_redis(redis_server.url)
    await client.flushall()
    yield client
    await client.aclose()


@pytest.fixture
async def unstarted_harness(redis, redis_server, tmp_path, clean_environment):
    """A harness with no service started. Teardown asserts that neither fake server rejected a request."""
    async with FakeSlack(load_manifest(), retry_delays=(0, 0.5, 1)) as slack, FakeOpenAI(str) as model:
        os.environ.update(OPENAI_BASE_URL=model.url, REDIS_URL=redis_server.url)
        harness = Harness(slack, model, redis, tmp_path)
        yield harness
        await harness.stop()
        assert not slack.rejected_calls
        assert not model.rejection_reasons


@pytest.fixture
async def harness(unstarted_harness):
    await unstarted_harness.start()
    return unstarted_harness

import re
from pathlib import Path

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from bot.runs.timers import SECONDS_PER_DAY
from bot.store import StoreUnavailableError
from tests.harness import TRANSFER_TO_BILLING


@pytest.fixture
async def harness(unstarted_harness):
    await unstarted_harness.start(metrics_port=0)
    return unstarted_harness


async def request_metrics(service, port=None, **headers):
    async with aiohttp.ClientSession() as session:
        response = await session.get(f"http://127.0.0.1:{port or service.metrics_port}/metrics", headers=headers)
        return response.status, await response.text()


async def scrape_metrics(service):
    families = text_string_to_metric_families((await request_metrics(service))[1])
    return {
        (sample.name.removeprefix("switchboard_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


async def test_every_worker_reports_desk_wide_metrics(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.")
    await harness.start_thread()

    metrics = await scrape_metrics(await harness.start(metrics_port=0))

    assert metrics["threads_total",] == metrics["open_threads", "bot"] == metrics["redis_up",] == 1
    assert metrics["transfers_total", "model", "triage", "billing"] == 1
    assert metrics["first_answer_wait_seconds_bucket", "+Inf"] == 1


async def test_counters_are_monotonic_across_days(harness, monkeypatch):
    monkeypatch.setattr("bot.dashboard.jobs.digest.MAX_BACKFILL_DAYS", 0)
    for day in range(1, 4):
        harness.queue_model_replies("Hello!")
        await harness.start_thread()
        await harness.advance_clock(2 * SECONDS_PER_DAY)

        assert (await scrape_metrics(harness.services[0]))["threads_total",] == day


async def test_public_port_serves_metrics_only_with_the_token(harness):
    without_token, service_with_token = harness.services[0], await harness.start(metrics_token="sesame")

    for headers in ({}, {"Authorization": "Bearer "}, {"Authorization": "Bearer sésame"}):
        assert (await request_metrics(without_token, without_token.port, **headers))[0] == 401
        assert (await request_metrics(service_with_token, service_with_token.port, **headers))[0] == 401
    assert (await request_metrics(service_with_token, service_with_token.port, Authorization="Bearer sesame"))[0] == 200


async def test_scrape_reports_redis_outage(harness, monkeypatch):
    async def raise_connection_error(*_):
        raise StoreUnavailableError("ConnectionError")

    monkeypatch.setattr("bot.service.metrics.count_open_threads", raise_connection_error)

    metrics = await scrape_metrics(harness.services[0])

    assert metrics["redis_up",] == 0 and ("threads_total",) not in metrics


async def test_every_metric_is_documented(harness):
    _, text = await request_metrics(harness.services[0])
    docs = (Path(__file__).parents[2] / "docs" / "ops.md").read_text("utf-8")

    assert re.findall(r"^\| `(switchboard_\w+)", docs, re.M) == re.findall(r"# TYPE (switchboard_\w+)", text)

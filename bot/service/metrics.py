"""`/metrics`, for Prometheus. The desk's counters come from Redis, so every worker reports the whole desk."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from hmac import compare_digest
from math import inf

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, PROCESS_COLLECTOR, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from bot.analytics.counters import (
    Counters,
    count_open_threads,
    get_latency_histogram,
    read_daily_counters,
)
from bot.analytics.latency import BOUNDS_SECONDS
from bot.analytics.periods import get_day_index, get_time_zone
from bot.analytics.routing_feed import count_feed_backlog
from bot.engine.worker import Worker
from bot.store import StoreUnavailableError
from bot.store.failures import FailureStore

COUNTER_DEFINITIONS = {  # Counter name: (metric name, description, label names)
    "thread": ("threads", "Threads opened.", []),
    "turn": ("turns", "Turns, by the team that ended them.", ["team", "outcome"]),
    "transfer": ("transfers", "Transfers made.", ["source", "target", "decided_by"]),
    "refused_transfer": ("refused_transfers", "Transfers that a rule refused.", ["rule"]),
    "misroute": ("misroutes", "Requests that reached the wrong team.", ["wrong", "right"]),
    "escalation": ("escalations", "Threads that needed a person.", ["cause"]),
    "ended": ("endings", "Threads that ended.", ["how"]),
    "uncovered": ("uncovered_questions", "Questions that no knowledge page covered.", ["team"]),
    "not_helpful": ("no_clicks", "Answers that the requester rated with No.", []),
    "sla_breach": ("sla_breaches", "SLA targets that were missed.", ["target"]),
    "tool_error": ("tool_errors", "Tool calls that failed.", ["tool"]),
    "tokens": ("tokens", "Model tokens.", ["direction"]),
}
HISTOGRAM_DESCRIPTIONS = {
    "first_answer": "From a thread's first message to its first answer.",
    "person": "From a page to a person.",
    "resolution": "From a thread's first message to its resolution.",
}
STORE_TIMEOUT_SECONDS = 3


class MetricCollection(list[Metric]):
    def collect(self) -> list[Metric]:
        return self


class MetricsEndpoint:
    def __init__(self, worker: Worker, token: str) -> None:
        self._worker, self._store, self._token = worker, worker.dependencies.store, token
        self._time_zone = get_time_zone(worker.dependencies.desk.config)
        # Counters start on the day that this worker started. Days that can no longer change are read only once.
        self._closed_day_totals: Counters = Counter()
        self._first_open_day = get_day_index(self._store.clock(), self._time_zone)

    async def handle_request(self, request: web.Request) -> web.Response:
        if not self._is_authorized(request):
            message = "Set METRICS_TOKEN and send it as `Authorization: Bearer TOKEN`, or use METRICS_PORT.\n"
            return web.Response(status=401, text=message, headers={"WWW-Authenticate": "Bearer"})
        return await self.render_response(request)

    async def render_response(self, request: web.Request) -> web.Response:
        desk_metrics: list[Metric] = []
        with suppress(StoreUnavailableError, TimeoutError):
            desk_metrics = await asyncio.wait_for(self._collect_desk_metrics(), STORE_TIMEOUT_SECONDS)
        worker_metrics = [
            GaugeMetricFamily("switchboard_redis_up", "Whether this worker can read Redis.", bool(desk_metrics)),
            GaugeMetricFamily("switchboard_worker_runs", "Runs that this worker holds.", len(self._worker.processors)),
        ]
        body = generate_latest(MetricCollection([*desk_metrics, *worker_metrics, *PROCESS_COLLECTOR.collect()]))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _is_authorized(self, request: web.Request) -> bool:
        """The peer address is not checked: behind a local proxy, every request comes from loopback."""
        authorization = request.headers.get("Authorization", "").encode(errors="replace")
        return bool(self._token) and compare_digest(authorization, f"Bearer {self._token}".encode())

    async def _collect_desk_metrics(self) -> list[Metric]:
        threads = GaugeMetricFamily("switchboard_open_threads", "Open threads, by who has them.", labels=["owner"])
        for owner, count in (await count_open_threads(self._store)).items():
            threads.add_metric([owner.value], count)
        feed = GaugeMetricFamily(
            "switchboard_feed_backlog", "Rows not yet in the feed.", await count_feed_backlog(self._store)
        )
        failures = CounterMetricFamily(
            "switchboard_integration_failures", "Source syncs and ticket writes that failed.", labels=["kind", "name"]
        )
        for operation, count in sorted((await FailureStore(self._store).read_totals()).items()):
            failures.add_metric(operation, count)
        return [threads, feed, failures, *_build_metric_families(await self._read_counters())]

    async def _read_counters(self) -> Counters:
        closed_day_totals, first_day, today = (
            self._closed_day_totals,
            self._first_open_day,
            get_day_index(self._store.clock(), self._time_zone),
        )
        days = await read_daily_counters(self._store, range(first_day, today + 1))
        self._closed_day_totals, self._first_open_day = sum(days[:-2], closed_day_totals), first_day + len(days[:-2])
        return sum(days, closed_day_totals)


def _build_metric_families(counters: Counters) -> Iterator[Metric]:
    for counter_name, (name, description, labels) in COUNTER_DEFINITIONS.items():
        family = CounterMetricFamily(f"switchboard_{name}", description, labels=labels)
        for key in sorted(key for key in counters if key[0] == counter_name) if labels else [(counter_name,)]:
            family.add_metric(key[1:], counters[key])
        yield family
    for latency_name, description in HISTOGRAM_DESCRIPTIONS.items():
        histogram = get_latency_histogram(counters, latency_name)
        limits = (*BOUNDS_SECONDS, inf)
        counts = [sum(count for bound, count in histogram.items() if bound <= limit) for limit in limits]
        buckets = list(zip(map(floatToGoString, limits), counts, strict=True))
        yield HistogramMetricFamily(f"switchboard_{latency_name}_wait_seconds", description, buckets=buckets)

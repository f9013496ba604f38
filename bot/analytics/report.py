"""Builds a report from the daily counters: one row for each team, queue or day."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal, get_args

from bot.analytics.counters import (
    Counters,
    ScopedCounters,
    get_latency_histogram,
    merge_counters,
    read_scoped_counters,
    sum_counter,
)
from bot.analytics.increments import Scope
from bot.analytics.latency import compute_percentile
from bot.analytics.open_waits import load_open_waits
from bot.analytics.periods import get_date, get_day_index, get_time_zone
from bot.desk.config.models import DeskConfig, PriceConfig
from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.store import Store

Grouping = Literal["team", "queue", "day"]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
REQUEST_COUNTER_NAMES: dict[Grouping, str] = {"team": "team_request", "queue": "queue_request", "day": "thread"}


@dataclass(frozen=True)
class ReportRow:
    """The field names are the documented keys of the JSON and CSV formats. A time is its bucket's upper bound."""

    requests: int
    confirmed_solved: int
    no_clicks: int
    escalations: int
    went_quiet: int
    resolved_by_staff: int
    first_answer_median_seconds: float | None
    first_answer_p90_seconds: float | None
    person_median_seconds: float | None
    person_p90_seconds: float | None
    resolution_median_seconds: float | None
    resolution_p90_seconds: float | None
    sla_breaches: int
    tool_errors: int
    knowledge_gaps: int
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    unpriced_tokens: int
    cost: float | None


@dataclass(frozen=True)
class Report:
    grouping: Grouping
    day_indexes: range
    rows: dict[str, ReportRow]  # By agent key, queue name or ISO date. The team "" holds the counts of format 1.
    total: ReportRow
    counters: Counters
    open_wait_seconds: dict[str, float]  # The longest of each team or queue, if the period includes today.


async def load_report(store: Store, config: DeskConfig, day_indexes: range, grouping: Grouping) -> Report:
    groups: dict[str, ScopedCounters] = defaultdict(lambda: defaultdict(Counter))
    totals: ScopedCounters = defaultdict(Counter)
    if grouping == "day":
        groups.update({str(get_date(day_index)): defaultdict(Counter) for day_index in day_indexes})
    for day_index, day in zip(day_indexes, await read_scoped_counters(store, day_indexes), strict=True):
        for scope, counters in day.items():
            names = {"team": scope.team, "queue": scope.queue_name or DEFAULT_QUEUE_NAME, "day": get_date(day_index)}
            groups[str(names[grouping])][scope].update(counters)
            totals[scope].update(counters)
    rows = {name: _build_row(group, REQUEST_COUNTER_NAMES[grouping], config) for name, group in groups.items()}
    if grouping != "day":
        rows = dict(sorted(rows.items(), key=lambda item: (-item[1].requests, item[0])))
    open_wait_seconds: dict[str, float] = {}
    if grouping != "day" and get_day_index(store.clock(), get_time_zone(config)) in day_indexes:
        for wait in await load_open_waits(store):
            open_wait_seconds.setdefault(wait.team if grouping == "team" else wait.queue_name, wait.seconds)
    total = _build_row(totals, "thread", config)
    return Report(grouping, day_indexes, rows, total, merge_counters(totals.values()), open_wait_seconds)


def _build_row(group: ScopedCounters, request_counter_name: str, config: DeskConfig) -> ReportRow:
    counters = merge_counters(group.values())
    first_answer, person, resolution = (
        get_latency_histogram(counters, name) for name in ("first_answer", "person", "resolution")
    )
    cost, unpriced_tokens = _compute_cost(group, config)
    return ReportRow(
        # Format 1 counted threads only when they opened.
        requests=sum(part[request_counter_name if scope.team else "thread",] for scope, part in group.items()),
        confirmed_solved=counters["ended", "confirmed"],
        no_clicks=counters["not_helpful",],
        escalations=sum_counter(counters, "escalation"),
        went_quiet=counters["ended", "went_quiet"],
        resolved_by_staff=counters["ended", "resolved_by_staff"],
        first_answer_median_seconds=compute_percentile(first_answer, 50),
        first_answer_p90_seconds=compute_percentile(first_answer, 90),
        person_median_seconds=compute_percentile(person, 50),
        person_p90_seconds=compute_percentile(person, 90),
        resolution_median_seconds=compute_percentile(resolution, 50),
        resolution_p90_seconds=compute_percentile(resolution, 90),
        sla_breaches=sum_counter(counters, "sla_breach"),
        tool_errors=sum_counter(counters, "tool_error"),
        knowledge_gaps=sum_counter(counters, "uncovered"),
        input_tokens=counters["tokens", "input"],
        cached_input_tokens=counters["cached_tokens",],
        output_tokens=counters["tokens", "output"],
        unpriced_tokens=unpriced_tokens,
        cost=cost,
    )


def _compute_cost(group: ScopedCounters, config: DeskConfig) -> tuple[float | None, int]:
    """Return the cost of the tokens that have a price, and the number that have none."""
    costs, unpriced_tokens = [], 0
    for scope, counters in group.items():
        input_tokens, output_tokens = counters["tokens", "input"], counters["tokens", "output"]
        if not (input_tokens or output_tokens):
            continue
        if price := _find_price(config, scope):
            costs.append(price.compute_cost(input_tokens, counters["cached_tokens",], output_tokens))
        else:
            unpriced_tokens += input_tokens + output_tokens
    is_known = costs or (config.model.price and not unpriced_tokens)
    return round(sum(costs, 0.0), 8) if is_known else None, unpriced_tokens


def _find_price(config: DeskConfig, scope: Scope) -> PriceConfig | None:
    """Prefer the team's own model. A call that recorded no model name is assumed to have used that model."""
    agent = config.agents.get(scope.team)
    team_model = (agent and agent.model) or config.model
    models = [team_model, config.model, config.fallback, *(other.model for other in config.agents.values())]
    model_name = scope.model or team_model.name
    return next((model.price for model in models if model and model.name == model_name and model.price), None)

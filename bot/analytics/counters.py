"""Daily counters. Each increment is written in the commit of its event, so a crash cannot skew it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, tzinfo

from bot.analytics.increments import DRAFT_ORIGIN, CounterKey, Increment, Scope, count_tokens, derive_increments
from bot.analytics.latency import Histogram
from bot.analytics.periods import get_day_index, get_time_zone
from bot.desk.desk import Desk
from bot.logs import log
from bot.runs.ownership import Owner
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange, replay_log
from bot.store import Store, StoreUnavailableError, WriteCommand
from bot.store.counters import CounterStore, build_increment_write
from handoff import Reply

Counters = Counter[CounterKey]
ScopedCounters = dict[Scope, Counters]
# A stored field is the key, SCOPE_SEPARATOR and the scope. A format-1 field is only the key.
KEY_SEPARATOR, SCOPE_SEPARATOR = "\x1f", "\x1e"
OPEN_THREAD_OWNERS = (Owner.BOT, Owner.WAITING, Owner.HUMAN)


@dataclass
class CountersProjection:
    time_zone: tzinfo

    def build_writes(self, change: StateChange) -> Iterable[WriteCommand]:
        for increment in derive_increments(change):
            day_index = get_day_index(increment.timestamp, self.time_zone)
            yield build_increment_write(change.after.id, day_index, _format_field(increment), increment.amount)

    def build_erasure_writes(self, run: Run) -> Iterable[WriteCommand]:
        return ()  # Counters hold no personal data.


async def record_draft_usage(store: Store, desk: Desk, run: Run, agent_name: str, reply: Reply) -> None:
    """Count the tokens of a draft for staff. A draft changes no run, so there is no commit to join."""
    now, scope = store.clock(), Scope(agent_name, run.queue.name, reply.model, DRAFT_ORIGIN)
    amounts = {_format_field(increment): increment.amount for increment in count_tokens(reply, now, scope)}
    try:
        await CounterStore(store).increment_fields(run.id, get_day_index(now, get_time_zone(desk.config)), amounts)
    except StoreUnavailableError:  # Staff still get the draft.
        log.warning("draft_usage_lost", run=run.id)


def _format_field(increment: Increment) -> str:
    scope = KEY_SEPARATOR.join(increment.scope).rstrip(KEY_SEPARATOR)
    return KEY_SEPARATOR.join(increment.key) + SCOPE_SEPARATOR + scope


async def read_scoped_counters(store: Store, day_indexes: Sequence[int]) -> list[ScopedCounters]:
    """The cost depends on the number of days and teams, not of runs."""
    return [_parse_fields(fields) for fields in await CounterStore(store).read_days(day_indexes)]


def _parse_fields(fields: Counter[bytes]) -> ScopedCounters:
    counters: ScopedCounters = defaultdict(Counter)
    for field, amount in (+fields).items():
        key, _, scope = field.decode().partition(SCOPE_SEPARATOR)
        counters[Scope(*scope.split(KEY_SEPARATOR))][tuple(key.split(KEY_SEPARATOR))] = amount
    return counters


async def read_daily_counters(store: Store, day_indexes: Sequence[int]) -> list[Counters]:
    return [merge_counters(day.values()) for day in await read_scoped_counters(store, day_indexes)]


async def read_all_counters(store: Store) -> dict[int, Counters]:
    """Return every day's counters, except those of drafts. It scans the keyspace, so use it only for verification."""
    day_indexes = await CounterStore(store).scan_day_indexes()
    return {
        day_index: merge_counters(counters for scope, counters in day.items() if scope.origin != DRAFT_ORIGIN)
        for day_index, day in zip(day_indexes, await read_scoped_counters(store, day_indexes), strict=True)
    }


async def recompute_counters(store: Store, time_zone: tzinfo = UTC) -> dict[int, Counters]:
    """Recount from the logs. The result equals `read_all_counters` until a run is erased."""
    days: dict[int, Counters] = defaultdict(Counter)
    async for run_id in store.iterate_run_ids():
        for change in replay_log(run_id, await store.read_log(run_id)):
            for increment in derive_increments(change):
                days[get_day_index(increment.timestamp, time_zone)][increment.key] += increment.amount
    return dict(days)


async def count_open_threads(store: Store) -> dict[Owner, int]:
    return {owner: (await store.query_index(owner, 1))[1] for owner in OPEN_THREAD_OWNERS}


def merge_counters(parts: Iterable[Counters]) -> Counters:
    total: Counters = Counter()
    for part in parts:
        total.update(part)
    return total


def group_by_labels(counters: Counters, counter_name: str, *label_indexes: int) -> Counters:
    """Sum one counter over all its labels except those at `label_indexes`, which start at 1."""
    groups: Counters = Counter()
    for key, amount in counters.items():
        if key[0] == counter_name:
            groups[tuple(key[index] for index in label_indexes)] += amount
    return groups


def sum_counter(counters: Counters, counter_name: str) -> int:
    return group_by_labels(counters, counter_name).total()


def rank_counters(counters: Counters) -> list[tuple[CounterKey, int]]:
    """Sort by descending count, then by key, so that the order is stable."""
    return sorted(counters.items(), key=lambda item: (-item[1], item[0]))


def compute_routing_rates(counters: Counters) -> dict[str, tuple[int, int]]:
    """Return the numerator and denominator of each rate, by the phrase key of its label."""
    deciders = group_by_labels(counters, "transfer", 3)
    routed_count = deciders["router",] + deciders["model",]
    return {
        "label_router": (deciders["router",], routed_count),
        "label_escalated": (sum_counter(counters, "escalation"), sum_counter(counters, "thread")),
        "label_misrouted": (sum_counter(counters, "misroute"), routed_count),
    }


def get_latency_histogram(counters: Counters, latency_name: str) -> Histogram:
    return {float(key[2]): count for key, count in counters.items() if key[:2] == ("wait", latency_name)}

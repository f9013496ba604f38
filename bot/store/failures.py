"""Failures of tools, source syncs and ticket writes. The dashboard reads them to post alerts."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bot.logs import log
from bot.store.errors import StoreUnavailableError
from bot.store.keys import ALL_SHARDS, ShardKeys
from bot.store.module import StoreModule
from bot.store.store import Store
from bot.store.writes import WriteCommand

OperationKind = Literal["tool", "source", "ticket"]
FAILURES_KEY = "failures"  # In each shard, a sorted set of failures, scored by time.
SUCCESSES_KEY = "successes"  # In each shard, a sorted set of operations, scored by their latest success.
TOTALS_KEY = "sb:failure_totals"  # A hash of counts. It omits tools, which the daily counters cover.
MAX_FAILURES_PER_SHARD = 200
SEPARATOR = "\x1f"


class Operation(NamedTuple):
    kind: str
    name: str


@dataclass
class FailureStreak:
    """An operation's failures since its latest success."""

    last_success_at: float = 0
    error_codes: list[str] = field(default_factory=list)  # Oldest first.


async def record_attempt(store: Store, kind: OperationKind, name: str, error_code: str = "") -> None:
    """Log and count a failed attempt or, if `error_code` is empty, end the operation's streak of failures.

    `name` and `error_code` appear in logs, metrics and Slack, so they must hold no secret or message text.
    It raises no store error.
    """
    if error_code:
        log.warning(f"{kind}_failed", name=name, error=error_code)
    try:
        await FailureStore(store).write_attempt(Operation(kind, name), error_code)
    except StoreUnavailableError as error:
        log.warning("attempt_not_recorded", name=name, error=str(error))


def build_attempt_writes(
    keys: ShardKeys, operation: Operation, timestamp: float, error_code: str
) -> list[WriteCommand]:
    if not error_code:
        return [("ZADD", keys.get_shared_key(SUCCESSES_KEY), timestamp, SEPARATOR.join(operation))]
    key, member = keys.get_shared_key(FAILURES_KEY), SEPARATOR.join([*operation, error_code, secrets.token_hex(4)])
    return [("ZADD", key, timestamp, member), ("ZREMRANGEBYRANK", key, 0, -MAX_FAILURES_PER_SHARD - 1)]


class FailureStore(StoreModule):
    async def write_attempt(self, operation: Operation, error_code: str) -> None:
        pipeline, keys = self._redis.pipeline(transaction=False), ShardKeys.from_run_id(operation.name)
        for write in build_attempt_writes(keys, operation, self._store.clock(), error_code):
            pipeline.execute_command(*write)
        if error_code:
            pipeline.hincrby(TOTALS_KEY, SEPARATOR.join(operation))
        await pipeline.execute()

    async def read_totals(self) -> dict[Operation, int]:
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.hgetall(TOTALS_KEY)
        (totals,) = await pipeline.execute()
        return {Operation(*name.decode().split(SEPARATOR)): int(count) for name, count in totals.items()}

    async def read_streaks(self) -> dict[Operation, FailureStreak]:
        """Return the streak of each operation whose latest attempt failed."""
        pipeline = self._redis.pipeline(transaction=False)
        for name in (SUCCESSES_KEY, FAILURES_KEY):
            for keys in ALL_SHARDS:
                pipeline.zrange(keys.get_shared_key(name), 0, -1, withscores=True)
        attempts = sorted((score, member) for members in await pipeline.execute() for member, score in members)
        streaks: dict[Operation, FailureStreak] = defaultdict(FailureStreak)
        for timestamp, member in attempts:
            kind, name, *failure_fields = member.decode().split(SEPARATOR)
            if failure_fields:
                streaks[Operation(kind, name)].error_codes.append(failure_fields[0])
            else:
                streaks[Operation(kind, name)] = FailureStreak(timestamp)
        return {operation: streak for operation, streak in streaks.items() if streak.error_codes}

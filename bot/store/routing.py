"""The router's indexes: which runs hold a training label, and the outcomes of its latest predictions."""

from math import inf
from typing import NamedTuple
from zlib import crc32

from bot.store import ShardKeys, WriteCommand
from bot.store.keys import ALL_SHARDS
from bot.store.module import StoreModule

# Each shard has these keys.
CONFIRMED_RUNS_KEY = "router:stood"  # Runs with a confirmed triage decision, scored by slot number.
CORRECTED_RUNS_KEY = "router:corrected"  # Runs with a correction, scored by the time of their last change.
PREDICTION_OUTCOMES_KEY = "router:checks"
TRAINING_VERSION_KEY = "router:version"  # Incremented when workers must read the other keys again.

# A confirmed run replaces the previous one in its slot. That bounds the number of labels, in total and per user.
LABEL_SLOT_COUNT = 8_000
MAX_SLOTS_PER_USER = 32
MAX_CORRECTED_RUNS = 2_000
MAX_STORED_OUTCOMES = 1_000


class PredictionOutcome(NamedTuple):
    timestamp: float
    is_sampled: bool  # The message went through triage although the router was confident.
    is_correct: bool


class TrainingIndex(NamedTuple):
    corrected_runs: dict[str, float]  # The time of the last change by run id, newest first.
    confirmed_run_ids: list[str]
    outcomes: list[PredictionOutcome]


def build_confirmation_writes(run_id: str, user_id: str) -> list[WriteCommand]:
    key = _get_key(run_id, CONFIRMED_RUNS_KEY)
    slot = crc32(f"{user_id} {crc32(run_id.encode()) % MAX_SLOTS_PER_USER}".encode()) % LABEL_SLOT_COUNT
    return [("ZREMRANGEBYSCORE", key, slot, slot), ("ZADD", key, slot, run_id)]


def build_confirmation_removal_write(run_id: str) -> WriteCommand:
    return "ZREM", _get_key(run_id, CONFIRMED_RUNS_KEY), run_id


def build_correction_write(run_id: str, timestamp: float, *, only_if_indexed: bool = False) -> WriteCommand:
    flags = ["XX"] if only_if_indexed else []
    return "ZADD", _get_key(run_id, CORRECTED_RUNS_KEY), *flags, timestamp, run_id


def build_correction_removal_write(run_id: str) -> WriteCommand:
    return "ZREM", _get_key(run_id, CORRECTED_RUNS_KEY), run_id


def build_outcome_writes(run_id: str, outcome: PredictionOutcome) -> list[WriteCommand]:
    key = _get_key(run_id, PREDICTION_OUTCOMES_KEY)
    value = f"{outcome.timestamp} {outcome.is_sampled:d} {outcome.is_correct:d}"
    return [("LPUSH", key, value), ("LTRIM", key, 0, MAX_STORED_OUTCOMES - 1)]


def build_version_write(run_id: str) -> WriteCommand:
    return "INCR", _get_key(run_id, TRAINING_VERSION_KEY)


class RoutingStore(StoreModule):
    async def fetch_training_versions(self) -> list[int]:
        """One counter per shard, in one round trip."""
        pipeline = self._redis.pipeline(transaction=False)
        for keys in ALL_SHARDS:
            pipeline.get(keys.get_shared_key(TRAINING_VERSION_KEY))
        return [int(version or 0) for version in await pipeline.execute()]

    async def fetch_training_index(self) -> TrainingIndex:
        run_ids_by_slot: dict[float, str] = {}
        corrections: list[tuple[float, str]] = []
        outcomes: list[PredictionOutcome] = []
        for keys in ALL_SHARDS:  # One round trip per shard, so that parsing a reply never blocks the event loop long.
            pipeline = self._redis.pipeline(transaction=False)
            pipeline.zrange(keys.get_shared_key(CONFIRMED_RUNS_KEY), 0, -1, withscores=True)
            pipeline.zrange(keys.get_shared_key(CORRECTED_RUNS_KEY), -MAX_CORRECTED_RUNS, -1, withscores=True)
            pipeline.lrange(keys.get_shared_key(PREDICTION_OUTCOMES_KEY), 0, -1)
            confirmed_entries, corrected_entries, outcome_entries = await pipeline.execute()
            for run_id, slot in confirmed_entries:  # Shards share the slot numbers, and the newest run wins.
                run_ids_by_slot[slot] = max(run_id.decode(), run_ids_by_slot.get(slot, ""), key=_get_thread_ts)
            corrections += [(timestamp, run_id.decode()) for run_id, timestamp in corrected_entries]
            outcomes += map(_parse_outcome, outcome_entries)
        newest_corrections = sorted(corrections, reverse=True)[:MAX_CORRECTED_RUNS]
        corrected_runs = {run_id: timestamp for timestamp, run_id in newest_corrections}
        return TrainingIndex(corrected_runs, list(run_ids_by_slot.values()), outcomes)

    async def fetch_corrected_run_ids(self) -> list[str]:
        """All of them, including those past MAX_CORRECTED_RUNS."""
        return await self._store.query_run_ids_by_score(lambda keys: keys.get_shared_key(CORRECTED_RUNS_KEY), inf)


def _get_key(run_id: str, name: str) -> str:
    return ShardKeys.from_run_id(run_id).get_shared_key(name)


def _get_thread_ts(run_id: str) -> str:
    return run_id.partition(":")[2]


def _parse_outcome(entry: bytes) -> PredictionOutcome:
    timestamp, is_sampled, is_correct = entry.split()
    return PredictionOutcome(float(timestamp), is_sampled == b"1", is_correct == b"1")

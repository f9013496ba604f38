"""What Redis records about outages and lost writes, and what its servers report about their durability."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from redis.asyncio import RedisCluster
from redis.exceptions import ResponseError

from bot.errors import SetupError
from bot.store.errors import StoreUnavailableError
from bot.store.keys import ALL_SHARDS, EVENT_WATERMARK_KEY, LAST_SERVER_KEY, ShardKeys
from bot.store.module import StoreModule
from bot.store.writes import WriteCommand

if TYPE_CHECKING:
    from bot.store.store import Store

MAX_CONCURRENT_WAITS = 2  # WAIT blocks its connection, and lease renewals need the rest of the pool.
REPLICA_TIMEOUT_SECONDS = 10.0
WAIT_TIMEOUT_MILLISECONDS = 500  # Of one WAIT command. It must stay below the socket timeout.


@dataclass
class RecoveryMarks:
    """Read with each lease. The first two fields are the shard's, and the last two are the run's."""

    gap_until: float = 0  # Slack events before this time may not have been delivered.
    lost_until: float = 0  # Writes before this time may have been lost.
    reconciled_at: float = 0  # When the run was last compared with its Slack thread.
    is_unverified: bool = False  # The lost writes may include a side effect for the unanswered messages.

    def build_write(self, run_id: str) -> WriteCommand:
        key = ShardKeys.from_run_id(run_id).get_run_key(run_id)
        return ("HSET", key, "reconciled_at", self.reconciled_at, "unverified", int(self.is_unverified))


class DataLoss(NamedTuple):
    since: float  # 0 if Redis was empty.
    until: float


class RecoveryStore(StoreModule):
    def __init__(self, store: "Store") -> None:
        super().__init__(store)
        self.heartbeat_error = ""  # Why the last heartbeat, which writes to every shard, failed. Empty if it succeeded.
        self._wait_semaphore = asyncio.Semaphore(MAX_CONCURRENT_WAITS)

    async def _run_on_all_shards(self, script: str, *args: Any) -> list[Any]:
        return await asyncio.gather(*(self._run_script(script, keys, *args) for keys in ALL_SHARDS))

    async def send_heartbeat(self, backfilled: DataLoss | None = None) -> DataLoss | None:
        """Return the loss that still needs a backfill, after clearing the `backfilled` one."""
        try:
            backfilled_until = backfilled.until if backfilled else 0
            replies = await self._run_on_all_shards("send_heartbeat", self._store.clock(), backfilled_until)
        except StoreUnavailableError as error:
            self.heartbeat_error = str(error)
            raise
        self.heartbeat_error = ""
        losses = [DataLoss(*map(float, reply)) for reply in replies if reply]
        return DataLoss(min(loss.since for loss in losses), max(loss.until for loss in losses)) if losses else None

    async def read_last_heartbeat(self) -> float | None:
        """The oldest shard's, because one node of a Cluster can be restored alone."""
        values = [await self._redis.hget(keys.get_shared_key("recovery"), "heartbeat_at") for keys in ALL_SHARDS]
        return min(float(value or 0) for value in values) if any(values) else None

    async def record_gap(self, lost_since: float | None = None) -> None:
        """Require every existing thread to be read from Slack before its run next acts."""
        await self._run_on_all_shards("record_gap", self._store.clock(), "" if lost_since is None else lost_since)

    async def read_event_watermark(self) -> float | None:
        value = await self._redis.get(EVENT_WATERMARK_KEY)
        return float(value) if value else None

    async def write_event_watermark(self, timestamp: float) -> None:
        await self._redis.set(EVENT_WATERMARK_KEY, timestamp)

    async def describe_primaries(self) -> list[dict[str, Any]]:
        """Each primary's INFO fields, plus `appendfsync`. Either is omitted if the server refuses the command."""
        redis: Any = self._redis
        is_cluster = isinstance(redis, RedisCluster)
        nodes: list[dict[str, Any]] = []
        for target in [{"target_nodes": node} for node in redis.get_primaries()] if is_cluster else [{}]:
            nodes.append({})
            with suppress(ResponseError):
                nodes[-1] |= await redis.info(**target)
                nodes[-1] |= await redis.config_get("appendfsync", **target)
        return nodes

    async def check_eviction_policy(self) -> None:
        for node in await self.describe_primaries():
            # The volatile-* policies evict only keys with a TTL, and a run has none.
            if (policy := node.get("maxmemory_policy", "")).startswith("allkeys"):
                raise SetupError(
                    f"Redis (REDIS_URL) has maxmemory-policy {policy}, so it may evict open threads when it is full. "
                    "Set `maxmemory-policy noeviction`."
                )

    async def record_server(self, is_stopping: bool = False) -> None:
        """Call after `send_heartbeat`, which detects whether this server lacks any of the worker's writes."""
        server_ids = _join_server_ids(await self.describe_primaries())
        await self._redis.hset(LAST_SERVER_KEY, mapping={"ids": server_ids, "stopped": int(is_stopping)})

    async def is_server_unverified(self) -> bool:
        """Whether Redis was restarted or replaced in a way that can lose writes, with no worker running to check."""
        server_ids, stopped = await self._redis.hmget(LAST_SERVER_KEY, ["ids", "stopped"])
        nodes = await self.describe_primaries()
        if server_ids in (None, _join_server_ids(nodes).encode()):
            return False
        return not (stopped == b"1" and all(map(_is_durable, nodes)))

    async def wait_for_replica(self, run_id: str, token: str, commit_count: int) -> bool:
        """Wait until a replica, if the primary has any, holds the lease's commits. False on a timeout or a rollback."""
        redis: Any = self._redis
        key, deadline = ShardKeys.from_run_id(run_id).get_run_key(run_id), time.monotonic() + REPLICA_TIMEOUT_SECONDS
        target = {"target_nodes": redis.get_node_from_key(key)} if isinstance(redis, RedisCluster) else {}
        while time.monotonic() < deadline:
            replica_count = 0
            with suppress(ResponseError):
                replica_count = (await redis.info("replication", **target)).get("connected_slaves", 0)
            # WAIT covers only its own connection's writes. Replication is ordered, so this SET implies the commit.
            pipeline = redis.pipeline(transaction=False)
            pipeline.hmget(key, ["token", "serial"])
            if replica_count:
                pipeline.set(ShardKeys.from_run_id(run_id).get_shared_key("replication_probe"), token, ex=60)
                pipeline.execute_command("WAIT", 1, WAIT_TIMEOUT_MILLISECONDS, **target)
            async with self._wait_semaphore:
                if time.monotonic() >= deadline:
                    break
                (stored_token, stored_count), *replies = await pipeline.execute()
            if stored_token != token.encode() or int(stored_count) != commit_count:
                return False
            if not replica_count or replies[-1]:
                return True
        return False


def _join_server_ids(nodes: list[dict[str, Any]]) -> str:
    return " ".join(sorted(str(node.get("run_id", "")) for node in nodes))


def _is_durable(node: dict[str, Any]) -> bool:
    """A promoted replica has a `second_repl_offset`, and may have lagged whatever its own settings are."""
    syncs_every_write = bool(node.get("aof_enabled")) and node.get("appendfsync", "always") == "always"
    return syncs_every_write and node.get("second_repl_offset", -1) == -1

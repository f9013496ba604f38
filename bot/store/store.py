"""`Store` combines the modules that the engine needs. Other modules are constructed from it."""

import time
from collections.abc import Callable

from redis.asyncio import Redis

from bot.store.inbox import InboxStore
from bot.store.leases import LeaseStore
from bot.store.recovery import RecoveryStore
from bot.store.runs import RunStore
from bot.store.scripts import ScriptRunner
from bot.store.workspace import WorkspaceStore


class Store(InboxStore, LeaseStore, RunStore, WorkspaceStore):
    def __init__(
        self,
        redis: Redis,
        lease_seconds: float = 12,
        clock: Callable[[], float] = time.time,
        ignore_maxmemory: bool = False,
    ) -> None:
        """With `ignore_maxmemory`, scripts write even if Redis is full."""
        self.lease_seconds, self.clock = lease_seconds, clock
        self._store, self._redis = self, redis
        self._scripts = ScriptRunner(redis, lambda: self.clock(), ignore_maxmemory)
        self.recovery = RecoveryStore(self)

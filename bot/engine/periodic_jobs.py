"""A recurring job that one worker at a time runs. Its state is in Redis, so any worker can continue it."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Self, TypeVar

from bot.logs import describe_error, log
from bot.store import LeaseLostError, Store, StoreUnavailableError
from bot.store.job_leases import JobLeaseStore
from bot.tasks import cancel_tasks

T = TypeVar("T")
JOB_LEASE_SECONDS = 15
FAILURE_DELAY_INTERVALS = 10


class PeriodicJob:
    """A `LeaseGuard`. `scope` is part of the job's keys, so that a job for another channel starts with no state."""

    def __init__(self, name: str, store: Store, scope: str, interval_seconds: float) -> None:
        self.name, self.state = name, dict[str, str]()
        self._leases, self._scope, self._interval_seconds = JobLeaseStore(store), scope, interval_seconds
        self._token, self._renewed_at = "", 0.0

    async def run_periodically(self, callback: Callable[[Self], Awaitable[None]]) -> None:
        while True:
            await self.run_once(callback)
            await asyncio.sleep(self._interval_seconds)

    async def run_once(self, callback: Callable[[Self], Awaitable[None]]) -> None:
        """Run `callback` unless another worker holds the lease. A failure is logged, and never stops the worker."""
        self._token, delay_seconds = secrets.token_hex(8), self._interval_seconds * 0.9
        try:
            if await self._renew_lease(JOB_LEASE_SECONDS, {}, may_acquire=True):
                await callback(self)
        except StoreUnavailableError:
            pass  # The worker logs it.
        except LeaseLostError:
            log.warning("lease_lost", job=self.name)
        except Exception as error:
            delay_seconds = self.handle_failure(error)
        finally:
            with suppress(StoreUnavailableError):
                await self._renew_lease(delay_seconds, {})  # The lease excludes every worker until the job is due.

    def handle_failure(self, error: Exception) -> float:
        """Log the callback's error, and return the seconds until the next attempt."""
        log.error("job_failed", job=self.name, error=describe_error(error))
        return self._interval_seconds * FAILURE_DELAY_INTERVALS

    async def save_state(self, **fields: object) -> None:
        """Store `fields` and renew the lease. Raises LeaseLostError if another worker has taken over."""
        if not await self._renew_lease(JOB_LEASE_SECONDS, fields):
            raise LeaseLostError

    async def run_with_lease(self, operation: Awaitable[T]) -> T:
        """Renew the lease for as long as `operation` takes, and cancel it if the lease is lost."""
        task = asyncio.ensure_future(operation)
        try:
            while not (await asyncio.wait([task], timeout=JOB_LEASE_SECONDS / 5))[0]:
                await self.save_state()
            return task.result()
        finally:
            await cancel_tasks(task)

    def holds_lease(self) -> bool:
        """The second half of a lease is reserved for in-flight messages, which the next worker must be able to find."""
        return time.monotonic() - self._renewed_at < JOB_LEASE_SECONDS / 2

    async def confirm_lease(self) -> None:
        await self.save_state()

    async def _renew_lease(self, seconds: float, fields: Mapping[str, object], may_acquire: bool = False) -> bool:
        requested_at = time.monotonic()
        state = await self._leases.renew_lease(self._scope, self.name, self._token, seconds, fields, may_acquire)
        if state is not None:
            self.state, self._renewed_at = state, requested_at
        return state is not None

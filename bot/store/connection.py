"""Opens a `Store` for the duration of a command."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from redis.exceptions import RedisClusterException, RedisError, ResponseError

from bot.errors import SetupError
from bot.settings import Settings
from bot.store.client import connect_redis
from bot.store.errors import StoreUnavailableError
from bot.store.store import Store

__all__ = ["connect_redis", "open_memory_store", "open_store"]


@asynccontextmanager
async def open_store(
    settings: Settings, *, upgrade_format: bool = True, ignore_maxmemory: bool = False
) -> AsyncIterator[Store]:
    """A Redis failure that escapes the block becomes a SetupError.

    Without `upgrade_format`, the stored format is checked but not upgraded, so a replica or a backup can be read.
    With `ignore_maxmemory`, scripts write even if Redis is full, which a command that deletes data needs.
    """
    redis = await connect_redis(settings.require_redis_url(), settings)
    try:
        store = Store(redis, settings.lease_seconds, ignore_maxmemory=ignore_maxmemory)
        await (store.check_and_upgrade_format() if upgrade_format else store.check_format())
        yield store
    except (StoreUnavailableError, RedisError, RedisClusterException) as error:
        cause = error.__cause__ if isinstance(error, StoreUnavailableError) else error
        if isinstance(cause, ResponseError):  # Its text may quote a command, and therefore a message.
            hint = "Point it at a primary with memory to spare, as a user who may write and run scripts."
            raise SetupError(f"Redis (REDIS_URL) refused a command: {type(cause).__name__}. {hint}") from None
        raise SetupError(f"Redis (REDIS_URL) failed: {type(cause).__name__}. Check it, and run this again.") from None
    finally:
        await redis.aclose()


@asynccontextmanager
async def open_memory_store(lease_seconds: float = 12, clock: Callable[[], float] = time.time) -> AsyncIterator[Store]:
    """An empty store in this process's memory, for the demo and for evaluations."""
    from fakeredis import FakeAsyncRedis  # Imported lazily, because `serve` never needs it.

    async with FakeAsyncRedis() as redis:
        yield Store(redis, lease_seconds, clock)

"""The base class that gives a module of this package access to Redis."""

import inspect
from collections.abc import AsyncIterator, Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

from redis.asyncio import Redis

from bot.store.errors import translate_client_errors
from bot.store.keys import ShardKeys

if TYPE_CHECKING:
    from bot.store.store import Store


class StoreModule:
    """Typed queries for one feature. It holds no state, so callers construct it where needed: `Subclass(store)`.

    A subclass's async methods raise `StoreUnavailableError` in place of the Redis client's exceptions.
    """

    def __init__(self, store: "Store") -> None:
        self._store: Store = store
        self._redis: Redis = store._redis

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.iscoroutinefunction(method):
                setattr(cls, name, _wrap_coroutine(method))
            elif inspect.isasyncgenfunction(method):
                setattr(cls, name, _wrap_generator(method))

    async def _run_script(self, name: str, keys: ShardKeys, *args: Any) -> Any:
        """Run `lua/NAME.lua`, after `prelude.lua`, on one shard. It must be idempotent, because calls are retried."""
        return await self._store._scripts.run_script(name, keys.due_key, args)


def _wrap_coroutine(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def call_method(*args: Any, **kwargs: Any) -> Any:
        with translate_client_errors():
            return await method(*args, **kwargs)

    return call_method


def _wrap_generator(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def iterate_method(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with translate_client_errors():
            async for item in method(*args, **kwargs):
                yield item

    return iterate_method

"""Runs the Lua scripts. Calls made during a round trip are pipelined into the next one, and share its fsync."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import NoScriptError, ReadOnlyError, ResponseError

from bot.store.keys import SNAPSHOT_FIELDS

# Redis enforces `maxmemory` only on a script's first write, and always allows PERSIST. The key has no TTL to remove.
IGNORE_MAXMEMORY_SOURCE = 'redis.call("PERSIST", KEYS[1])\n'


class ScriptCall(NamedTuple):
    name: str
    key: str
    args: Sequence[Any]
    future: asyncio.Future[Any]


class ScriptRunner:
    def __init__(self, redis: Redis, clock: Callable[[], float], ignore_maxmemory: bool) -> None:
        sources = {path.stem: path.read_text("utf-8") for path in (Path(__file__).parent / "lua").glob("*.lua")}
        prelude = IGNORE_MAXMEMORY_SOURCE if ignore_maxmemory else ""
        prelude += "local snapshot_field, event_count_field = {!r}, {!r}\n".format(*SNAPSHOT_FIELDS)
        prelude += sources.pop("prelude")
        self._redis = redis
        self._scripts = {name: redis.register_script(prelude + source) for name, source in sources.items()}
        self._pending_calls: list[ScriptCall] = []
        self._flush_task: asyncio.Task[None] | None = None
        # prelude.lua compares `_confirmed_at` with the value that Redis holds for this client, to detect lost writes.
        self._client_id, self._clock, self._sent_at = secrets.token_hex(8), clock, 0.0
        self._confirmed_at: dict[str, float] = {}

    async def run_script(self, name: str, key: str, args: Sequence[Any]) -> Any:
        future = asyncio.get_running_loop().create_future()
        self._pending_calls.append(ScriptCall(name, key, args, future))
        if self._flush_task is None or self._flush_task.done():
            self._flush_task = asyncio.create_task(self._flush_pending_calls())
        reply = await future
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _flush_pending_calls(self) -> None:
        while batch := [call for call in self._pending_calls if not call.future.cancelled()]:
            self._pending_calls = []
            replies = await self._execute_batch(batch)
            if any(map(_is_read_only_error, replies)) and not isinstance(self._redis, RedisCluster):
                # The pool is connected to a demoted primary. New connections resolve the address again.
                await asyncio.gather(self._redis.connection_pool.disconnect(), return_exceptions=True)
                replies = await self._execute_batch(batch)
            for call, reply in zip(batch, replies, strict=True):
                if not call.future.cancelled():
                    call.future.set_result(reply)

    async def _execute_batch(self, batch: list[ScriptCall]) -> list[Any]:
        """Return each call's reply or exception."""
        self._sent_at = max(self._clock(), self._sent_at + 1e-6)
        arguments = [
            [*call.args, self._client_id, self._confirmed_at.get(call.key, 0), self._sent_at] for call in batch
        ]
        pipeline = self._redis.pipeline(transaction=False)
        for call, args in zip(batch, arguments, strict=True):
            pipeline.execute_command("EVALSHA", self._scripts[call.name].sha, 1, call.key, *args)
        try:
            replies: list[Any] = await pipeline.execute(raise_on_error=False)
        except Exception as error:
            return [error] * len(batch)
        for index, (call, args) in enumerate(zip(batch, arguments, strict=True)):
            if isinstance(replies[index], NoScriptError):  # Calling the script object loads it.
                script = self._scripts[call.name]
                (replies[index],) = await asyncio.gather(script([call.key], args), return_exceptions=True)
            if not isinstance(replies[index], Exception):
                self._confirmed_at[call.key] = self._sent_at
        return replies


def _is_read_only_error(reply: Any) -> bool:
    """Redis 6.2 wraps the code in a generic script error."""
    return isinstance(reply, ReadOnlyError) or (isinstance(reply, ResponseError) and "-READONLY" in str(reply))

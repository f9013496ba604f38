"""The keys that belong to the whole desk: its format, its workspace, its paused agents and one-time claims."""

from collections.abc import Sequence
from typing import cast

from bot.errors import SetupError
from bot.store.keys import FORMAT_KEY, PAUSED_AGENTS_KEY, WORKSPACE_KEY
from bot.store.module import StoreModule
from bot.store.scripts import IGNORE_MAXMEMORY_SOURCE

FORMAT_VERSION = 2


class WorkspaceStore(StoreModule):
    async def check_format(self) -> int:
        """Return the stored format version, or 0 for an unused Redis. Raise SetupError if it is too new."""
        version = int(await self._redis.get(FORMAT_KEY) or 0)
        if version > FORMAT_VERSION:
            raise SetupError(
                f"Redis holds format {version}, and this release reads {FORMAT_VERSION}. Upgrade Switchboard."
            )
        return version

    async def check_and_upgrade_format(self) -> None:
        """Raising the version makes earlier releases, which cannot parse this one's events, refuse to start."""
        if await self.check_format() < FORMAT_VERSION:
            source = IGNORE_MAXMEMORY_SOURCE + 'redis.call("SET", KEYS[1], ARGV[1])'
            await self._redis.eval(source, 1, FORMAT_KEY, FORMAT_VERSION)

    async def check_write_access(self) -> None:
        """Run a script that writes a short-lived key. It fails wherever a worker's scripts would."""
        await self._redis.eval('redis.call("SET", KEYS[1], 1, "PX", 1)', 1, "sb:write_probe")

    async def check_workspace(self, workspace_id: str) -> None:
        """A worker would process another workspace's runs, fail to deliver their posts, and drop them."""
        stored_id = cast(bytes, await self._redis.get(WORKSPACE_KEY) or b"").decode()
        if stored_id not in ("", workspace_id):
            raise SetupError(
                f"This Redis holds the threads of workspace {stored_id}, not {workspace_id}. "
                "Give each desk, and the demo, its own REDIS_URL, such as redis://localhost:6379/1. "
                "To discard those threads instead, delete the keys that start with sb:."
            )

    async def bind_workspace(self, workspace_id: str) -> None:
        await self._redis.set(WORKSPACE_KEY, workspace_id, nx=True)
        await self.check_workspace(workspace_id)

    async def delete_workspace_data(self) -> None:
        """Delete every run and all data derived from runs. The demo uses this to start empty."""
        for key in {key async for key in self._redis.scan_iter("sb:{*", count=1_000)}:
            await self._redis.delete(key)

    async def acquire_once(self, name: str, claimant: str, ttl_seconds: float) -> bool:
        """Return whether `claimant` was the first to request `name` in the last `ttl_seconds`. It is idempotent."""
        key = f"sb:first:{name}"
        is_acquired = await self._redis.set(key, claimant, nx=True, px=round(ttl_seconds * 1000))
        return bool(is_acquired) or await self._redis.get(key) == claimant.encode()

    async def set_agents_paused(self, agent_names: Sequence[str], is_paused: bool) -> None:
        update_set = self._redis.sadd if is_paused else self._redis.srem
        await update_set(PAUSED_AGENTS_KEY, *agent_names)

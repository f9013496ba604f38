"""Keys for the staff's work: Home's lists and page indexes, who is away, and the round-robin position."""

import json
from collections.abc import Iterable, Sequence
from zlib import crc32

from bot.store.keys import ALL_SHARDS, ShardKeys
from bot.store.module import StoreModule

AWAY_USERS_KEY = "sb:away"
HOME_STATE_TTL_SECONDS = 8 * 3600


def compute_user_digest(user_id: str) -> int:
    """Stored in place of a user id under keys that `forget` does not rewrite."""
    return crc32(user_id.encode())


class StaffStore(StoreModule):
    async def query_merged_indexes(
        self, index_names: Sequence[str], limit: int, descending: bool = False
    ) -> tuple[list[str], int]:
        """The first `limit` run ids of several disjoint indexes, ordered by score, and their total size."""
        pipeline = self._redis.pipeline(transaction=False)
        for key in (keys.get_index_key(name) for keys in ALL_SHARDS for name in index_names):
            pipeline.zrange(key, 0, limit - 1, desc=descending, withscores=True)
            pipeline.zcard(key)
        replies = await pipeline.execute()
        entries = sorted(((score, run_id) for reply in replies[::2] for run_id, score in reply), reverse=descending)
        return [run_id.decode() for _, run_id in entries[:limit]], sum(replies[1::2])

    async def index_format_1_runs(self, default_queue_name: str, queue_names: Sequence[str]) -> None:
        """Add the waiting runs that no queue's index lists to the default queue's, since format 1 had no such index."""
        for keys in ALL_SHARDS:
            target_key = keys.get_index_key(f"unassigned:{default_queue_name}")
            temporary_key = keys.get_shared_key("unindexed")
            queue_keys = [keys.get_index_key(f"unassigned:{name}") for name in queue_names]
            transaction = self._redis.pipeline(transaction=True)
            transaction.zdiffstore(temporary_key, [keys.get_index_key("waiting"), *queue_keys])
            transaction.zunionstore(target_key, [target_key, temporary_key])
            transaction.delete(temporary_key)
            await transaction.execute()

    async def has_inbox_items(self, run_id: str) -> bool:
        return bool(await self._redis.exists(ShardKeys.from_run_id(run_id).get_inbox_key(run_id)))

    async def set_away(self, user_id: str, is_away: bool) -> None:
        write = self._redis.sadd if is_away else self._redis.srem
        await write(AWAY_USERS_KEY, compute_user_digest(user_id))

    async def filter_available_users(self, user_ids: Iterable[str]) -> list[str]:
        away_digests = set(map(int, await self._redis.smembers(AWAY_USERS_KEY)))
        return [user_id for user_id in user_ids if compute_user_digest(user_id) not in away_digests]

    async def advance_round_robin(self, queue_name: str) -> int:
        """Returns 0 for a queue's first selection, 1 for its second, and so on, across all workers."""
        return int(await self._redis.incr(f"sb:round_robin:{queue_name}")) - 1

    async def read_home_page_indexes(self, user_id: str) -> dict[str, int] | None:
        """None if the user has not opened Home within HOME_STATE_TTL_SECONDS."""
        stored_value = await self._redis.get(_get_home_key(user_id))
        return json.loads(stored_value) if stored_value else None

    async def write_home_page_indexes(self, user_id: str, page_indexes: dict[str, int]) -> None:
        await self._redis.set(_get_home_key(user_id), json.dumps(page_indexes), ex=HOME_STATE_TTL_SECONDS)


def _get_home_key(user_id: str) -> str:
    return f"sb:home:{compute_user_digest(user_id)}"

import asyncio

import pytest

from bot.errors import SetupError
from bot.settings import Settings
from bot.store import ShardKeys, open_store
from bot.store.keys import FORMAT_KEY
from bot.store.workspace import FORMAT_VERSION
from tests.store.helpers import KEYS, RUN_ID, build_log_writes, enqueue_and_lease, enqueue_message, lease_due_runs

LATER_TS = "1700000020.000000"


async def test_erasure_leaves_only_ids_with_expiry(store):
    lease = await enqueue_and_lease(store, join_window_seconds=30)
    await enqueue_message(store, LATER_TS, thread=LATER_TS, join_window_seconds=30)
    await store.commit_writes(
        lease, [*build_log_writes("private"), ("ZADD", KEYS.get_index_key("bot"), 1, RUN_ID)], consumed_item_count=2
    )

    assert await store.erase_run(lease, [("ZREM", KEYS.get_index_key("bot"), RUN_ID)])

    remaining_keys = {key.decode().split(":")[2]: await store._redis.ttl(key) async for key in store._redis.scan_iter()}
    assert remaining_keys.keys() == {"seen", "alias", "latest", "client"}
    assert min(remaining_keys.values()) > 0
    assert (await store.read_stored_run(RUN_ID), await store.force_acquire_lease(RUN_ID)) == (None, None)


async def test_erased_thread_is_reopened_by_new_message_but_not_by_retry(store):
    lease = await enqueue_and_lease(store)
    await store.commit_writes(lease, build_log_writes("private"), consumed_item_count=1)
    await store.erase_run(lease, [])

    assert await enqueue_message(store) == ("duplicate", RUN_ID)
    assert await lease_due_runs(store) == []
    await enqueue_message(store, LATER_TS)
    assert [(lease.stored_run.log_tail, lease.inbox_items) for lease in await lease_due_runs(store)] == [
        ([], [LATER_TS.encode()])
    ]


async def test_run_with_unread_inbox_items_is_not_erased(store):
    lease = await enqueue_and_lease(store)

    assert not await store.erase_run(lease, build_log_writes("written"))
    assert await store.commit_writes(lease, [], consumed_item_count=0) == (True, [b"first"])
    assert await store.read_log(RUN_ID) == []


async def test_newer_format_is_rejected_and_not_modified(store):
    await store.check_and_upgrade_format()
    assert await store._redis.incr(FORMAT_KEY) == FORMAT_VERSION + 1

    with pytest.raises(SetupError, match=f"format {FORMAT_VERSION + 1}.*Upgrade Switchboard"):
        await store.check_and_upgrade_format()
    assert int(await store._redis.get(FORMAT_KEY)) == FORMAT_VERSION + 1


async def test_different_workspace_is_rejected(store):
    await store.bind_workspace("T1")
    await store.bind_workspace("T1")

    with pytest.raises(SetupError, match="workspace T1, not T2"):
        await store.bind_workspace("T2")


async def test_acquire_once_succeeds_repeatably_for_only_one_caller(store):
    async def acquire_concurrently():
        return await asyncio.gather(*(store.acquire_once("outage", f"run {number}", 60) for number in range(10)))

    results = await acquire_concurrently()

    assert sum(results) == 1
    assert await acquire_concurrently() == results


async def test_index_queries_and_polls_span_all_shards(store):
    runs = []
    for number in range(40):
        lease = await enqueue_and_lease(store, channel=f"C{number}")
        index_write = ("ZADD", ShardKeys.from_run_id(lease.run_id).get_index_key("waiting"), number, lease.run_id)
        await store.commit_writes(lease, [index_write], consumed_item_count=1, release_until=store.clock())
        runs.append(lease.run_id)
    await store.set_agents_paused(["billing"], True)

    shards, paused = await store.poll_due_shards_and_pauses()

    assert (set(shards), paused) == (set(map(ShardKeys.from_run_id, runs)), {"billing"})
    assert await store.query_index("waiting", 3) == (runs[:3], 40)
    assert await store.query_index("waiting", 3, newest_first=True) == (runs[:-4:-1], 40)
    assert sorted([run_id async for run_id in store.iterate_run_ids()]) == sorted(runs)


async def test_scripts_are_reloaded_after_script_flush(store):
    await enqueue_message(store)
    await store._redis.script_flush()

    assert await enqueue_message(store) == ("duplicate", RUN_ID)


async def test_redis_failure_during_command_is_reported_without_traceback(redis, redis_server):
    await redis.config_set("maxmemory", 1)
    try:
        with pytest.raises(SetupError, match=r"Redis \(REDIS_URL\) refused a command: OutOfMemoryError"):
            async with open_store(Settings(redis_url=redis_server.url)) as store:
                await enqueue_message(store)
    finally:
        await redis.config_set("maxmemory", 0)


async def test_older_format_is_upgraded_so_older_releases_refuse_to_start(store):
    await store._redis.set(FORMAT_KEY, 1)
    await store.check_and_upgrade_format()

    assert int(await store._redis.get(FORMAT_KEY)) == FORMAT_VERSION > 1

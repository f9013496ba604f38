import signal

import pytest

from bot.store import InboxDestination, LeaseLostError, Store
from bot.store.connection import connect_redis
from tests.redis_server import RedisCluster, RedisServer


async def create_lease(store):
    return (
        await store.enqueue_inbox_item(
            InboxDestination("C1", "1.000000", "1.000000", "open"), b"request", acquire_lease=True
        )
    )[2]


async def test_rollback_of_one_commit_invalidates_the_lease_and_requests_a_backfill(store):
    lease = await create_lease(store)
    assert await store.recovery.send_heartbeat() is None
    backup = {key: await store._redis.dump(key) async for key in store._redis.scan_iter()}
    backed_up_at = store.clock()
    store.clock.now += 1
    await store.commit_writes(lease, [], 1)

    await store._redis.flushall()
    for key, value in backup.items():
        await store._redis.restore(key, 0, value)

    with pytest.raises(LeaseLostError):
        await store.commit_writes(lease, [], 0)
    loss = await store.recovery.send_heartbeat()
    assert loss.since == backed_up_at
    assert await store.recovery.send_heartbeat(backfilled=loss) is None


async def test_cluster_waits_for_the_replica_of_the_runs_own_node(tmp_path, monkeypatch):
    options = ("--repl-diskless-sync-delay", "0")
    with (
        RedisCluster(tmp_path, *options) as cluster,
        RedisServer(tmp_path / "r", "--cluster-enabled", "yes") as replica,
    ):
        store = Store(await connect_redis(cluster.url))
        lease = await create_lease(store)
        (primary,) = [node for node in cluster.nodes if node.execute_command("DBSIZE")]
        replica.execute_command("CLUSTER", "MEET", "127.0.0.1", primary.port)
        replica.wait_for_reply("CLUSTER", "REPLICATE", primary.execute_command("CLUSTER", "MYID"))
        primary.wait_for_reply("INFO", until=lambda info: info.get("slave0", {}).get("state") == "online")

        assert await store.recovery.wait_for_replica(lease.run_id, lease.token, lease.commit_count)
        replica.process.send_signal(signal.SIGSTOP)
        monkeypatch.setattr("bot.store.recovery.REPLICA_TIMEOUT_SECONDS", 0.1)
        assert not await store.recovery.wait_for_replica(lease.run_id, lease.token, lease.commit_count)
        await store._redis.aclose()

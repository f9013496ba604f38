import asyncio

import pytest

from bot.store import LeaseLostError, StoredRun
from bot.store.keys import SNAPSHOT_FIELDS
from tests.store.helpers import (
    KEYS,
    RUN_ID,
    build_log_writes,
    enqueue_and_lease,
    enqueue_message,
    lease_due_runs,
    record_script_calls,
)

LATER_TS = "1700000020.000000"


async def create_runs(store, count):
    return [(await enqueue_message(store, ts, thread=ts))[1] for ts in (f"1700000001.{n:06}" for n in range(count))]


async def test_concurrent_workers_never_lease_same_run(store):
    runs = await create_runs(store, 50)

    batches = await asyncio.gather(*(store.lease_due_runs(KEYS, 7) for _ in range(10)))

    assert sorted(lease.run_id for batch in batches for lease in batch) == runs
    assert max(map(len, batches)) == 7


async def test_lease_is_kept_while_renewed_and_expires_with_inbox_intact(store):
    first = await enqueue_and_lease(store)
    store.clock.now += 9
    await enqueue_message(store, LATER_TS)
    assert await store.renew_leases([first]) == {RUN_ID: 2}
    store.clock.now += 9
    assert await lease_due_runs(store) == []

    store.clock.now += 1
    (second,) = await lease_due_runs(store)

    assert (second.attempt_count, second.previous_lease_expired, second.inbox_items) == (
        2,
        True,
        [b"first", LATER_TS.encode()],
    )


async def test_delayed_call_never_shortens_lease(store):
    lease, calls = await enqueue_and_lease(store), record_script_calls(store)
    await store.renew_leases([lease])
    await store.commit_writes(lease, [], consumed_item_count=0)
    store.clock.now += 9
    await store.renew_leases([lease])

    for delayed_call in calls[:2]:
        await delayed_call()

    store.clock.now += 9
    assert await lease_due_runs(store) == []


@pytest.mark.parametrize("loss_cause", ["expired", "forced"])
async def test_worker_that_lost_lease_cannot_write(store, loss_cause):
    stale = await enqueue_and_lease(store)
    store.clock.now += 10 * (loss_cause == "expired")
    new_lease = (await lease_due_runs(store))[0] if loss_cause == "expired" else await store.force_acquire_lease(RUN_ID)
    await store.commit_writes(new_lease, build_log_writes("fresh"), consumed_item_count=1)

    for _ in range(3):
        with pytest.raises(LeaseLostError):
            await store.commit_writes(stale, build_log_writes("stale"), consumed_item_count=1)
    await store.release_lease(stale, 0)

    assert await store.renew_leases([stale]) == {RUN_ID: -1}
    assert not await store.erase_run(stale, [])
    assert await store.read_log(RUN_ID) == [b"fresh"]
    assert await lease_due_runs(store) == []


async def test_next_lease_holder_starts_from_last_commit(store):
    first = await enqueue_and_lease(store)
    snapshot = ("HSET", KEYS.get_run_key(RUN_ID), SNAPSHOT_FIELDS[0], "ab", SNAPSHOT_FIELDS[1], 2)
    await store.commit_writes(first, [*build_log_writes("a", "b"), snapshot], consumed_item_count=1)
    await store.commit_writes(first, build_log_writes("c"), consumed_item_count=0)

    second = await store.force_acquire_lease(RUN_ID)
    await store.commit_writes(second, build_log_writes("d"), consumed_item_count=0)

    assert (second.stored_run, second.inbox_items) == (StoredRun(b"ab", [b"c"]), [])
    assert await store.read_stored_run(RUN_ID) == StoredRun(b"ab", [b"c", b"d"])


async def test_fenced_commit_writes_nothing_while_inbox_has_unread_items(store):
    lease = await enqueue_and_lease(store)
    await enqueue_message(store, LATER_TS)

    assert await store.commit_writes(
        lease, build_log_writes("too soon"), consumed_item_count=1, require_empty_inbox=True
    ) == (
        False,
        [LATER_TS.encode()],
    )
    assert await store.commit_writes(
        lease, build_log_writes("in time"), consumed_item_count=2, require_empty_inbox=True
    ) == (
        True,
        [],
    )
    assert await store.read_log(RUN_ID) == [b"in time"]


async def test_retried_commit_writes_once_regardless_of_delay(store):
    lease, calls = await enqueue_and_lease(store), record_script_calls(store)
    await store.commit_writes(lease, build_log_writes("a"), consumed_item_count=1, require_empty_inbox=True)
    await enqueue_message(store, LATER_TS)

    assert await calls[0]() == [1, [LATER_TS.encode()]]
    await store.commit_writes(lease, build_log_writes("b"), consumed_item_count=0)
    await calls[0]()

    assert await store.commit_writes(lease, [], consumed_item_count=0) == (True, [LATER_TS.encode()])
    assert await store.read_log(RUN_ID) == [b"a", b"b"]


async def test_inbox_item_concurrent_with_lease_release_is_not_lost(store):
    sent, read = [f"1700000001.{number:06}" for number in range(60)], []

    async def enqueue_messages():
        for ts in sent:
            await enqueue_message(store, ts)

    async def run_worker():
        for lease in await lease_due_runs(store):
            inbox_items = lease.inbox_items
            while inbox_items:
                read.extend(inbox_items)
                _, inbox_items = await store.commit_writes(
                    lease, [], len(inbox_items), release_until=store.clock() + 3600
                )

    listener_task = asyncio.create_task(enqueue_messages())
    while not listener_task.done():
        await asyncio.gather(run_worker(), run_worker())
    await run_worker()

    assert read == [ts.encode() for ts in sent]


async def test_attempts_are_counted_until_clean_release(store):
    await store.release_lease(await enqueue_and_lease(store), store.clock() + 5)
    assert await lease_due_runs(store) == []
    store.clock.now += 5
    (second,) = await lease_due_runs(store)
    await store.commit_writes(second, [], consumed_item_count=1, release_until=store.clock())
    (third,) = await lease_due_runs(store)

    assert [(lease.attempt_count, lease.previous_lease_expired) for lease in (second, third)] == [
        (2, False),
        (1, False),
    ]


async def test_runs_on_last_attempt_are_leased_one_at_a_time_without_blocking_others(store):
    failing_runs = await create_runs(store, 5)
    await lease_due_runs(store)
    store.clock.now += 11
    await enqueue_message(store)
    store.clock.now += 1

    batches = [await store.lease_due_runs(KEYS, 3, final_attempt_number=2, max_final_attempts=0) for _ in range(2)]
    assert [lease.run_id for batch in batches for lease in batch] == [RUN_ID]

    batches = [await store.lease_due_runs(KEYS, 3, final_attempt_number=2, max_final_attempts=1) for _ in failing_runs]
    assert sorted((lease.run_id, lease.attempt_count) for (lease,) in batches) == [(run, 2) for run in failing_runs]


async def test_commit_supports_more_writes_than_lua_unpack_limit(store):
    await store.commit_writes(await enqueue_and_lease(store), build_log_writes(*"x" * 1000) * 9, consumed_item_count=1)

    assert len(await store.read_log(RUN_ID)) == 9_000


@pytest.mark.parametrize("suffix", ["", ":1000"])
async def test_snapshot_of_other_version_is_deleted_and_log_is_replayed(store, suffix):
    lease = await enqueue_and_lease(store)
    snapshot = ("HSET", KEYS.get_run_key(RUN_ID), f"snapshot{suffix}", "ab", f"folded{suffix}", 2)
    await store.commit_writes(lease, [*build_log_writes("a", "b"), snapshot], consumed_item_count=1)

    assert await store.read_stored_run(RUN_ID) == StoredRun(b"", [b"a", b"b"])
    assert (await store.force_acquire_lease(RUN_ID)).stored_run == StoredRun(b"", [b"a", b"b"])
    assert b"ab" not in await store._redis.hvals(KEYS.get_run_key(RUN_ID))

import asyncio

import pytest

from tests.store.helpers import (
    CHANNEL_ID,
    KEYS,
    RUN_ID,
    THREAD_TS,
    build_destination,
    enqueue_and_lease,
    enqueue_message,
    lease_due_runs,
    record_script_calls,
)

LATER_TS, MUCH_LATER_TS = "1700000020.000000", "1700000100.000000"


async def test_message_received_by_multiple_workers_is_stored_once(store):
    results = await asyncio.gather(
        *(store.enqueue_inbox_item(build_destination(), b"hello", acquire_lease=True) for _ in range(20))
    )

    assert sorted(outcome for outcome, _, _ in results) == ["duplicate"] * 19 + ["stored"]
    assert [(lease.run_id, lease.inbox_items) for _, _, lease in results if lease] == [(RUN_ID, [b"hello"])]


async def test_concurrent_messages_are_all_stored_and_run_has_one_lease(store):
    sent = [f"1700000001.{number:06}" for number in range(20)]

    results = await asyncio.gather(
        *(store.enqueue_inbox_item(build_destination(ts), ts.encode(), acquire_lease=True) for ts in sent)
    )

    (lease,) = [lease for _, _, lease in results if lease]
    assert sorted((await store.commit_writes(lease, [], consumed_item_count=0))[1]) == [ts.encode() for ts in sent]


async def test_message_is_still_deduplicated_after_processing(store):
    await store.commit_writes(
        await enqueue_and_lease(store), [], consumed_item_count=1, release_until=store.clock() + 60
    )

    assert await enqueue_message(store) == ("duplicate", RUN_ID)
    assert await lease_due_runs(store) == []


async def test_enqueue_retried_after_lost_reply_still_returns_lease(store):
    calls = record_script_calls(store)
    await enqueue_and_lease(store)

    outcome, _, (_, attempt_count, has_expired, _, _, inbox_items, _) = await calls[0]()

    assert (outcome, attempt_count, has_expired, inbox_items) == (b"stored", 1, 0, [b"first"])


async def test_inbox_item_makes_idle_run_due(store):
    await store.commit_writes(
        await enqueue_and_lease(store), [], consumed_item_count=1, release_until=store.clock() + 3600
    )
    assert (await store.poll_due_shards_and_pauses())[0] == []

    await enqueue_message(store, LATER_TS)

    assert (await store.poll_due_shards_and_pauses())[0] == [KEYS]
    assert [lease.inbox_items for lease in await lease_due_runs(store)] == [[LATER_TS.encode()]]


async def test_inbox_item_for_untracked_thread_is_not_stored(store):
    assert await enqueue_message(store, if_run_missing="drop") == ("dropped", RUN_ID)
    assert [key async for key in store._redis.scan_iter() if b":client:" not in key] == []


async def test_buffered_inbox_item_expires_unless_its_run_is_opened(store):
    assert await enqueue_message(store, LATER_TS, if_run_missing="park") == ("parked", RUN_ID)
    assert await lease_due_runs(store) == []
    assert all([await store._redis.ttl(key) > 0 async for key in store._redis.scan_iter()])

    assert (await enqueue_and_lease(store)).inbox_items == [LATER_TS.encode(), b"first"]
    assert {await store._redis.ttl(key) async for key in store._redis.scan_iter() if b":client:" not in key} == {-1}


@pytest.mark.parametrize(
    ("ts", "user", "owner", "expects_join"),
    [
        (LATER_TS, "U1", "bot", True),
        (MUCH_LATER_TS, "U1", "bot", False),
        (LATER_TS, "U2", "bot", False),
        (LATER_TS, "U1", "resolved", False),
    ],
)
async def test_top_level_message_joins_only_recent_open_run_of_same_user(store, ts, user, owner, expects_join):
    await store.commit_writes(
        await enqueue_and_lease(store, join_window_seconds=30),
        [("HSET", KEYS.get_run_key(RUN_ID), "owner", owner)],
        consumed_item_count=1,
    )
    own_run_id = f"{CHANNEL_ID}:{ts}"
    expected = RUN_ID if expects_join else own_run_id

    assert await enqueue_message(store, ts, thread=ts, user=user, join_window_seconds=30) == ("stored", expected)
    assert await enqueue_message(store, ts, thread=ts, user=user, join_window_seconds=30) == ("duplicate", expected)
    assert await enqueue_message(store, "1700000200.000000", thread=ts, user=user) == ("stored", expected)
    assert await store.resolve_run_id(own_run_id) == expected


async def test_message_joins_dm_run_owned_by_staff_regardless_of_age(store):
    index_write = ("ZADD", KEYS.get_index_key(f"dm_with_staff:{CHANNEL_ID}"), 1, RUN_ID)
    await store.commit_writes(
        await enqueue_and_lease(store, join_window_seconds=30), [index_write], consumed_item_count=1
    )

    assert await enqueue_message(store, MUCH_LATER_TS, thread=MUCH_LATER_TS, join_window_seconds=30) == (
        "stored",
        RUN_ID,
    )


async def test_messages_one_microsecond_apart_are_separate_threads(store):
    other = THREAD_TS[:-1] + "1"

    assert [await enqueue_message(store), await enqueue_message(store, other, thread=other)] == [
        ("stored", RUN_ID),
        ("stored", f"C1:{other}"),
    ]


async def test_forked_message_opens_its_own_run_and_becomes_the_latest(store):
    index_write = ("ZADD", KEYS.get_index_key(f"dm_with_staff:{CHANNEL_ID}"), 1, RUN_ID)
    lease = await enqueue_and_lease(store, join_window_seconds=30)
    await store.commit_writes(lease, [index_write], consumed_item_count=1)
    forked_run_id, next_ts = f"{CHANNEL_ID}:{MUCH_LATER_TS}", "1700000110.000000"
    options = {"thread": MUCH_LATER_TS, "join_window_seconds": 30}
    assert await enqueue_message(store, MUCH_LATER_TS, **options) == ("stored", RUN_ID)

    assert await enqueue_message(store, MUCH_LATER_TS, if_run_missing="fork", **options) == ("stored", forked_run_id)

    assert await enqueue_message(store, MUCH_LATER_TS, if_run_missing="fork", **options) == ("duplicate", forked_run_id)
    assert await enqueue_message(store, MUCH_LATER_TS, **options) == ("duplicate", forked_run_id)
    assert await store.resolve_run_id(forked_run_id) == forked_run_id
    assert await enqueue_message(store, next_ts, thread=next_ts, join_window_seconds=30) == ("stored", forked_run_id)

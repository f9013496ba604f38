"""Never regenerate this fixture: a release that cannot read it needs a new format and a migration."""

import json
from pathlib import Path

import pytest

from bot.analytics.counters import read_all_counters, recompute_counters
from bot.engine.repository import fetch_run, load_run
from bot.runs.inbox import INBOX_ITEM_ADAPTER
from bot.store import InboxDestination

ANSWERED_RUN_ID, PENDING_APPROVAL_RUN_ID = "C0HELPDESK:1799178080.842955", "D0COLLEAGUE:1799178081.146322"
FORMAT_2_COUNTERS = ("team_request", "queue_request")


@pytest.fixture
async def format_1_store(store):
    """A store with every key of a format-1 desk that has one unread message and one call pending approval."""
    for line in Path(__file__).with_name("format-1-keys.jsonl").read_text("utf-8").splitlines():
        await store._redis.execute_command(*json.loads(line))
    store.clock.now = 1_799_178_100.0
    await store.check_and_upgrade_format()
    return store


async def test_unprocessed_format_1_message_is_delivered_to_its_specialist_once(format_1_store):
    (keys,), _ = await format_1_store.poll_due_shards_and_pauses()
    (lease,) = await format_1_store.lease_due_runs(keys, 10)

    assert load_run(ANSWERED_RUN_ID, lease.stored_run).conversation.agent_name == "billing"
    assert [INBOX_ITEM_ADAPTER.validate_json(item).text for item in lease.inbox_items] == ["And when?"]
    retry = InboxDestination(*ANSWERED_RUN_ID.split(":"), deduplication_key="1799178085.842955")
    assert await format_1_store.enqueue_inbox_item(retry, lease.inbox_items[0], acquire_lease=True) == (
        "duplicate",
        ANSWERED_RUN_ID,
        None,
    )


async def test_format_1_call_pending_approval_is_still_pending_on_its_card(format_1_store):
    run = await fetch_run(format_1_store, PENDING_APPROVAL_RUN_ID)

    assert await format_1_store.query_index("waiting") == ([PENDING_APPROVAL_RUN_ID], 1)
    assert run.is_waiting_for("approval")
    assert json.loads(run.conversation.turn.pending_approval.arguments) == {"invoice_id": "INV-2", "amount": 5}


async def test_format_1_counters_equal_recount_from_logs(format_1_store):
    counters = await read_all_counters(format_1_store)

    assert [day["thread",] for day in counters.values()] == [2]
    for day_index, recount in (await recompute_counters(format_1_store)).items():
        assert counters[day_index] == {key: count for key, count in recount.items() if key[0] not in FORMAT_2_COUNTERS}

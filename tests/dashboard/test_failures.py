import asyncio
import json

import pytest

from bot.dashboard.jobs.alerts import MIN_ALERT_INTERVAL_SECONDS, ROUTER_RESUME_DELAY_SECONDS
from bot.routing.router import Router
from bot.sandbox import DASHBOARD_CHANNEL_ID, REQUESTER_USER_ID, get_visible_text
from bot.store.failures import FailureStore, Operation, record_attempt
from tests.dashboard.helpers import get_dashboard_messages, read_total_counters, wait_for_feed_text
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply

FAILING_TOOL = """

@tool(read_only=True)
def check_balance(account: str) -> str:
    "Check a balance."
    if account != "valid":
        raise ConnectionError(f"No route to {account}")
    return "0"
"""


async def wait_for_alerts(harness, count):
    await harness.slack.wait_until(lambda: len(get_dashboard_messages(harness, "alert")) >= count, 20)
    await asyncio.sleep(0.2)  # Four job intervals, in which no further alert may appear.
    return list(map(get_visible_text, get_dashboard_messages(harness, "alert")))


async def test_failed_tool_is_logged_counted_marked_and_alerted_once(unstarted_harness, caplog):
    harness, changes = unstarted_harness, {"agents": {"billing": {"tools": ["tools.check_balance"]}}}
    for _ in range(2):
        await harness.start(changes, FAILING_TOOL)
    harness.queue_model_replies(TRANSFER_TO_BILLING)
    thread = None
    for account in ["SECRET"] * 5:
        harness.queue_model_replies(build_tool_call_reply("check_balance", account=account), "Try later.")
        if thread:
            await harness.send_reply(thread, "And now?")
        else:
            thread = await harness.start_thread()

    (alert,) = await wait_for_alerts(harness, 1)
    feed_text = await wait_for_feed_text(harness)

    assert "The tool check_balance has failed" in alert
    assert feed_text.count("Answered after a tool failed") == feed_text.count("check_balance failed") == 5
    assert (await read_total_counters(harness))["tool_error", "check_balance"] == 5
    assert caplog.text.count("check_balance") == 5
    assert "SECRET" not in caplog.text + json.dumps(harness.slack.get_top_level_messages(DASHBOARD_CHANNEL_ID))

    harness.queue_model_replies(build_tool_call_reply("check_balance", account="valid"), "Zero.")
    await harness.send_reply(thread, "And now?")
    assert await FailureStore(harness.store).read_streaks() == {}
    assert await wait_for_feed_text(harness) == feed_text


async def test_invented_tool_name_is_not_counted_as_tool_error(harness):
    harness.queue_model_replies(build_tool_call_reply("SECRET"), "Hello!")
    await harness.start_thread()

    assert "SECRET" not in f"{await read_total_counters(harness)} {await wait_for_feed_text(harness)}"


@pytest.mark.parametrize("kind", ["source", "ticket"])
async def test_integration_failure_is_marked_then_alerted_once_for_each_streak(harness, logs, kind):
    async def record_failures(count):
        for _ in range(count):
            await record_attempt(harness.store, kind, "<!channel>", "HTTP 401")

    await record_failures(1)
    (mark,) = await wait_for_alerts(harness, 1)
    harness.slack.inject_fault("chat.postMessage", "lost", channel=DASHBOARD_CHANNEL_ID)
    await record_failures(4)
    await wait_for_alerts(harness, 2)
    await harness.advance_clock(MIN_ALERT_INTERVAL_SECONDS)
    await record_failures(1)
    _, alert = await wait_for_alerts(harness, 2)
    await record_attempt(harness.store, kind, "<!channel>")
    await record_failures(1)

    assert len(await wait_for_alerts(harness, 3)) == 3
    assert "HTTP 401" in mark and "times in a row" in alert and harness.get_mentions() == []
    assert await FailureStore(harness.store).read_totals() == {Operation(kind, "<!channel>"): 7}
    assert sum(line["event"] == f"{kind}_failed" for line in logs) == 7


async def test_no_click_gets_feed_row_and_is_counted_once(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.")
    thread = await harness.start_thread()
    for _ in range(2):
        await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "No")

    assert (await wait_for_feed_text(harness)).count("the answer did not help") == 1
    assert (await read_total_counters(harness))["not_helpful",] == 1


async def test_router_suspension_and_resumption_are_each_posted_once(harness):
    desk = harness.services[0].desk
    desk.team.router = Router(desk)
    desk.team.router.is_suspended = True
    await wait_for_alerts(harness, 1)
    desk.team.router.is_suspended = False
    await asyncio.sleep(0.1)
    await harness.advance_clock(ROUTER_RESUME_DELAY_SECONDS + 1)

    suspended, resumed = await wait_for_alerts(harness, 2)

    assert "suspended itself" in suspended and "routing again" in resumed

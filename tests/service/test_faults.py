"""Under Slack, model and tool faults, each request is still answered or escalated to staff."""

import asyncio
import math
import os

import aiohttp
import pytest

from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    ModelReply,
    ToolCall,
    get_button_labels,
    get_visible_text,
)
from tests.harness import TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply

QUOTA_ERROR = ModelReply.from_error(429, "insufficient_quota", "Check the plan of org-secret.")


@pytest.mark.parametrize("fault", [429, 502, "lost", "internal_error", "service_unavailable"])
async def test_answer_and_page_are_each_delivered_once_under_slack_faults(harness, fault):
    for channel in (HELP_CHANNEL_ID, SUPPORT_CHANNEL_ID):
        harness.slack.inject_fault("chat.postMessage", fault, channel=channel, seconds=1)
    harness.queue_model_replies(build_tool_call_reply("decline", reason="not ours", message="I cannot."))
    thread = await harness.start_thread()

    assert (len(harness.get_bot_messages(thread)), len(harness.get_cards()), len(harness.model.requests)) == (1, 1, 1)


async def test_post_delivered_after_timeout_is_not_duplicated(unstarted_harness, monkeypatch):
    harness = unstarted_harness
    monkeypatch.setattr("bot.slack.client.REQUEST_TIMEOUT_SECONDS", 0.5)
    await harness.start()
    harness.slack.inject_fault("chat.postMessage", "slow", channel=HELP_CHANNEL_ID, seconds=0.8)
    harness.queue_model_replies("An answer.")

    assert len(harness.get_bot_messages(await harness.start_thread())) == 1


async def test_answer_rejected_by_archived_channel_is_escalated(harness):
    harness.queue_model_replies(blocked_reply := BlockedReply("An answer."))
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice.")
    await blocked_reply.wait_until_requested()
    await harness.slack.archive_channel(HELP_CHANNEL_ID)
    blocked_reply.release()
    await harness.wait_until_idle()

    assert "could not be posted" in get_visible_text(harness.get_card())
    assert "An answer." in get_visible_text(harness.get_card())
    harness.slack.rejected_calls.clear()


async def test_request_is_answered_when_user_lookup_fails(harness):
    harness.slack.inject_fault("users.info", "user_not_found", math.inf)
    harness.queue_model_replies("An answer.")

    assert len(harness.get_bot_messages(await harness.start_thread())) == 1
    assert "transfer_to_billing" not in harness.model.requests[0].tools
    harness.slack.rejected_calls.clear()


async def test_unresponsive_socket_is_reported_and_replaced(unstarted_harness, monkeypatch, logs):
    harness = unstarted_harness
    monkeypatch.setattr("bot.slack.socket_mode.PING_INTERVAL_SECONDS", 0.4)
    service = await harness.start(socket=True, port=0)

    async def wait_for_health_status(status):
        async with asyncio.timeout(20), aiohttp.ClientSession() as session:
            while (await session.get(f"http://127.0.0.1:{service.port}/healthz")).status != status:
                await asyncio.sleep(0.05)

    await wait_for_health_status(200)
    harness.slack.freeze_sockets()
    await wait_for_health_status(503)
    await wait_for_health_status(200)
    harness.queue_model_replies("An answer.")

    assert len(harness.get_bot_messages(await harness.start_thread())) == 1
    assert "socket_lost" in [line["event"] for line in logs]


async def test_messages_sent_during_downtime_are_backfilled_and_answered_once(harness):
    harness.model.respond = lambda request: "An answer."
    old = await harness.start_thread("An old question.")
    await harness.stop()
    harness.slack.faults.drop_events = True
    await harness.advance_clock(3600)
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "A missed follow-up.", old["ts"])
    new = await harness.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "A missed question.")
    dm = await harness.slack.send_message(OPERATOR_USER_ID, harness.slack.open_dm(OPERATOR_USER_ID), "A missed DM.")
    await harness.advance_clock(3600)
    harness.slack.clear_faults()
    await harness.start()

    await harness.slack.wait_until(
        lambda: [len(harness.get_bot_messages(thread)) for thread in (old, new, dm)] == [2, 1, 1], 15
    )
    await harness.wait_until_idle()
    assert len(harness.model.requests) == 4


async def test_model_outage_mentions_staff_once_notifies_all_requesters_and_recovers(harness):
    harness.model.respond = lambda request: QUOTA_ERROR
    threads = [
        await harness.start_thread(user_id=user) for user in (REQUESTER_USER_ID, COLLEAGUE_USER_ID, OPERATOR_USER_ID)
    ]

    assert (harness.get_mentions(), len(harness.get_cards()), len(harness.model.requests)) == (["here"], 3, 3)
    assert all("insufficient_quota" in get_visible_text(card) for card in harness.get_cards())
    assert all("I can't answer right now" in harness.get_reply_texts(thread)[0] for thread in threads)
    assert "org-secret" not in str([harness.get_bot_messages(thread) for thread in threads])

    await harness.click_button(STAFF_USER_ID, harness.get_cards()[2], "Take over")
    harness.model.respond = lambda request: "Back again."
    await harness.advance_clock(60)
    assert ["Back again." in harness.get_reply_texts(thread)[-1] for thread in threads] == [True, True, False]


async def test_model_timeout_pages_staff(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"model": {"name": "gpt-6-luna", "timeout": "0.2s"}})
    harness.model.respond = BlockedReply("Never.")
    thread = await harness.start_thread()

    assert "The model is unavailable" in get_visible_text(harness.get_card())
    assert "I've called a person" in harness.get_reply_texts(thread)[0]


@pytest.mark.parametrize(
    "reply",
    [
        ModelReply(" \n"),
        ModelReply("Half a sent", finish_reason="length"),
        ModelReply.from_error(400, "context_length_exceeded"),
        ModelReply.from_error(401, "invalid_api_key"),
        build_tool_call_reply("transfer_to_triage"),
        build_tool_call_reply("lookup_invoice", invoice_id="INV-1"),
        ModelReply(tool_calls=[ToolCall("lookup_invoice", '{"invoice_id": ')]),
    ],
    ids=["blank", "truncated", "too long", "bad key", "transfer loop", "tool loop", "bad json"],
)
async def test_model_that_never_answers_pages_staff_without_transfer_announcement(harness, reply):
    harness.queue_model_replies(TRANSFER_TO_BILLING, *[reply] * 60)
    thread = await harness.start_thread()

    (notice,) = harness.get_reply_texts(thread)
    assert "I've called a person" in notice
    assert harness.get_mentions() == ["here"]


async def test_fourth_hop_pages_staff(unstarted_harness):
    names = ["triage", "billing", "technical", "accounts", "legal"]
    chain = {name: {"instructions": name, "handoffs": names[index + 1 : index + 2]} for index, name in enumerate(names)}
    await unstarted_harness.start({"agents": chain})
    unstarted_harness.queue_model_replies(*(build_tool_call_reply(f"transfer_to_{name}") for name in names[1:]))
    await unstarted_harness.start_thread()

    assert "over 3 transfers" in get_visible_text(unstarted_harness.get_card())
    assert unstarted_harness.get_mentions() == ["here"]


async def test_input_guard_rejection_pages_staff_before_specialist_is_called(unstarted_harness):
    harness = unstarted_harness
    guard = "\ndef no_cards(text, ctx):\n    return 'It holds a card number.' if '4111' in text else None\n"
    await harness.start({"agents": {"billing": {"input_guards": ["tools.no_cards"]}}}, guard)
    harness.queue_model_replies(TRANSFER_TO_BILLING)
    thread = await harness.start_thread("Charge 4111 1111 1111 1111.")

    assert len(harness.model.requests) == 1
    assert "It holds a card number." in get_visible_text(harness.get_card())
    assert harness.get_card()["ts"] < harness.get_bot_messages(thread)[0]["ts"]


FAILING_TOOLS_SOURCE = """
import asyncio


@tool
def broken() -> str:
    "Fail."
    raise KeyError("no such row")


@tool(timeout=0.1)
async def charge() -> str:
    "Hang."
    await asyncio.sleep(60)


@tool(timeout=0.1, idempotent=True)
async def read() -> str:
    "Hang."
    await asyncio.sleep(60)
"""


async def test_tool_failure_is_returned_to_model_unless_outcome_is_unknown(unstarted_harness):
    harness = unstarted_harness
    await harness.start(
        {"agents": {"triage": {"tools": ["tools.broken", "tools.charge", "tools.read"]}}}, FAILING_TOOLS_SOURCE
    )
    harness.queue_model_replies(
        build_tool_call_reply("broken"), build_tool_call_reply("read"), build_tool_call_reply("charge")
    )
    await harness.start_thread()

    assert "no such row" in harness.get_prompt()
    assert "took too long" in harness.get_prompt()
    assert "outcome unknown" in get_visible_text(harness.get_card())


async def test_thread_continues_when_its_specialist_is_removed_from_desk(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, "Which invoice?", build_tool_call_reply("transfer_to_technical"), "Found it."
    )
    thread = await harness.start_thread()
    await harness.restart({"agents": {"billing": None, "triage": {"handoffs": ["technical"]}}})
    await harness.send_reply(thread, "INV-1190")

    assert "Technical team now" in harness.get_reply_texts(thread)[-1]


async def test_corrupt_run_sends_alert_and_does_not_block_other_runs(harness):
    harness.queue_model_replies("One.", "Two.")
    thread = await harness.start_thread()
    (key,) = [key async for key in harness.store._redis.scan_iter(f"*:log:*{thread['ts']}")]
    await harness.store._redis.rpush(key, "not an event")
    await harness.send_reply(thread, "Hello?")
    assert len(harness.get_bot_messages(await harness.start_thread(user_id=COLLEAGUE_USER_ID))) == 1

    for _ in range(5):
        await harness.advance_clock(10)
    (alert,) = harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
    assert "cannot be read" in get_visible_text(alert)
    assert harness.get_mentions() == ["here"]


async def test_bolt_oauth_environment_variables_are_ignored(unstarted_harness):
    os.environ.update(SLACK_CLIENT_ID="1.2", SLACK_CLIENT_SECRET="from-another-app")
    await unstarted_harness.start()
    unstarted_harness.queue_model_replies("An answer.")

    assert len(unstarted_harness.get_bot_messages(await unstarted_harness.start_thread())) == 1


async def test_card_rejected_by_slack_falls_back_to_short_page(harness):
    harness.slack.inject_fault("chat.postMessage", "msg_blocks_too_long", channel=SUPPORT_CHANNEL_ID)
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("issue_refund", invoice_id="INV-1190", amount=1)
    )
    await harness.start_thread()

    assert harness.get_mentions() == ["here"]
    assert get_button_labels(harness.get_card()) == ["Take over", "Reply", "Resolve", "Open thread"]


async def test_duplicate_delivered_after_retry_is_deleted(unstarted_harness, monkeypatch):
    harness = unstarted_harness
    monkeypatch.setattr("bot.slack.client.REQUEST_TIMEOUT_SECONDS", 0.3)
    await harness.start()
    harness.slack.inject_fault("chat.postMessage", "slow", channel=HELP_CHANNEL_ID, seconds=2.5)
    harness.queue_model_replies("An answer.")
    thread = await harness.start_thread()
    first, *_ = harness.get_bot_messages(thread)
    await harness.slack.wait_until(lambda: len(harness.get_bot_messages(thread)) == 2)
    await harness.advance_clock(61)

    assert harness.get_bot_messages(thread) == [first]

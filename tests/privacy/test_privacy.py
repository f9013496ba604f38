"""What `forget`, retention, deleted messages and private channels remove from Redis and from Slack."""

import json
import math
import os

import pytest

from bot.analytics.routing_feed import FeedRow
from bot.cli.commands.forget import forget_user_or_thread
from bot.dashboard.views.feed import render_fallbacks
from bot.dashboard.views.redaction import redact_rows
from bot.routing.examples import extract_correction_labels
from bot.runs.unit_of_work import replay_log
from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_button_labels,
    get_visible_text,
)
from tests.dashboard.helpers import wait_for_feed, wait_for_feed_text
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.routing.helpers import dump_redis

MARKER = "X-4471"
SECRET = f"My passport is {MARKER}."
SECONDS_PER_DAY = 86400
APPROVER_TOOL_SOURCE = f"""
@tool(approval=lambda ctx, arguments: ["{COLLEAGUE_USER_ID}", "manager@example.com"])
def grant_access(application: str) -> str:
    "Grant access."
    return "Granted"
"""


@pytest.fixture(autouse=True)
def configure_slack(unstarted_harness):
    os.environ.update(SLACK_BOT_TOKEN=unstarted_harness.slack.bot_token, SLACK_API_URL=unstarted_harness.slack.api_url)


def dump_staff_channels(harness):
    return json.dumps(
        [harness.slack.channels[channel].messages for channel in (SUPPORT_CHANNEL_ID, DASHBOARD_CHANNEL_ID)]
    )


async def test_forget_redacts_cards_notes_and_rows_and_announces_dropped_threads(harness, capsys):
    thread = await harness.create_escalated_thread(SECRET)
    card = harness.get_card()
    direct_message = await harness.create_escalated_thread(
        "Hello.", channel_id=harness.slack.open_dm(REQUESTER_USER_ID)
    )
    await harness.send_reply(direct_message, SECRET, files={f"{MARKER}.pdf": b"%PDF"})
    await harness.create_escalated_thread("Another request.", user_id=COLLEAGUE_USER_ID)
    await harness.advance_clock(1000)
    assert MARKER in await wait_for_feed_text(harness)

    assert await forget_user_or_thread(REQUESTER_USER_ID, harness.desk_directory)

    remaining = dump_staff_channels(harness) + await dump_redis(harness.store._redis)
    assert MARKER not in remaining and REQUESTER_USER_ID not in remaining
    assert get_button_labels(harness.slack.get_current_message(card)) == []
    assert "while it was open" in get_visible_text(harness.slack.get_current_message(card))
    assert "Another request." in get_visible_text(
        harness.get_card()
    ) and "Another request." in await wait_for_feed_text(harness)
    assert f"Dropped {HELP_CHANNEL_ID}:{thread['ts']}" in capsys.readouterr().out


async def test_forget_redacts_cards_in_another_queue(unstarted_harness):
    harness = unstarted_harness
    channel_id = harness.slack.add_channel("finance", [STAFF_USER_ID, BOT_USER_ID], private=True)
    await harness.start({"queues": {"finance": {"channel": "#finance"}}, "agents": {"billing": {"queue": "finance"}}})
    harness.queue_model_replies(TRANSFER_TO_BILLING)
    await harness.create_escalated_thread(SECRET)
    assert MARKER in json.dumps(harness.slack.channels[channel_id].messages)

    assert await forget_user_or_thread(REQUESTER_USER_ID, harness.desk_directory)

    assert MARKER not in json.dumps(harness.slack.channels[channel_id].messages)


@pytest.fixture
async def approver_messages(unstarted_harness):
    """The messages in the DM of a named approver, who has been asked to approve a call that holds MARKER."""
    harness = unstarted_harness
    await harness.start({"agents": {"triage": {"tools": ["tools.grant_access"]}}}, APPROVER_TOOL_SOURCE)
    harness.queue_model_replies(build_tool_call_reply("grant_access", application=MARKER))
    await harness.start_thread("I need access.")
    messages = harness.slack.channels[harness.slack.open_dm(COLLEAGUE_USER_ID)].messages
    assert MARKER in json.dumps(messages)
    return messages


async def test_forget_requester_redacts_the_approvers_dm(unstarted_harness, approver_messages):
    assert await forget_user_or_thread(REQUESTER_USER_ID, unstarted_harness.desk_directory)

    assert MARKER not in json.dumps(approver_messages) and REQUESTER_USER_ID not in json.dumps(approver_messages)
    assert [get_button_labels(message) for message in approver_messages.values()] == [[]]


async def test_forget_approver_removes_their_id_and_address(unstarted_harness, approver_messages):
    harness = unstarted_harness
    await harness.click_button(COLLEAGUE_USER_ID, *approver_messages.values(), "Approve")

    assert await forget_user_or_thread(COLLEAGUE_USER_ID, harness.desk_directory)

    stored = await dump_redis(harness.store._redis)
    assert [text for text in (COLLEAGUE_USER_ID, "Colleague", "manager@example.com") if text in stored] == []


async def test_forget_resumes_redaction_after_slack_failed(harness, capsys):
    thread = await harness.create_escalated_thread(SECRET)
    await wait_for_feed(harness)
    run_id = f"{HELP_CHANNEL_ID}:{thread['ts']}"
    harness.slack.inject_fault("conversations.history", "account_inactive", math.inf)

    assert not await forget_user_or_thread(run_id, harness.desk_directory)
    assert f"Cannot redact the Slack posts of {run_id}" in capsys.readouterr().out
    assert MARKER not in await dump_redis(harness.store._redis)

    harness.slack.clear_faults()
    assert await forget_user_or_thread(run_id, harness.desk_directory)
    assert MARKER not in dump_staff_channels(harness)
    assert not await harness.store._redis.keys("*redactions")


async def test_forget_removes_staff_who_replied_or_were_only_paged(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"on_call": [SECOND_STAFF_USER_ID]})
    await harness.create_escalated_thread(channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    await harness.reply_from_card(STAFF_USER_ID, SECRET)
    assert MARKER in dump_staff_channels(harness)

    assert await forget_user_or_thread(SECOND_STAFF_USER_ID, harness.desk_directory)
    assert await forget_user_or_thread(STAFF_USER_ID, harness.desk_directory)
    await harness.advance_clock(5)

    stored = await dump_redis(harness.store._redis)
    assert [text for text in (STAFF_USER_ID, SECOND_STAFF_USER_ID, "Staff A", MARKER) if text in stored] == []
    assert MARKER not in dump_staff_channels(harness)
    assert "Resolve" in get_button_labels(harness.get_card())


@pytest.mark.parametrize("row_count", [3, 20])
async def test_redacting_one_feed_row_preserves_the_others(harness, row_count):
    fields = {"entry": 1, "private": False, "agent": "billing", "outcome": "outcome_answered", "hops": ()}
    threads = [f"100.{index:06}" for index in range(row_count)]
    rows = [
        FeedRow(run_id=f"{HELP_CHANNEL_ID}:{ts}", thread_ts=ts, request_excerpt=f"Request {ts}", **fields)
        for ts in threads
    ]
    service = harness.services[0]
    blocks = next(render_fallbacks(rows, service.desk, service.listeners.workspace))["blocks"]

    redacted = json.dumps(redact_rows(blocks, {rows[1].run_id}, "Erased."))

    assert [row for row in rows if row.request_excerpt not in redacted] == [rows[1]]
    assert [row for row in rows if row.run_id not in redacted] == [rows[1]]


async def test_shortened_retention_erases_idle_runs_and_closes_their_cards(harness):
    thread = await harness.create_escalated_thread()
    await harness.reply_from_card(STAFF_USER_ID, "Done.")
    await harness.advance_clock(10 * SECONDS_PER_DAY)
    card = harness.get_card()
    assert "Resolve" in get_button_labels(card)

    await harness.restart({"retention": "5d"})
    await harness.slack.wait_until(
        lambda: "Resolve" not in get_button_labels(harness.slack.get_current_message(card)), 10
    )
    await harness.wait_until_idle()

    assert await harness.load_run(thread) is None


async def test_feed_and_trace_do_not_quote_a_channel_that_was_made_private(harness):
    harness.queue_model_replies("Which invoice?", build_tool_call_reply("transfer_to_billing", reason=SECRET), "Done.")
    thread = await harness.start_thread("Hello.")
    await wait_for_feed(harness)
    harness.slack.make_private(HELP_CHANNEL_ID)
    await harness.restart()
    await harness.send_reply(thread, SECRET)

    assert "A private conversation" in await wait_for_feed_text(harness)
    await harness.slack.click_button(OPERATOR_USER_ID, (await wait_for_feed(harness))[-1], "Why?")
    assert MARKER not in dump_staff_channels(harness) + json.dumps(harness.slack.get_form(OPERATOR_USER_ID))


async def test_deleted_message_is_excluded_from_unposted_rows_and_training_labels(harness):
    harness.slack.inject_fault("chat.postMessage", "service_unavailable", math.inf, DASHBOARD_CHANNEL_ID)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Which invoice?", ESCALATE_TO_HUMAN)
    thread = await harness.start_thread(SECRET)
    await harness.slack.delete_user_message(thread)
    await harness.wait_until_idle()
    harness.slack.clear_faults()

    (row,) = await wait_for_feed(harness)
    await harness.slack.select_option(OPERATOR_USER_ID, row, "Wrong team", "technical")
    await harness.wait_until_idle()

    assert MARKER not in await wait_for_feed_text(harness)
    run_id = f"{HELP_CHANNEL_ID}:{thread['ts']}"
    changes = list(replay_log(run_id, await harness.store.read_log(run_id)))
    assert "assigned" in [change.entry.event.kind for change in changes]
    assert extract_correction_labels(changes) == []

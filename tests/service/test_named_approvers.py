"""Tool calls that a function's named approvers decide by DM."""

import asyncio
import json
import os
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    get_button_labels,
    get_visible_text,
)
from bot.sandbox.loopback import start_loopback_server
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply
from tests.service.queue_desk import DAY, open_home

CONFIG = {"agents": {"billing": {"tools": ["tools.grant_access"]}}}
TOOLS_TEMPLATE = """

def find_approvers(ctx, arguments):
    return {references}


@tool(approval=find_approvers)
def grant_access(application: str, ctx: Context[Requester]) -> str:
    "Grant access."
    with Path(__file__).with_name("grants").open("a") as grants:
        grants.write(f"{{application}} {{ctx.app.email}} {{ctx.approved_by}}\\n")
    return "Granted"
"""
GRANT_TO_OPERATOR = f"Salesforce admin requester@example.com {OPERATOR_USER_ID}"


async def request_access(harness, *references, channel_id=HELP_CHANNEL_ID, **settings):
    await harness.start(CONFIG | settings, TOOLS_TEMPLATE.format(references=json.dumps(references)))
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("grant_access", application="Salesforce admin"), "That is settled."
    )
    return await harness.start_thread("I need Salesforce admin.", channel_id=channel_id)


def get_direct_messages(harness, user_id):
    return harness.slack.get_top_level_messages(harness.slack.open_dm(user_id))


def read_grants(harness):
    path = harness.desk_directory / "grants"
    return path.read_text().splitlines() if path.exists() else []


async def test_approval_by_dm_survives_a_restart_and_runs_the_tool_once(unstarted_harness):
    harness = unstarted_harness
    harness.slack.inject_fault("chat.postMessage", "lost", channel=harness.slack.open_dm(OPERATOR_USER_ID))
    group_id = harness.slack.add_user_group([COLLEAGUE_USER_ID, REQUESTER_USER_ID])
    thread = await request_access(harness, "ops@example.com", "nobody@example.com", group_id, OPERATOR_USER_ID)
    await harness.advance_clock(5)
    (request,) = get_direct_messages(harness, OPERATOR_USER_ID)
    assert f"<@{REQUESTER_USER_ID}>" in get_visible_text(request)
    assert '{"application": "Salesforce admin"}' in get_visible_text(request)
    assert (get_direct_messages(harness, REQUESTER_USER_ID), harness.get_cards()) == ([], [])
    assert "Waiting for approval" in await open_home(harness, REQUESTER_USER_ID)

    await harness.restart(CONFIG, TOOLS_TEMPLATE.format(references=[]))
    await harness.click_button(STAFF_USER_ID, request, "Approve")
    assert read_grants(harness) == []
    await asyncio.gather(*(harness.click_button(OPERATOR_USER_ID, request, "Approve") for _ in range(2)))

    assert read_grants(harness) == [GRANT_TO_OPERATOR]
    assert "That is settled." in harness.get_reply_texts(thread)[-1]
    for user_id in (OPERATOR_USER_ID, COLLEAGUE_USER_ID):
        (message,) = get_direct_messages(harness, user_id)
        assert f"<@{OPERATOR_USER_ID}> approved" in get_visible_text(message)
        assert get_button_labels(message) == []


async def test_denial_needs_a_reason_which_the_agent_reads(unstarted_harness):
    harness = unstarted_harness
    await request_access(harness, OPERATOR_USER_ID)
    await harness.click_button(OPERATOR_USER_ID, get_direct_messages(harness, OPERATOR_USER_ID)[0], "Deny")
    assert await harness.slack.submit_form(OPERATOR_USER_ID, {"reason": " "}) == {"reason": "Give a reason first."}
    await harness.slack.submit_form(OPERATOR_USER_ID, {"reason": "Read-only is enough."})
    await harness.wait_until_idle()

    assert "Read-only is enough." in harness.get_prompt()
    (outcome,) = get_direct_messages(harness, OPERATOR_USER_ID)
    assert "In a thread from Requester\nReason: Read-only is enough." in get_visible_text(outcome)
    assert read_grants(harness) == []


async def test_approver_must_see_a_later_message_before_approving(unstarted_harness):
    harness = unstarted_harness
    thread = await request_access(harness, OPERATOR_USER_ID)
    (stale_request,) = get_direct_messages(harness, OPERATOR_USER_ID)
    await harness.send_reply(thread, "Only for one week.")
    await harness.click_button(OPERATOR_USER_ID, stale_request, "Approve")
    assert read_grants(harness) == []

    (request,) = get_direct_messages(harness, OPERATOR_USER_ID)
    assert "Only for one week." in get_visible_text(request)
    await harness.click_button(OPERATOR_USER_ID, request, "Approve")
    assert read_grants(harness) == [GRANT_TO_OPERATOR]


async def test_queue_is_paged_and_cannot_approve_if_no_approver_is_reachable(unstarted_harness):
    harness = unstarted_harness
    harness.slack.deactivated_user_ids.add(COLLEAGUE_USER_ID)
    harness.slack.app.scopes.remove("users:read.email")
    await request_access(harness, REQUESTER_USER_ID, COLLEAGUE_USER_ID, BOT_USER_ID, "S0UNKNOWN", "ops@example.com")

    assert "no approver could be reached" in get_visible_text(harness.get_card())
    assert "Approve" not in get_button_labels(harness.get_card())
    assert harness.slack.rejected_calls.pop().method == "users.lookupByEmail"


@pytest.mark.parametrize("is_taken_over", [False, True])
async def test_timeout_pages_the_queue_and_approver_can_decide_until_staff_take_over(unstarted_harness, is_taken_over):
    harness = unstarted_harness
    await request_access(harness, OPERATOR_USER_ID)
    (request,) = get_direct_messages(harness, OPERATOR_USER_ID)
    await harness.advance_clock(2 * DAY + 1)
    assert "no approver has answered" in get_visible_text(harness.get_card())
    assert read_grants(harness) == []

    if is_taken_over:
        await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
        assert "withdrawn" in get_visible_text(harness.slack.get_current_message(request))
    await harness.click_button(OPERATOR_USER_ID, request, "Approve")
    assert read_grants(harness) == ([] if is_taken_over else [GRANT_TO_OPERATOR])


@pytest.mark.parametrize(("label", "expected_event"), [("Approve", "approved"), ("Deny", "denied")])
async def test_decision_is_a_webhook_event(unstarted_harness, label, expected_event):
    harness, payloads = unstarted_harness, []

    async def receive_webhook(request):
        payloads.append(await request.json())
        return web.Response()

    async with AsyncExitStack() as stack:
        os.environ["HOOK_SECRET"] = "secret"
        url = await start_loopback_server([web.post("/", receive_webhook)], 0, stack)
        webhook = {"url": url, "secret_env": "HOOK_SECRET", "events": ["approved", "denied"]}
        await request_access(harness, OPERATOR_USER_ID, webhooks=[webhook])
        await harness.click_button(OPERATOR_USER_ID, get_direct_messages(harness, OPERATOR_USER_ID)[0], label)
        if label == "Deny":
            await harness.slack.submit_form(OPERATOR_USER_ID, {"reason": "No."})
            await harness.wait_until_idle()

    assert [(payload["event"], payload["tool"], payload["approver"]) for payload in payloads] == [
        (expected_event, "grant_access", OPERATOR_USER_ID)
    ]


async def test_approver_is_told_of_an_edit_without_its_text(unstarted_harness):
    harness = unstarted_harness
    thread = await request_access(harness, OPERATOR_USER_ID)
    assert "edited" not in get_visible_text(*get_direct_messages(harness, OPERATOR_USER_ID))

    await harness.slack.edit_message(thread, "No longer needed.")
    await harness.wait_until_idle()

    text = get_visible_text(*get_direct_messages(harness, OPERATOR_USER_ID))
    assert "edited or deleted a message" in text and "No longer needed." not in text


async def test_requester_whose_top_level_dm_starts_a_new_request_is_told_that_the_approval_still_waits(
    unstarted_harness,
):
    harness, channel_id = unstarted_harness, unstarted_harness.slack.open_dm(REQUESTER_USER_ID)
    await request_access(harness, OPERATOR_USER_ID, channel_id=channel_id)

    await harness.start_thread("Never mind, cancel it.", channel_id=channel_id)

    assert "still awaits approval" in harness.get_ephemeral_texts(REQUESTER_USER_ID)[-1]

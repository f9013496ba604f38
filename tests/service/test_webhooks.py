"""Webhooks for escalations, claims and resolutions."""

import asyncio
import hashlib
import hmac
import json
import os
from contextlib import AsyncExitStack
from functools import partial

import aiohttp
import pytest
from aiohttp import web

from bot.errors import SetupError
from bot.sandbox import HELP_CHANNEL_ID, REQUESTER_USER_ID, STAFF_USER_ID
from bot.sandbox.loopback import start_loopback_server
from tests.harness import ESCALATE_TO_HUMAN


@pytest.fixture
async def receiver(unstarted_harness):
    """A webhook receiver that verifies signatures as documented, and first returns the statuses in `failures`."""
    received, failures = [], []

    async def receive(request):
        body, headers = await request.read(), request.headers
        signed = headers["X-Switchboard-Timestamp"].encode() + b"." + body
        assert headers["X-Switchboard-Signature"] == "v1=" + hmac.new(b"hush", signed, hashlib.sha256).hexdigest()
        received.append(json.loads(body))
        return web.Response(status=failures.pop() if failures else 204)

    async with AsyncExitStack() as stack:
        os.environ["HOOK_SECRET"] = "hush"
        url = await start_loopback_server([web.post("/", receive)], 0, stack)
        await unstarted_harness.start({"webhooks": [{"url": url, "secret_env": "HOOK_SECRET"}]})
        yield received, failures


async def test_webhooks_are_signed_and_ordered_and_retry_reuses_id(unstarted_harness, receiver):
    harness, (received, failures) = unstarted_harness, receiver
    failures.append(503)
    await harness.create_escalated_thread("Get me a person.")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")

    assert [payload["event"] for payload in received] == ["escalated", "escalated", "claimed", "resolved"]
    assert received[0] == received[1]
    assert (received[0]["request"], received[2]["holder"]) == ("Get me a person.", STAFF_USER_ID)


async def test_dm_text_is_excluded_from_webhooks(unstarted_harness, receiver):
    await unstarted_harness.create_escalated_thread(
        "My zebra.", channel_id=unstarted_harness.slack.open_dm(REQUESTER_USER_ID)
    )

    (sent,) = receiver[0]
    assert (sent["request"], sent["reason"], sent["requester"]) == ("", "", REQUESTER_USER_ID)


async def test_missing_webhook_secret_prevents_startup(unstarted_harness):
    with pytest.raises(SetupError, match="HOOK_SECRET is not set"):
        await unstarted_harness.start({"webhooks": [{"url": "http://127.0.0.1/", "secret_env": "HOOK_SECRET"}]})


@pytest.mark.parametrize("is_removed", [False, True])
async def test_queued_payload_goes_only_to_its_own_endpoint_after_the_list_changes(unstarted_harness, is_removed):
    paths, statuses = [], [503]

    async def receive(request):
        paths.append(request.path)
        return web.Response(status=statuses[-1])

    async with AsyncExitStack() as stack:
        os.environ["HOOK_SECRET"] = "hush"
        url = await start_loopback_server([web.post("/{name}", receive)], 0, stack)
        own, other = ({"url": f"{url}/{name}", "secret_env": "HOOK_SECRET"} for name in ("own", "other"))
        await unstarted_harness.start({"webhooks": [own]})
        unstarted_harness.queue_model_replies(ESCALATE_TO_HUMAN)
        await unstarted_harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Get me a person.")
        await unstarted_harness.slack.wait_until(lambda: unstarted_harness.get_cards() and paths)
        await unstarted_harness.stop()
        paths.clear()
        statuses.append(204)
        await unstarted_harness.start({"webhooks": [other] if is_removed else [other, own]})
        await unstarted_harness.advance_clock(60)

    assert paths == ([] if is_removed else ["/own"])


async def test_text_stays_out_of_webhooks_once_its_channel_is_private(unstarted_harness, receiver):
    await unstarted_harness.create_escalated_thread("My zebra.")
    unstarted_harness.slack.make_private(HELP_CHANNEL_ID)
    await unstarted_harness.restart(
        {"webhooks": [unstarted_harness.services[0].desk.config.webhooks[0].model_dump(mode="json")]}
    )
    await unstarted_harness.click_button(STAFF_USER_ID, unstarted_harness.get_card(), "Resolve")

    assert [payload["request"] for payload in receiver[0]] == ["My zebra.", ""]


async def test_stalled_endpoint_does_not_use_the_connections_for_slack(unstarted_harness, monkeypatch):
    harness, stalled_requests = unstarted_harness, []
    monkeypatch.setattr("aiohttp.client.TCPConnector", partial(aiohttp.TCPConnector, limit=2))  # The default pool.

    async def stall_request(request):
        stalled_requests.append(request)
        await asyncio.Future()

    async with AsyncExitStack() as stack:
        os.environ["HOOK_SECRET"] = "hush"
        url = await start_loopback_server([web.post("/{name}", stall_request)], 0, stack)
        await harness.start({"webhooks": [{"url": f"{url}/{name}", "secret_env": "HOOK_SECRET"} for name in "abc"]})
        harness.queue_model_replies(ESCALATE_TO_HUMAN)
        thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Get me a person.")

        await harness.slack.wait_until(lambda: len(stalled_requests) == 3 and harness.get_bot_messages(thread), 10)
        await harness.stop()

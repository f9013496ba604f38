"""This release resumes the runs in the Redis data and Slack messages that 079e47b wrote."""

import asyncio
import json
import os
import time
from contextlib import AsyncExitStack
from copy import deepcopy

import pytest
import yaml
from aiohttp import web

from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.engine.repository import fetch_run
from bot.sandbox import OPERATOR_USER_ID, SECOND_STAFF_USER_ID, STAFF_USER_ID, SUPPORT_CHANNEL_ID, get_visible_text
from bot.sandbox.loopback import start_loopback_server
from bot.sandbox.slack.directory import User
from tests.dashboard.helpers import wait_for_feed
from tests.format1.recording import RECORDING
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply
from tests.processes import wait_until

THREADS = RECORDING["threads"]
MODEL_REPLY = "An answer after the upgrade."


@pytest.fixture
def webhook_payloads():
    return []


@pytest.fixture
async def upgraded_harness(unstarted_harness, webhook_payloads, monkeypatch):
    """A worker of this release, started 30 seconds after the recording ended."""
    harness, slack = unstarted_harness, unstarted_harness.slack
    for command in RECORDING["redis"]:
        await harness.store._redis.execute_command(*command)
    for user_id, name in RECORDING["users"].items():
        slack.users.setdefault(user_id, User(user_id, name))
    for channel_id, fields in deepcopy(RECORDING["channels"]).items():
        if channel_id.startswith("D"):
            slack.open_dm(f"U{channel_id[1:]}")
        vars(slack.channels[channel_id]).update(fields)
    slack.forms.update(deepcopy(RECORDING["forms"]))
    harness.clock_offset_seconds = RECORDING["now"] + 30 - time.time()
    slack.advance_clock(harness.clock_offset_seconds)
    harness.model.respond = lambda request: MODEL_REPLY

    async def receive_webhook(request):
        webhook_payloads.append(await request.json())
        return web.Response(status=204)

    async with AsyncExitStack() as stack:
        os.environ["HOOK_SECRET"] = "secret"
        url = await start_loopback_server([web.post("/", receive_webhook)], 0, stack)
        monkeypatch.setattr("tests.harness.DESK_CONFIG", yaml.safe_load(RECORDING["desk"].replace("WEBHOOK_URL", url)))
        monkeypatch.setattr("tests.harness.TOOLS_SOURCE", RECORDING["tools"])
        await harness.start()
        await harness.wait_until_idle()
        yield harness


def get_recorded_card(name):
    return RECORDING["channels"][SUPPORT_CHANNEL_ID]["messages"][THREADS[name]["card"]]


def count_replies(harness, name, text):
    return sum(text in reply for reply in harness.get_reply_texts(THREADS[name]))


def find_cards(harness, name):
    return [card for card in harness.get_cards() if f"A question about {name}." in get_visible_text(card)]


async def test_unfinished_work_completes_once(upgraded_harness, webhook_payloads):
    await upgraded_harness.advance_clock(60)

    assert count_replies(upgraded_harness, "unsent_answer", "An unsent answer.") == 1
    assert count_replies(upgraded_harness, "unread", MODEL_REPLY) == 1
    assert count_replies(upgraded_harness, "outage", MODEL_REPLY) == 1
    assert len(find_cards(upgraded_harness, "unsent_page")) == 1
    assert [payload["request"] for payload in webhook_payloads].count("A question about unsent_page.") == 1
    assert len(find_cards(upgraded_harness, "tool")) == 1
    assert not (upgraded_harness.desk_directory / "orders").exists()
    assert (
        sum(
            get_visible_text(post).count("A question about unsent_answer.")
            for post in await wait_for_feed(upgraded_harness)
        )
        == 1
    )
    for name in ("quiet", "resolved", "returned", "answered", "waiting", "held", "approval", "draft"):
        assert count_replies(upgraded_harness, name, MODEL_REPLY) == 0


async def test_recorded_controls_and_forms_work(upgraded_harness):
    slack = upgraded_harness.slack
    await upgraded_harness.click_button(STAFF_USER_ID, get_recorded_card("approval"), "Approve")
    await upgraded_harness.click_button(STAFF_USER_ID, get_recorded_card("approval"), "Approve")
    assert upgraded_harness.get_refunds() == ["INV-1190 49.5"]

    await slack.submit_form(STAFF_USER_ID, {"reply": "From an open form."})
    await slack.submit_form(SECOND_STAFF_USER_ID, {"reply": "An edited draft."})
    await upgraded_harness.wait_until_idle()
    assert count_replies(upgraded_harness, "held", "From an open form.") == 1
    assert count_replies(upgraded_harness, "draft", "An edited draft.") == 1

    await slack.select_option(STAFF_USER_ID, get_recorded_card("waiting"), "Give to a specialist", "billing")
    await upgraded_harness.wait_until_idle()
    assert count_replies(upgraded_harness, "waiting", MODEL_REPLY) == 1

    row = [
        post for post in await wait_for_feed(upgraded_harness) if "A question about answered." in get_visible_text(post)
    ][-1]
    await slack.select_option(OPERATOR_USER_ID, slack.get_form(OPERATOR_USER_ID), "Wrong team", "technical")
    await upgraded_harness.wait_until_idle()
    assert "Technical team" in upgraded_harness.get_reply_texts(THREADS["answered"])[-1]
    await slack.click_button(OPERATOR_USER_ID, row, "Why?")
    assert "The requester wrote" in get_visible_text(slack.get_form(OPERATOR_USER_ID))


@pytest.mark.parametrize(
    "clicks",
    [
        [
            ("waiting", "Take over", {"kind": "moved", "move": "claim"}),
            ("approval", "Deny", {"kind": "decided", "approved": False}),
            ("draft", "Send", {"kind": "queued"}),
            ("held", "Hand back", {"kind": "moved", "move": "hand_back"}),
            ("answered", "This helped", {"kind": "rated", "helped": True}),
        ],
        [
            ("waiting", "Pass to a colleague", {"kind": "moved", "holder": SECOND_STAFF_USER_ID}),
            ("draft", "Drop", {"kind": "moved", "holder": STAFF_USER_ID}),
            ("held", "Resolve", {"kind": "moved", "move": "resolve"}),
            ("answered", "No", {"kind": "rated", "helped": False}),
            ("quiet", "Talk to a person", {"kind": "carded", "cause": "asked"}),
        ],
    ],
)
async def test_recorded_buttons_record_their_events(upgraded_harness, clicks):
    for name, label, expected_fields in clicks:
        thread = THREADS[name]
        run_id = f"{thread['channel']}:{thread['ts']}"
        entry_count = len(await upgraded_harness.store.read_log(run_id))
        if not thread["card"]:
            await upgraded_harness.click_button(thread["user"], upgraded_harness.get_bot_messages(thread)[-1], label)
        elif label == "Pass to a colleague":
            await upgraded_harness.slack.select_option(
                STAFF_USER_ID, get_recorded_card(name), label, SECOND_STAFF_USER_ID
            )
        else:
            await upgraded_harness.click_button(STAFF_USER_ID, get_recorded_card(name), label)
        await upgraded_harness.wait_until_idle()

        events = [json.loads(raw)["event"] for raw in await upgraded_harness.store.read_log(run_id, entry_count)]
        assert any(expected_fields.items() <= event.items() for event in events), label
        if label == "Send":
            assert count_replies(upgraded_harness, name, "A draft.") == 1


async def test_released_starter_desk_loads_and_answers(unstarted_harness, monkeypatch):
    files = RECORDING["starter"]
    for name, content in files.items():
        path = unstarted_harness.desk_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(path.write_text, content, "utf-8")
    monkeypatch.setattr("tests.harness.write_desk", lambda directory, *_: directory)
    await unstarted_harness.start()
    lookup = build_tool_call_reply("lookup_invoice", invoice_id="INV-1190")

    def respond(request):
        if "lookup_invoice" not in request.tools:
            return TRANSFER_TO_BILLING
        return MODEL_REPLY if "lookup_invoice" in json.dumps(request.messages) else lookup

    unstarted_harness.model.respond = respond
    thread = await unstarted_harness.start_thread()

    log = await unstarted_harness.store.read_log(f"{thread['channel']}:{thread['ts']}")
    events = [json.loads(raw)["event"] for raw in log]
    assert [event for event in events if event["kind"] == "stopped"] == []
    assert [(e["name"], e["failed"]) for e in events if e["kind"] == "tool_returned"] == [("lookup_invoice", False)]
    assert MODEL_REPLY in unstarted_harness.get_reply_texts(thread)[-1]


async def test_idle_runs_that_are_with_staff_join_the_new_indexes(upgraded_harness):
    store = upgraded_harness.store
    runs = [await fetch_run(store, run_id) async for run_id in store.iterate_run_ids()]
    unassigned_ids = {run.id for run in runs if run.is_with_staff and not run.ownership.assignee_id}

    async def are_all_indexed():
        return set((await store.query_index(f"unassigned:{DEFAULT_QUEUE_NAME}"))[0]) == unassigned_ids

    assert unassigned_ids
    await wait_until(are_all_indexed, timeout=20)

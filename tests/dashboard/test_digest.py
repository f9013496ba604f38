import asyncio
import json
import math
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from bot.dashboard.jobs import digest
from bot.sandbox import (
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    get_visible_text,
)
from handoff import Retrieval, RetrievedText
from tests.dashboard.helpers import get_dashboard_messages, wait_for_feed, wait_for_next_digest
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING
from tests.privacy.helpers import erase_thread
from tests.redis_server import get_client


async def test_digest_is_posted_once_with_chart_and_misroutes(harness):
    await harness.start()
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Which invoice?", "Restart it.")
    await harness.start_thread()
    await harness.slack.select_option(OPERATOR_USER_ID, (await wait_for_feed(harness))[0], "Wrong team", "technical")
    await harness.wait_until_idle()
    await wait_for_feed(harness)
    harness.slack.inject_fault("chat.postMessage", "lost", channel=DASHBOARD_CHANNEL_ID)

    (message,) = await wait_for_next_digest(harness)
    async with asyncio.timeout(20):  # until a worker has found the post whose response was lost
        state = f"sb:{{dashboard}}:{DASHBOARD_CHANNEL_ID}:digest:state"
        while len(set(await get_client(harness.store).hmget(state, ["done", "charted"]))) > 1:
            await asyncio.sleep(0.01)

    assert get_dashboard_messages(harness, "digest") == [message]
    assert "1 × went to Billing team, belonged to Technical team" in get_visible_text(message)
    assert harness.slack.files[message["blocks"][1]["slack_file"]["id"]].content.startswith(b"\x89PNG")


async def test_digest_is_posted_without_chart_when_upload_fails(harness, disabled_chart):
    harness.slack.inject_fault("files.getUploadURLExternal", "missing_scope", math.inf)
    harness.queue_model_replies("Hello!")
    await harness.start_thread()

    (message,) = await wait_for_next_digest(harness)

    assert "image" not in [block["type"] for block in message["blocks"]]


async def test_digest_lists_knowledge_gaps_except_private_deleted_or_erased(harness, disabled_chart):
    def recall(question, ctx):
        return RetrievedText("...", Retrieval(coverage="covered" if "invoice" in question else "uncovered"))

    harness.services[0].desk.team.agents["billing"].recall = recall
    harness.queue_model_replies(*[TRANSFER_TO_BILLING, "I am not sure."] * 6)
    await harness.start_thread("Can I pay in gold?")
    await harness.start_thread("can I pay in  gold", user_id=COLLEAGUE_USER_ID)
    await harness.start_thread("Where is my invoice?", user_id=OPERATOR_USER_ID)
    await harness.start_thread("PRIVATE", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    await harness.slack.delete_user_message(await harness.start_thread("DELETED", user_id=STAFF_USER_ID))
    await harness.wait_until_idle()
    forgotten = await harness.start_thread("FORGOTTEN", user_id=STAFF_USER_ID)
    await erase_thread(harness.store, f"{HELP_CHANNEL_ID}:{forgotten['ts']}")

    (message,) = await wait_for_next_digest(harness)

    assert "no knowledge page covered: 5" in get_visible_text(message)
    assert "2 × can I pay in gold" in get_visible_text(message)
    assert "3 not listed: private, deleted, erased" in get_visible_text(message)
    assert not [word for word in ("invoice", "PRIVATE", "DELETED", "FORGOTTEN") if word in json.dumps(message)]


async def test_weekly_digest_follows_local_sunday_with_chart_and_team_rows(unstarted_harness):
    harness, time_zone = unstarted_harness, ZoneInfo("Pacific/Kiritimati")  # 14 hours ahead of UTC.
    now = datetime.now(time_zone)
    monday = datetime.combine(now.date() + timedelta(days=14 - now.weekday()), time(), time_zone)
    await harness.start({"hours": {"time_zone": time_zone.key}})
    await harness.advance_clock(monday.timestamp() - harness.store.clock() - 600)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.")
    await harness.start_thread()
    assert not get_dashboard_messages(harness, "weekly")

    await harness.advance_clock(600 + digest.GRACE_PERIOD_SECONDS)
    (message,) = await harness.slack.wait_until(lambda: get_dashboard_messages(harness, "weekly"), 60)

    first_day, last_day = (monday.date() - timedelta(days=count) for count in (7, 1))
    assert f"{first_day} to {last_day} (Pacific/Kiritimati)" in get_visible_text(message)
    assert "*Billing team*  Requests: 1" in get_visible_text(message)
    assert harness.slack.files[message["blocks"][1]["slack_file"]["id"]].content.startswith(b"\x89PNG")


@pytest.mark.parametrize(("argument", "title"), [("", "Digest for"), ("week", "Weekly digest for")])
async def test_digest_command_shows_the_current_period_only_to_the_caller(harness, disabled_chart, argument, title):
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.start_thread("Where do I park?")
    command = f"/switchboard digest {argument}"
    assert "Only members" in await harness.slack.run_command(REQUESTER_USER_ID, HELP_CHANNEL_ID, command)
    assert "Usage" in await harness.slack.run_command(OPERATOR_USER_ID, DASHBOARD_CHANNEL_ID, command + " year")

    await harness.slack.run_command(OPERATOR_USER_ID, DASHBOARD_CHANNEL_ID, command)

    (text,) = await harness.slack.wait_until(
        lambda: [text for text in harness.get_ephemeral_texts(OPERATOR_USER_ID) if title in text], 20
    )
    assert "1 × Where do I park?" in text
    assert [file.content for file in harness.slack.files.values()] == [b"an image"]
    assert not get_dashboard_messages(harness, "digest")

import json

import pytest

from bot.cli.commands.report import print_report
from bot.cli.commands.show import print_run_trace
from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    get_visible_text,
)
from handoff import Retrieval, RetrievedText
from tests.dashboard.helpers import read_total_counters, wait_for_feed, wait_for_next_digest
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply
from tests.privacy.helpers import erase_thread
from tests.redis_server import get_client

MEMBER_USER_ID = COLLEAGUE_USER_ID
PRIVATE_DESK = {
    "queues": {"people": {"channel": "#people", "private": True}},
    "agents": {"billing": {"queue": "people"}},
}


@pytest.fixture
async def harness(unstarted_harness):
    slack = unstarted_harness.slack
    slack.add_channel("people", [MEMBER_USER_ID, BOT_USER_ID], private=True)
    slack.channels[DASHBOARD_CHANNEL_ID].members.add(MEMBER_USER_ID)
    return unstarted_harness


async def start_private_thread(harness, is_dm=True):
    service = await harness.start(PRIVATE_DESK)
    service.desk.team.agents["billing"].recall = lambda *_: RetrievedText("SECRET", Retrieval(coverage="uncovered"))
    transfer = build_tool_call_reply("transfer_to_billing", reason="SECRET")
    harness.queue_model_replies(transfer, build_tool_call_reply("lookup_invoice", SECRET=1), "SECRET answer.")
    channel_id = harness.slack.open_dm(REQUESTER_USER_ID) if is_dm else HELP_CHANNEL_ID
    return await harness.start_thread("SECRET question", channel_id=channel_id)


async def open_trace(harness, user_id, post):
    await harness.slack.click_button(user_id, post, "Why?")
    return harness.slack.get_form(user_id)


@pytest.mark.parametrize("is_dm", [True, False])
async def test_only_counts_and_route_leave_private_queue(harness, disabled_chart, capsys, is_dm):
    thread = await start_private_thread(harness, is_dm)
    post = (await wait_for_feed(harness))[0]
    modals = [await open_trace(harness, user_id, post) for user_id in (OPERATOR_USER_ID, STAFF_USER_ID)]
    await wait_for_next_digest(harness)
    capsys.readouterr()
    await print_run_trace(harness.slack.get_permalink(thread), harness.desk_directory)
    await print_report(harness.desk_directory, "1d", "", "team", "csv", list_gaps=True)

    posts = harness.slack.get_top_level_messages(DASHBOARD_CHANNEL_ID)
    output = json.dumps([posts, modals]) + capsys.readouterr().out
    identifiers = [thread["ts"], thread["ts"].replace(".", ""), harness.slack.open_dm(REQUESTER_USER_ID)]
    assert [text for text in ("SECRET", "lookup_invoice", REQUESTER_USER_ID, *identifiers) if text in output] == []
    assert "Triage → Billing team" in get_visible_text(post)
    assert all("Triage → Billing team" in get_visible_text(modal) for modal in modals)
    assert "SECRET question" in get_visible_text(await open_trace(harness, MEMBER_USER_ID, post))
    counters = await read_total_counters(harness)
    assert counters["thread",] == counters["team_request",] == counters["ended", "went_quiet"] == 1


async def test_only_queue_members_can_use_wrong_team(harness):
    thread = await start_private_thread(harness)
    (post,) = await wait_for_feed(harness)

    await harness.slack.select_option(STAFF_USER_ID, post, "Wrong team", "technical")
    await harness.wait_until_idle()
    assert (await harness.load_run(thread)).next_agent == "billing"
    assert harness.get_ephemeral_texts(STAFF_USER_ID) == ["Only members of this request's queue can correct it."]

    await harness.slack.select_option(MEMBER_USER_ID, post, "Wrong team", "technical")
    await harness.wait_until_idle()
    assert (await harness.load_run(thread)).next_agent == "technical"
    assert "SECRET" not in json.dumps(await wait_for_feed(harness))


async def test_making_team_private_covers_its_earlier_threads(harness):
    await harness.start()
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Done.")
    await harness.start_thread("SECRET")
    (post,) = await wait_for_feed(harness)
    await harness.restart(PRIVATE_DESK)

    modal = json.dumps(await open_trace(harness, STAFF_USER_ID, post))

    assert "private queue" in modal and "SECRET" not in modal and "Billing" not in modal


async def test_dm_that_no_team_has_yet_shows_no_text_to_default_queue(harness):
    await harness.start(PRIVATE_DESK)
    harness.queue_model_replies("Which team is this for?")
    await harness.start_thread("SECRET", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))

    assert "SECRET" not in json.dumps(await open_trace(harness, STAFF_USER_ID, (await wait_for_feed(harness))[0]))


async def test_erasure_removes_alias_of_run(harness):
    thread = await start_private_thread(harness)
    (post,) = await wait_for_feed(harness)
    assert await get_client(harness.store).keys("*feed_alias")

    await erase_thread(harness.store, f"{thread['channel']}:{thread['ts']}")
    await harness.click_button(MEMBER_USER_ID, post, "Why?")

    assert not await get_client(harness.store).keys("*feed_alias")
    assert harness.get_ephemeral_texts(MEMBER_USER_ID) == ["This thread is no longer stored."]

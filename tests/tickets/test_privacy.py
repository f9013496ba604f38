"""Private queues, `forget` and `doctor`, on a desk with a tracker."""

import pytest

from bot.cli.commands.doctor.context import DoctorContext
from bot.cli.commands.doctor.trackers import check_trackers
from bot.cli.commands.forget import ERASABLE_PROJECTIONS
from bot.desk.file import DeskFile
from bot.privacy.erasure import Eraser
from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    get_visible_text,
)
from bot.settings import Settings
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.service.queue_desk import submit_menu_form
from tests.tickets.helpers import get_card_notes, wait_for, wait_for_polls
from tests.tickets.sites import create_fake

TRANSFER_TO_TECHNICAL = build_tool_call_reply("transfer_to_technical", reason="personal")


@pytest.fixture
def private_queue_changes(harness):
    """The technical agent belongs to a private queue."""
    channel_id = harness.slack.add_channel("people-staff", [BOT_USER_ID, SECOND_STAFF_USER_ID], private=True)
    return {
        "queues": {"people": {"channel": channel_id, "private": True}},
        "agents": {"technical": {"queue": "people"}},
    }


def get_all_text(fake):
    return repr(list(fake.tickets.values()))


async def test_private_queue_does_not_inherit_the_tracker(harness, start_tracker, private_queue_changes):
    fake = await start_tracker(desk_changes=private_queue_changes)
    harness.queue_model_replies(TRANSFER_TO_TECHNICAL, ESCALATE_TO_HUMAN)
    thread = await harness.start_thread("About my salary.", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    assert (await harness.load_run(thread)).open_card.queue_name == "people"
    assert not fake.tickets


async def test_dm_that_no_team_has_yet_gets_no_ticket(harness, start_tracker, private_queue_changes):
    fake = await start_tracker(desk_changes=private_queue_changes)
    thread = await harness.create_escalated_thread("My salary.", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    assert (await harness.load_run(thread)).queue.is_text_withheld
    assert not fake.tickets


async def test_message_that_moves_a_thread_to_a_private_queue_goes_only_to_that_queues_tracker(
    harness, start_tracker, private_queue_changes
):
    async with create_fake("github") as private_fake:
        private_queue_changes["queues"]["people"]["tracker"] = private_fake.get_config() | {"create": "on_escalation"}
        fake = await start_tracker(desk_changes=private_queue_changes)
        harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN)
        thread = await harness.start_thread("An invoice.", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
        await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
        harness.queue_model_replies(TRANSFER_TO_TECHNICAL, ESCALATE_TO_HUMAN)
        await harness.send_reply(thread, "Now about my salary.")
        fake.add_comment(fake.tickets[1], "Written in the old ticket.")
        await wait_for_polls(harness, fake)

    assert "salary" not in get_all_text(fake)
    assert (len(fake.tickets), fake.tickets[1].status) == (1, "closed")
    assert "Now about my salary." in get_all_text(private_fake)
    assert "old ticket" not in str(await harness.store.read_log(f"{thread['channel']}:{thread['ts']}"))


async def test_card_that_leaves_a_private_queue_takes_neither_its_history_nor_its_tickets_comments(
    harness, start_tracker, private_queue_changes
):
    async with create_fake("github") as private_fake:
        section = private_fake.get_config() | {"create": "on_escalation", "poll_interval": "0.1s"}
        private_queue_changes["queues"]["people"]["tracker"] = section
        fake = await start_tracker(desk_changes=private_queue_changes)
        harness.queue_model_replies(TRANSFER_TO_TECHNICAL, ESCALATE_TO_HUMAN)
        thread = await harness.start_thread("About my salary.", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
        await harness.send_reply(thread, "I also need a badge.")
        [card] = harness.slack.get_top_level_messages(private_queue_changes["queues"]["people"]["channel"])
        values = {"choice": "default", "note": "A badge.", "shared_content": "nothing"}
        await submit_menu_form(harness, SECOND_STAFF_USER_ID, card, "Move to queue", **values)
        private_fake.add_comment(private_fake.tickets[1], "The salary is too low.")
        await harness.send_reply(thread, "Any news on the badge?")
        await wait_for_polls(harness, private_fake)

    assert "Any news" in get_all_text(fake)
    assert "Any news" not in get_all_text(private_fake)
    assert "salary" not in get_all_text(fake) + get_visible_text(harness.get_card()) + get_card_notes(harness)


@pytest.mark.parametrize("user_id", [COLLEAGUE_USER_ID, SECOND_STAFF_USER_ID])
async def test_forget_removes_a_participant_from_ticket_items_and_sync_continues(harness, start_tracker, user_id):
    fake = await start_tracker()
    thread = await harness.create_escalated_thread()
    target = thread if user_id == COLLEAGUE_USER_ID else harness.get_card()
    await harness.send_reply(target, "confidential " * 1_000, user_id)
    assert "confidential" in get_all_text(fake)

    eraser, run_id = Eraser(harness.store, ERASABLE_PROJECTIONS), f"{thread['channel']}:{thread['ts']}"
    assert await eraser.find_user_runs(user_id) == {run_id}
    await eraser.remove_user_from_run(user_id, run_id)
    log_text = str(await harness.store.read_log(run_id))
    assert not any(text in log_text for text in ("confidential", user_id))
    await harness.advance_clock(5)
    await harness.send_reply(thread, "Still here.")
    assert fake.tickets[1].comments[-1].text.endswith("Still here.")


async def test_forget_erases_every_ticket_key_and_names_the_ticket(harness, start_tracker, redis):
    fake = await start_tracker()
    thread = await harness.create_escalated_thread()
    assert await redis.keys("*ticket[:_]*")
    eraser = Eraser(harness.store, ERASABLE_PROJECTIONS)
    await eraser.erase_thread(f"{thread['channel']}:{thread['ts']}")
    assert eraser.ticket_urls == [f"{fake.url}/agent/tickets/1"]
    assert await redis.keys("*ticket[:_s]*") == []


async def test_doctor_reports_an_expired_token_and_the_tickets_that_wait(harness, start_tracker, redis_server):
    async def list_findings():
        settings = Settings(redis_url=redis_server.url)
        return [finding async for finding in check_trackers(DoctorContext(DeskFile(harness.desk_directory), settings))]

    fake = await start_tracker("jira")
    await harness.create_escalated_thread()
    assert [status for status, _ in await list_findings()] == ["ok"]
    fake.is_token_expired = True
    await wait_for(lambda: "rejected the credentials" in get_visible_text(harness.get_card()))
    (_, token_error), (_, ticket_error) = await list_findings()
    assert "rejected the credentials" in token_error
    assert "fail to sync: 1" in ticket_error

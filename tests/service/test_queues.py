"""Queues, and the rules for private ones, through the real service."""

import pytest

from bot.errors import SetupError
from bot.sandbox import (
    COLLEAGUE_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_button_labels,
    get_visible_text,
)
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.service.queue_desk import TRANSFER_TO_HR, QueueDesk, get_home_lists, open_home, submit_menu_form

COMPLAINT = "Staff A harassed me."


@pytest.fixture
async def desk(unstarted_harness):
    desk = QueueDesk(unstarted_harness)
    await desk.start()
    return desk


async def file_complaint(desk, *model_replies):
    desk.harness.queue_model_replies(TRANSFER_TO_HR, *(model_replies or [ESCALATE_TO_HUMAN]))
    return await desk.harness.start_thread(COMPLAINT, channel_id=desk.dm_channel_id)


async def test_startup_names_each_misconfigured_queue_channel(unstarted_harness):
    queues = {"a": {"channel": "#general"}, "b": {"channel": "#support"}, "c": {"channel": "#missing"}}
    with pytest.raises(SetupError) as error:
        await unstarted_harness.start({"queues": queues})

    assert "The a queue's channel #general is public" in str(error.value)
    assert "#support is both the support channel and the b queue's channel" in str(error.value)
    assert "no channel #missing" in str(error.value)


async def test_only_members_of_the_queue_see_and_operate_its_card(desk):
    harness, thread = desk.harness, await file_complaint(desk)
    assert harness.get_mentions() == ["S0PEOPLE"]
    assert COMPLAINT in get_visible_text(desk.get_hr_card())
    assert COMPLAINT in await open_home(harness, desk.hr_user_id)
    assert COMPLAINT not in await open_home(harness, STAFF_USER_ID)

    await harness.click_button(STAFF_USER_ID, desk.get_hr_card(), "Take over")
    await harness.click_button(STAFF_USER_ID, desk.get_hr_card(), "Reply")
    assert ((await harness.load_run(thread)).ownership.owner, desk.slack.get_form(STAFF_USER_ID)) == ("waiting", None)
    errors = await submit_menu_form(
        harness, desk.hr_user_id, desk.get_hr_card(), "Pass to a colleague", choice=STAFF_USER_ID
    )
    assert "not in this request's queue" in errors["choice"]

    await harness.click_button(desk.hr_user_id, desk.get_hr_card(), "Reply")
    await desk.slack.submit_form(desk.hr_user_id, {"reply": "Let us talk."})
    await harness.send_reply(desk.get_hr_card(), "@Switchboard an internal note", desk.hr_user_id)
    assert "Let us talk." in harness.get_reply_texts(thread)[-1]
    assert len(harness.model.requests) == 2
    assert desk.dump_channel(SUPPORT_CHANNEL_ID) == "[]"


async def test_leaving_the_queue_channel_returns_the_thread_to_waiting(desk):
    thread = await file_complaint(desk)
    await desk.harness.click_button(desk.hr_user_id, desk.get_hr_card(), "Take over")
    await desk.slack.leave_channel(desk.hr_user_id, desk.hr_channel_id)
    await desk.harness.wait_until_idle()

    assert (await desk.harness.load_run(thread)).ownership.owner == "waiting"
    assert COMPLAINT not in await open_home(desk.harness, desk.hr_user_id)


async def test_member_of_another_queue_cannot_claim_by_writing_or_pause_its_agents(desk):
    thread = await desk.harness.create_escalated_thread()
    await desk.harness.send_reply(thread, "I can help.", desk.hr_user_id)
    assert (await desk.harness.load_run(thread)).ownership.owner == "waiting"

    for arguments, expected_text in (("", "Only members"), ("billing", "Only members"), ("hr", "paused for People")):
        response = await desk.slack.run_command(desk.hr_user_id, desk.hr_channel_id, f"/switchboard pause {arguments}")
        assert expected_text in response


@pytest.mark.parametrize("fault", [None, "lost"])
async def test_private_request_in_a_channel_continues_once_in_a_dm(desk, fault):
    harness = desk.harness
    if fault:
        desk.slack.inject_fault("chat.postMessage", fault, channel=desk.dm_channel_id)
    harness.queue_model_replies(TRANSFER_TO_HR, "Tell me what happened.")
    thread = await harness.start_thread(COMPLAINT)
    await harness.advance_clock(5)

    (root,) = desk.slack.get_top_level_messages(desk.dm_channel_id)
    (pointer,) = harness.get_reply_texts(thread)
    assert "direct message" in pointer
    assert "People" not in desk.dump_channel(HELP_CHANNEL_ID)
    assert "Tell me what happened." in harness.get_reply_texts(root)[0]
    assert COMPLAINT in harness.get_prompt()

    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.send_reply(root, "It was on Monday.")
    assert "It was on Monday." in desk.dump_channel(desk.hr_channel_id)


async def test_private_request_pages_its_queue_if_the_app_cannot_open_a_dm(desk):
    desk.slack.app.scopes.remove("im:write")
    desk.harness.queue_model_replies(TRANSFER_TO_HR)
    await desk.harness.start_thread(COMPLAINT)

    assert "missing_scope" in get_visible_text(desk.get_hr_card())
    assert desk.slack.rejected_calls.pop().method == "conversations.open"


async def test_only_the_current_message_follows_a_transfer_out_of_a_private_queue(desk):
    harness, thread = desk.harness, await file_complaint(desk, "I am sorry about the harassment.")
    harness.queue_model_replies(
        build_tool_call_reply("transfer_to_technical", reason="after the harassment", summary="was harassed"),
        ESCALATE_TO_HUMAN,
    )
    await harness.send_reply(thread, "Also, my laptop is broken.")

    for text in (harness.get_prompt(), desk.dump_channel(SUPPORT_CHANNEL_ID), await open_home(harness, STAFF_USER_ID)):
        assert "laptop is broken" in text
        assert "harass" not in text


@pytest.mark.parametrize(
    ("shared_content", "expected_texts"),
    [("nothing", []), ("request", ["new badge"]), ("conversation", [COMPLAINT, "new badge"])],
)
async def test_staff_choose_what_leaves_a_private_queue_with_a_moved_card(desk, shared_content, expected_texts):
    harness, thread = desk.harness, await file_complaint(desk)
    await harness.send_reply(thread, "I also need a new badge.")
    old_card, values = desk.get_hr_card(), {"choice": "default", "note": "Please call them."}
    assert list(await submit_menu_form(harness, desk.hr_user_id, old_card, "Move to queue", **values)) == [
        "shared_content"
    ]
    await desk.slack.submit_form(desk.hr_user_id, values | {"shared_content": shared_content})
    await harness.wait_until_idle()

    channel_text = desk.dump_channel(SUPPORT_CHANNEL_ID)
    assert [text for text in (COMPLAINT, "new badge") if text in channel_text] == expected_texts
    assert "Please call them." in get_visible_text(harness.get_card())
    await harness.click_button(desk.hr_user_id, old_card, "Resolve")
    assert (await harness.load_run(thread)).ownership.owner == "waiting"


@pytest.mark.parametrize("is_dm", [True, False])
async def test_card_moved_to_a_private_queue_shows_nothing_more_in_its_old_queue(desk, is_dm):
    harness = desk.harness
    harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN)
    await harness.start_thread("About my pay.", channel_id=desk.dm_channel_id if is_dm else HELP_CHANNEL_ID)
    old_card = harness.get_card()
    await submit_menu_form(harness, STAFF_USER_ID, old_card, "Move to queue", choice="people")
    await harness.send_reply(desk.slack.get_top_level_messages(desk.dm_channel_id)[0], "My salary is 90k.")
    await desk.slack.select_option(STAFF_USER_ID, old_card, "More", "Draft reply")

    assert "About my pay." in get_visible_text(desk.get_hr_card())
    assert "90k" in desk.dump_channel(desk.hr_channel_id)
    assert "90k" not in desk.dump_channel(SUPPORT_CHANNEL_ID)
    assert "About my pay." not in await open_home(harness, STAFF_USER_ID)
    assert not harness.get_cards()
    if is_dm:
        assert get_visible_text(desk.slack.get_current_message(old_card)) == "This request moved to another queue."
        assert desk.slack.get_form(STAFF_USER_ID) is None


@pytest.mark.parametrize("queue_label", ["People", "General support"])
async def test_unrouted_dm_shows_its_text_only_to_the_queue_that_the_requester_chooses(desk, queue_label):
    harness = desk.harness
    thread = await harness.create_escalated_thread(COMPLAINT, channel_id=desk.dm_channel_id)
    await harness.send_reply(thread, "He harassed me again.")
    await harness.advance_clock(16 * 60)
    assert len(desk.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)) == 2  # The card and a reminder.
    for text in (desk.dump_channel(SUPPORT_CHANNEL_ID), await open_home(harness, STAFF_USER_ID)):
        assert "harassed" not in text
        assert "Requester" not in text

    (notice,) = harness.get_bot_messages(thread)
    assert get_button_labels(notice) == ["General support", "People"]
    await harness.click_button(REQUESTER_USER_ID, notice, queue_label)
    readers = [
        channel_id
        for channel_id in (desk.hr_channel_id, SUPPORT_CHANNEL_ID)
        if "harassed me again" in desk.dump_channel(channel_id)
    ]
    assert readers == [desk.hr_channel_id if queue_label == "People" else SUPPORT_CHANNEL_ID]


async def test_new_dm_does_not_join_a_request_that_the_default_queue_holds(desk):
    harness = desk.harness
    harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN)
    await harness.start_thread(channel_id=desk.dm_channel_id)
    complaint = await file_complaint(desk, "Tell me more.")

    assert "Tell me more." in harness.get_reply_texts(complaint)[0]
    assert "harassed" not in desk.dump_channel(SUPPORT_CHANNEL_ID)


async def test_message_that_stayed_in_a_private_queue_is_ignored_if_slack_delivers_it_again(desk):
    harness = desk.harness
    harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN)
    await harness.start_thread(channel_id=desk.dm_channel_id)
    complaint = await file_complaint(desk)  # Its run is a fork, whose inbox has not seen the Slack event.
    values = {"choice": "default", "shared_content": "nothing", "note": "Please call them."}
    await submit_menu_form(harness, desk.hr_user_id, desk.get_hr_card(), "Move to queue", **values)
    await desk.slack.redeliver_message(complaint)
    await harness.wait_until_idle()

    assert len(harness.get_cards()) == 2
    assert COMPLAINT not in desk.dump_channel(SUPPORT_CHANNEL_ID)


async def test_requester_can_make_a_new_dm_its_own_request_while_staff_hold_another(harness):
    channel_id = harness.slack.open_dm(COLLEAGUE_USER_ID)
    options = {"user_id": COLLEAGUE_USER_ID, "channel_id": channel_id}
    first_thread = await harness.create_escalated_thread("My laptop is broken.", **options)
    await harness.reply_from_card(STAFF_USER_ID, "Bring it in.")
    second_thread = await harness.start_thread("What is the wifi password?", **options)

    harness.queue_model_replies("It is on the wall.", "On the second floor.")
    (offer,) = harness.slack.get_ephemeral_messages(COLLEAGUE_USER_ID)
    for _ in range(2):
        await harness.click_button(COLLEAGUE_USER_ID, offer, "Make it a new request")
    await harness.send_reply(second_thread, "Which wall?", COLLEAGUE_USER_ID)

    first_answer, second_answer = harness.get_reply_texts(second_thread)
    assert "on the wall" in first_answer
    assert "second floor" in second_answer
    first_run = await harness.load_run(first_thread)
    assert (first_run.ownership.assignee_id, first_run.is_reply_owed) == (STAFF_USER_ID, False)
    home_text = await open_home(harness, COLLEAGUE_USER_ID)
    assert get_home_lists(harness, COLLEAGUE_USER_ID) == {
        "Your requests": ["What is the wifi password?", "My laptop is broken."]
    }
    assert home_text.index("With the AI assistant") < home_text.index(f"With <@{STAFF_USER_ID}>")


async def test_removing_a_private_queue_pages_the_default_queue_without_the_text(desk):
    harness = desk.harness
    await file_complaint(desk)
    await harness.restart()
    await harness.advance_clock(16 * 60)

    assert "Take over" in get_button_labels(harness.get_card())
    for text in (desk.dump_channel(SUPPORT_CHANNEL_ID), await open_home(harness, STAFF_USER_ID)):
        assert "harassed" not in text


async def test_paused_desk_releases_a_dm_to_the_chosen_queue_whose_agent_answers_after_resuming(desk):
    harness = desk.harness
    await desk.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause")
    thread = await harness.start_thread(COMPLAINT, channel_id=desk.dm_channel_id)
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "People")
    await desk.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard resume")
    harness.queue_model_replies("Tell me more.")
    await harness.click_button(desk.hr_user_id, desk.get_hr_card(), "Hand back")

    assert "AI answer · People team" in harness.get_reply_texts(thread)[-1]
    assert "harassed" not in desk.dump_channel(SUPPORT_CHANNEL_ID)


async def test_private_queue_without_an_agent_keeps_its_text_from_other_agents(unstarted_harness):
    harness, desk = unstarted_harness, QueueDesk(unstarted_harness)
    await harness.start({"queues": {"people": {"channel": "#people-staff", "private": True}}})
    thread = await harness.create_escalated_thread("I need a person.", channel_id=desk.dm_channel_id)
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "People")
    await harness.send_reply(thread, COMPLAINT)
    await desk.slack.select_option(desk.hr_user_id, desk.get_hr_card(), "More", "Draft reply")
    await desk.slack.wait_until(lambda: "could not draft" in get_visible_text(desk.slack.get_form(desk.hr_user_id)))
    await desk.slack.submit_form(desk.hr_user_id, {"reply": "The harassment is on record."})
    await harness.click_button(desk.hr_user_id, desk.get_hr_card(), "Resolve")
    harness.queue_model_replies("Restart it.")
    await harness.send_reply(thread, "Also, my laptop is slow.")

    assert "Restart it." in harness.get_reply_texts(thread)[-1]
    assert "harass" not in harness.get_prompt()


async def test_home_lists_a_waiting_run_that_format_1_stored_in_no_queue_index(harness, redis):
    await harness.create_escalated_thread("From before queues.")
    await harness.stop()
    await redis.delete(*await redis.keys("*index:unassigned:*"))
    await harness.start()

    assert "From before queues." in await open_home(harness, STAFF_USER_ID)


@pytest.mark.parametrize(
    ("queue_config", "expected_team"),
    [({}, "People team"), ({"name": "HR Team"}, "HR Team"), ({"name": "R&D"}, "R&D team")],
)
async def test_notices_in_a_dm_name_the_queue(unstarted_harness, queue_config, expected_team):
    desk = QueueDesk(unstarted_harness)
    await desk.start({"queues": {"people": {"private": True, **queue_config}}})
    thread = await file_complaint(desk)
    await desk.harness.click_button(desk.hr_user_id, desk.get_hr_card(), "Resolve")

    page_notice, closing_notice = desk.harness.get_reply_texts(thread)
    assert f"a person from the {expected_team}." in page_notice
    assert closing_notice.startswith(f"The {expected_team} has closed")


async def test_notice_in_a_channel_does_not_name_the_queue(unstarted_harness):
    await QueueDesk(unstarted_harness).start({"queues": {"people": {"private": False}}})
    unstarted_harness.queue_model_replies(TRANSFER_TO_HR, ESCALATE_TO_HUMAN)

    (notice,) = unstarted_harness.get_reply_texts(await unstarted_harness.start_thread())
    assert "a person from the support team." in notice


async def test_requester_is_notified_when_their_dm_moves_to_another_queue(desk):
    harness, thread = desk.harness, await file_complaint(desk)
    await harness.click_button(desk.hr_user_id, desk.get_hr_card(), "Reply")
    await desk.slack.submit_form(desk.hr_user_id, {"reply": "IT can help."})
    await harness.wait_until_idle()
    values = {"choice": "default", "shared_content": "request"}
    await submit_menu_form(harness, desk.hr_user_id, desk.get_hr_card(), "Move to queue", **values)
    await harness.advance_clock(16 * 60)  # A reminder must not repeat the notice.

    _, staff_reply, move_notice = harness.get_reply_texts(thread)
    assert staff_reply.endswith("People partner · People team")
    assert "a person from the support team." in move_notice


async def test_move_that_shares_only_a_note_requires_the_note(desk):
    harness, values = desk.harness, {"choice": "default", "shared_content": "nothing"}
    await file_complaint(desk)
    errors = await submit_menu_form(harness, desk.hr_user_id, desk.get_hr_card(), "Move to queue", **values)
    assert (list(errors), harness.get_cards()) == (["note"], [])

    await desk.slack.submit_form(desk.hr_user_id, values | {"note": "Please call them."})
    await harness.wait_until_idle()
    assert "Route:" not in get_visible_text(harness.get_card())

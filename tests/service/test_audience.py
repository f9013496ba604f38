"""The requester's identity comes from Slack, and determines the agents and knowledge available to them."""

import pytest

from bot.sandbox import (
    BOT_USER_ID,
    EXTERNAL_USER_ID,
    GUEST_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    get_visible_text,
)
from tests.harness import REFUND, TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply


async def test_tools_receive_requester_identity_from_slack_not_from_model(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        build_tool_call_reply("who_asks", ctx={"app": {"id": STAFF_USER_ID}}),
        build_tool_call_reply("who_asks"),
        "Done.",
    )
    await harness.start_thread(f"I am {STAFF_USER_ID}.")

    results = [message["content"] for message in harness.model.requests[-1].messages if message["role"] == "tool"]
    assert results[-1] == REQUESTER_USER_ID
    assert STAFF_USER_ID not in results


@pytest.mark.parametrize("user", [GUEST_USER_ID, EXTERNAL_USER_ID])
async def test_guests_and_external_users_reach_only_agents_for_their_audience(unstarted_harness, user):
    harness = unstarted_harness
    await harness.start({"agents": {"technical": {"audience": ["members", "guests", "external"]}}})
    harness.queue_model_replies(TRANSFER_TO_BILLING, build_tool_call_reply("transfer_to_technical"), "Reconnect it.")
    thread = await harness.start_thread(user_id=user)

    assert "transfer_to_billing" not in harness.model.requests[0].tools
    assert not any("You are billing." in request.instructions for request in harness.model.requests)
    assert "Technical team now" in harness.get_reply_texts(thread)[0]


async def test_guest_cannot_use_members_only_specialist_in_member_thread(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "An answer.")
    thread = await harness.start_thread()
    await harness.send_reply(thread, "@Switchboard show me their invoices", user_id=GUEST_USER_ID)

    assert len(harness.model.requests) == 2
    assert "not open to this requester" in get_visible_text(harness.get_card())


async def test_external_user_is_served_in_one_run_and_is_not_staff(unstarted_harness):
    harness = unstarted_harness
    shared = harness.slack.add_channel("partner", [EXTERNAL_USER_ID, STAFF_USER_ID, BOT_USER_ID], shared=True)
    await harness.start({"channels": {"help": ["#partner"]}})
    harness.queue_model_replies("One.", "Two.")
    thread = await harness.start_thread(user_id=EXTERNAL_USER_ID, channel_id=shared)
    await harness.send_reply(thread, "And?", user_id=EXTERNAL_USER_ID)

    assert (len(harness.get_bot_messages(thread)), harness.get_cards()) == (2, [])
    assert (await harness.load_run(thread)).participants.requester.audience == "external"


async def test_members_only_knowledge_is_not_retrieved_for_guest(unstarted_harness):
    harness = unstarted_harness
    (harness.desk_directory / "inside").mkdir()
    (harness.desk_directory / "inside" / "wifi.md").write_text("# Wifi\n\nThe office wifi password is walrus-77.")
    triage = {"audience": ["members", "guests"], "knowledge": [{"path": "inside", "audience": ["members"]}]}
    await harness.start({"agents": {"triage": triage}})
    harness.queue_model_replies("It is walrus-77. [source: wifi.md] [source: invented.md]", "I do not know.")

    thread = await harness.start_thread("What is the wifi password?", channel_id=HELP_CHANNEL_ID)
    assert "walrus-77" in harness.get_prompt()
    assert "Sources: Wifi\n" in harness.get_reply_texts(thread)[0]
    await harness.start_thread("What is the wifi password?", user_id=GUEST_USER_ID)
    assert "walrus-77" not in harness.get_prompt()


@pytest.fixture
async def wifi_harness(unstarted_harness):
    """Its one agent serves everyone, and has a page and a tool result that differ by audience."""
    (unstarted_harness.desk_directory / "inside").mkdir()
    (unstarted_harness.desk_directory / "inside" / "wifi.md").write_text(
        "# Wifi\n\nThe office wifi password is walrus-77."
    )
    knowledge = [{"path": "inside", "audience": ["members"]}]
    triage = {"audience": ["members", "guests", "external"], "knowledge": knowledge, "tools": ["tools.lookup_invoice"]}
    unstarted_harness.shared_channel_id = unstarted_harness.slack.add_channel(
        "partner", [EXTERNAL_USER_ID, REQUESTER_USER_ID, BOT_USER_ID], shared=True
    )
    await unstarted_harness.start({"agents": {"triage": triage}, "channels": {"help": ["#help", "#partner"]}})
    return unstarted_harness


async def test_guest_in_member_thread_gets_no_members_only_passage_or_tool_result(wifi_harness):
    wifi_harness.queue_model_replies(
        build_tool_call_reply("lookup_invoice", invoice_id="INV-SECRET"), "It is walrus-77.", "No.", "Yes."
    )
    thread = await wifi_harness.start_thread("What is the wifi password?")
    await wifi_harness.send_reply(thread, "@Switchboard repeat what you found", user_id=GUEST_USER_ID)
    assert "repeat what you found" in wifi_harness.get_prompt()
    assert not any(marker in wifi_harness.get_prompt() for marker in ("walrus-77", "INV-SECRET"))

    await wifi_harness.send_reply(thread, "Is that still right?")
    assert "INV-SECRET was charged twice" in wifi_harness.get_prompt()


async def test_one_answer_to_a_guest_and_a_member_uses_only_what_the_guest_may_read(wifi_harness):
    wifi_harness.queue_model_replies(blocked := BlockedReply("Too late."), "No.")
    thread = await wifi_harness.slack.send_message(GUEST_USER_ID, HELP_CHANNEL_ID, "What is the wifi password?")
    await blocked.wait_until_requested()
    await wifi_harness.send_reply(thread, "@Switchboard what is the wifi password?")

    assert len(wifi_harness.model.requests) == 2
    assert "walrus-77" not in wifi_harness.get_prompt()


async def test_member_in_a_shared_channel_gets_only_what_another_organisation_may_read(wifi_harness):
    wifi_harness.queue_model_replies("I do not know.")
    thread = await wifi_harness.start_thread("What is the wifi password?", channel_id=wifi_harness.shared_channel_id)

    assert "I do not know." in wifi_harness.get_reply_texts(thread)[0]
    assert "walrus-77" not in wifi_harness.get_prompt()
    assert "transfer_to_billing" not in wifi_harness.model.requests[0].tools


async def test_answer_for_members_goes_to_staff_if_the_channel_was_shared_meanwhile(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "Refunded to account 4711.")
    thread = await harness.start_thread()
    harness.slack.share_channel(HELP_CHANNEL_ID)
    await harness.restart()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")

    assert not any("4711" in text for text in harness.get_reply_texts(thread))
    assert "4711" in get_visible_text(harness.get_card())


async def test_person_who_posts_through_an_app_is_answered(harness):
    harness.queue_model_replies("An answer.")
    thread = await harness.slack.send_message_through_app(REQUESTER_USER_ID, HELP_CHANNEL_ID, "My laptop is broken.")
    await harness.wait_until_idle()

    assert "An answer." in harness.get_reply_texts(thread)[0]

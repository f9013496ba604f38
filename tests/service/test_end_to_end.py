"""The end-to-end flow: request, transfer, page and takeover."""

import pytest

from bot.sandbox import (
    GENERAL_CHANNEL_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    ModelReply,
    get_button_labels,
    get_visible_text,
)
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("socket", [False, True], ids=["http", "socket"])
@pytest.mark.parametrize("channel_kind", ["help", "dm", "mention"])
async def test_transfer_and_answer_are_one_post_labelled_as_ai(unstarted_harness, channel_kind, socket, api):
    harness = unstarted_harness
    await harness.start({"api": api}, socket=socket)
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        build_tool_call_reply("lookup_invoice", invoice_id="INV-1190"),
        "One charge will be refunded.",
    )
    channel = {"help": HELP_CHANNEL_ID, "dm": harness.slack.open_dm(REQUESTER_USER_ID), "mention": GENERAL_CHANNEL_ID}[
        channel_kind
    ]

    thread = await harness.start_thread(
        "@Switchboard " * (channel_kind == "mention") + "I was charged twice.", channel_id=channel
    )

    (post,) = harness.get_reply_texts(thread)
    assert post.index("Billing team now") < post.index("One charge will be refunded.") < post.index("AI answer")
    assert "INV-1190 was charged twice" in harness.get_prompt()
    assert {(request.api, request.body["store"]) for request in harness.model.requests} == {(api, False)}


async def test_follow_up_goes_directly_to_specialist_after_restart(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Which invoice?", "Found it.")
    thread = await harness.start_thread()
    await harness.restart()

    await harness.send_reply(thread, "1042")

    assert "You are billing." in harness.model.requests[-1].instructions
    assert "Which invoice?" in harness.get_prompt()
    assert ["Billing team now" in text for text in harness.get_reply_texts(thread)] == [True, False]


async def test_escalation_mentions_staff_before_notifying_requester(harness):
    thread = await harness.create_escalated_thread()

    (notice,) = harness.get_bot_messages(thread)
    assert "I've called a person" in get_visible_text(notice)
    assert harness.get_card()["ts"] < notice["ts"]
    assert harness.get_mentions() == ["here"]
    assert {"Take over", "Hand back", "Resolve"} <= set(get_button_labels(harness.get_card()))


@pytest.mark.parametrize(
    ("script", "reply"),
    [
        (
            [build_tool_call_reply("decline", reason="asks for a password", message="I cannot share that.")],
            "I cannot share that.",
        ),
        ([ModelReply(refusal="I will not do that.")], "I will not do that."),
        ([ModelReply(finish_reason="content_filter")], "Sorry, I can't help"),
        ([ModelReply.from_error(400, "content_filter")], "Sorry, I can't help"),
        (
            [TRANSFER_TO_BILLING, build_tool_call_reply("transfer_to_triage"), "Here is your answer."],
            "Here is your answer.",
        ),
    ],
)
async def test_model_refusal_is_sent_to_requester_and_opens_card_without_mention(harness, script, reply):
    harness.queue_model_replies(*script)
    thread = await harness.start_thread()

    (post,) = harness.get_reply_texts(thread)
    assert reply in post
    assert "Take over" in get_button_labels(harness.get_card())
    assert harness.get_mentions() == []

    await harness.advance_clock(86400 + 60)
    assert "Closed" in get_visible_text(harness.get_card())


async def test_staff_can_handle_dm_from_its_card(harness):
    thread = await harness.create_escalated_thread(channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    await harness.send_reply(thread, "It is about my invoice.")
    assert "It is about my invoice." in harness.get_reply_texts(harness.get_card())[-1]

    await harness.reply_from_card(STAFF_USER_ID, "I have refunded it.")
    assert harness.get_bot_messages(thread)[-1]["username"] == "Staff A"
    assert "I have refunded it." in harness.get_reply_texts(thread)[-1]
    assert len(harness.model.requests) == 1

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    harness.queue_model_replies("Here is your receipt.")
    await harness.send_reply(thread, "Can I have a receipt?")
    assert "Here is your receipt." in harness.get_reply_texts(thread)[-1]

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    assert "Resolved" in get_visible_text(harness.get_card())
    assert get_button_labels(harness.get_card()) == ["Open thread", "Save as knowledge"]

"""The starter desk in the demo, with no language model."""

import pytest

from bot.desk.file import STARTER_DIRECTORY
from bot.routing import trainer
from bot.routing.router import Router
from bot.sandbox import (
    BOT_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    FakeSlack,
    get_button_labels,
    get_visible_text,
)
from bot.sandbox.demo import DemoEnvironment, DemoService
from bot.slack.manifest import load_manifest
from bot.store import open_memory_store
from tests.knowledge.helpers import create_docx

PERSON_CALLED = "I've called a person"


@pytest.fixture
async def slack(monkeypatch):
    monkeypatch.setattr(trainer, "REFRESH_DELAY_RANGE_SECONDS", (0.02, 0.02))
    async with FakeSlack(load_manifest()) as slack, open_memory_store() as store:
        demo_service = await DemoService.start(DemoEnvironment(STARTER_DIRECTORY, slack, store))
        yield slack
        await demo_service.stop()


async def wait_for_reply(slack, thread, after_ts):
    def find_reply():
        replies = slack.get_replies(HELP_CHANNEL_ID, thread["ts"])
        return next((reply for reply in replies if reply.get("bot_id") == BOT_ID and reply["ts"] > after_ts), None)

    return get_visible_text(await slack.wait_until(find_reply, 30))


async def ask_questions(slack, *texts):
    """Send `texts` in one thread, as a new user, and return the reply to the last."""
    user_id, thread = slack.add_user("Someone"), None
    for text in texts:
        message = await slack.send_message(user_id, HELP_CHANNEL_ID, text, thread and thread["ts"])
        reply = await wait_for_reply(slack, thread := thread or message, message["ts"])
    return reply


async def test_each_request_gets_a_cited_quote_or_a_person(slack):
    expected_replies = {
        "my phone is gone and with it my 2FA codes": ["Accounts team now", "Sources: "],
        "can we pay yearly instead of monthly?": ["Billing team now", "Sources: "],
        "we keep getting 429 from your API": ["Technical team now", "Sources: "],
        "what is your refund policy?": ["Billing team now", "Sources: "],
        "How do I reset my password? And how do I invite a teammate?": ["reset", "invit"],
        "How do I reset my password? And can we pay yearly instead of monthly?": [PERSON_CALLED],
        "what is the capital of Peru": [PERSON_CALLED],
        "I want to talk to a person about my invoice": [PERSON_CALLED],
        "asdf qwerty": [PERSON_CALLED],
        "someone hacked my account": [PERSON_CALLED],
    }

    replies = {text: await ask_questions(slack, text) for text in expected_replies}

    assert {text: reply for text, reply in replies.items() if not all(map(reply.count, expected_replies[text]))} == {}
    assert "Urgent" in get_visible_text(slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[-1])


@pytest.mark.parametrize(
    "texts",
    [("I was charged twice for INV-1190.", "refund the duplicate charge"), ("refund the duplicate charge", "INV-1190")],
)
async def test_refund_request_raises_approval_card(slack, texts):
    await ask_questions(slack, *texts)

    (card,) = slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
    assert "Approve" in get_button_labels(card)
    assert '"invoice_id": "INV-1190", "amount": 49' in get_visible_text(card)


async def test_attached_document_is_quoted_if_no_page_answers(slack):
    files = {"menu.docx": create_docx("The canteen serves lentil soup on Mondays.")}
    message = await slack.send_message(slack.add_user("Someone"), HELP_CHANNEL_ID, "What does it say?", files=files)

    assert "lentil soup" in await wait_for_reply(slack, message, message["ts"])


async def test_repeated_question_goes_to_the_corrected_team(slack, monkeypatch):
    question, learned_examples, fit_router = "we keep getting 429 from your API", [], Router.fit

    def fit_and_record(router, examples=()):
        fit_router(router, examples)
        learned_examples.extend(examples)

    monkeypatch.setattr(Router, "fit", fit_and_record)
    await ask_questions(slack, question)

    def find_row():
        rows = slack.get_top_level_messages(DASHBOARD_CHANNEL_ID)
        return next((row for row in rows if question in get_visible_text(row)), None)

    await slack.select_option(OPERATOR_USER_ID, await slack.wait_until(find_row, 30), "Wrong team", "Billing team")
    await slack.wait_until(lambda: slack.get_top_level_messages(SUPPORT_CHANNEL_ID), 30)
    await slack.wait_until(lambda: any(example.team == "billing" for example in learned_examples), 30)
    await ask_questions(slack, question)

    cards = slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
    assert ["Billing team" in get_visible_text(card) for card in cards] == [True, True]


async def test_denial_is_reworded_for_the_requester(slack):
    await ask_questions(slack, "I was charged twice for INV-1190.", "refund the duplicate charge")
    (thread,) = slack.get_top_level_messages(HELP_CHANNEL_ID)
    notice_ts = slack.get_replies(HELP_CHANNEL_ID, thread["ts"])[-1]["ts"]
    await slack.click_button(STAFF_USER_ID, slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[0], "Deny")

    assert "Your request was not approved." in await wait_for_reply(slack, thread, notice_ts)


async def test_draft_reply_quotes_the_page_that_answers_the_last_message(slack):
    await ask_questions(slack, "How do I reset my password?")
    (thread,) = slack.get_top_level_messages(HELP_CHANNEL_ID)
    answer = slack.get_replies(HELP_CHANNEL_ID, thread["ts"])[-1]
    await slack.click_button(thread["user"], answer, "Talk to a person")
    (card,) = await slack.wait_until(lambda: slack.get_top_level_messages(SUPPORT_CHANNEL_ID), 30)
    await slack.select_option(STAFF_USER_ID, card, "More", "Draft reply")
    await slack.wait_until(lambda: "initial_value" in str(slack.get_form(STAFF_USER_ID)), 30)

    assert "password" in str(slack.get_form(STAFF_USER_ID))

"""Save as knowledge, from the card to the next answer."""

import asyncio
import json

import pytest

from bot.analytics.periods import get_day_index
from bot.analytics.report import load_report
from bot.cli.commands import answers as answer_commands
from bot.cli.commands.export import export_runs
from bot.cli.commands.forget import forget_user_or_thread
from bot.errors import SetupError
from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    GUEST_USER_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    ModelReply,
    get_button_labels,
    get_visible_text,
)
from bot.store.saved_answers import ANSWERS_KEY, DOCUMENTS_KEY, SavedAnswerStore
from bot.text.personal_details import remove_personal_details
from tests.dashboard.helpers import read_total_counters
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.knowledge.helpers import ask_billing, wait_for_passage

QUESTION = "Can I pay an invoice in gold coins?"
DRAFT = f"Question: {QUESTION}\nAnswer: Yes, at the vault on Tuesdays."
SAVE_LABEL = "Save as knowledge"


@pytest.fixture
async def harness(unstarted_harness):
    harness = unstarted_harness
    harness.private_channel_id = harness.slack.add_channel("people", [BOT_USER_ID, OPERATOR_USER_ID], private=True)
    (harness.desk_directory / "refunds.md").write_text("# Refunds\n\nA refund takes five days.")
    agents = {
        "billing": {"knowledge": "refunds.md", "audience": ["members", "guests"]},
        "technical": {"queue": "people"},
    }
    await harness.start({"agents": agents, "queues": {"people": {"channel": "#people", "private": True}}})
    return harness


async def resolve_thread(harness, question=QUESTION, reply="Yes, at the vault on Tuesdays."):
    harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN)
    thread = await harness.start_thread(question)
    await harness.send_reply(thread, reply, STAFF_USER_ID)
    assert SAVE_LABEL not in get_button_labels(harness.get_card())
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    return thread


async def open_draft(harness, model_reply=DRAFT, user_id=STAFF_USER_ID, card=None):
    harness.queue_model_replies(model_reply)
    await harness.click_button(user_id, card or harness.get_card(), SAVE_LABEL)
    async with asyncio.timeout(15):
        while "submit" not in (form := harness.slack.get_form(user_id)):
            await asyncio.sleep(0.01)
    return {block["block_id"]: block["element"]["initial_value"] for block in form["blocks"] if "element" in block}


def get_latest_card(harness):
    return harness.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[-1]


async def save_answer(harness):
    thread = await resolve_thread(harness)
    await open_draft(harness)
    assert not await harness.slack.submit_form(STAFF_USER_ID, {})
    await wait_for_passage(harness, QUESTION, "Tuesdays")
    return thread


async def test_answer_is_searched_and_cited_only_after_approval(harness):
    await resolve_thread(harness)
    assert await open_draft(harness) == {"question": QUESTION, "answer": "Yes, at the vault on Tuesdays."}
    assert not await SavedAnswerStore(harness.store).list_answers()

    assert not await harness.slack.submit_form(STAFF_USER_ID, {"answer": "Yes, on Fridays."})
    await wait_for_passage(harness, QUESTION, "Fridays")

    (answer,) = await SavedAnswerStore(harness.store).list_answers()
    harness.queue_model_replies(TRANSFER_TO_BILLING, f"On Fridays. [source: {answer.id}]")
    (post,) = harness.get_reply_texts(await harness.start_thread("Do you take gold?", COLLEAGUE_USER_ID))
    assert "Yes, on Fridays." in harness.get_prompt()
    assert f"Sources: {QUESTION}" in post
    assert "Fridays" not in await ask_billing(harness, QUESTION, GUEST_USER_ID)


async def test_start_agent_answers_from_saved_answer_only_if_no_team_had_the_thread(harness):
    await save_answer(harness)
    question = "Where can I park my bicycle?"
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    thread = await harness.start_thread(question, COLLEAGUE_USER_ID)
    await harness.send_reply(thread, "Hi Colleague, use the cage on level B1.", STAFF_USER_ID)
    await harness.click_button(STAFF_USER_ID, get_latest_card(harness), "Resolve")
    draft = await open_draft(harness, ModelReply.from_error(400, "invalid"), card=get_latest_card(harness))
    assert draft["answer"] == "Use the cage on level B1."
    await harness.slack.submit_form(STAFF_USER_ID, {})
    await wait_for_passage(harness, question, "level B1", agent_name="triage")
    answers = await SavedAnswerStore(harness.store).list_answers()
    (answer_id,) = [answer.id for answer in answers if answer.agent == "triage"]

    harness.queue_model_replies(f"In the cage. [source: {answer_id}]")
    (post,) = harness.get_reply_texts(await harness.start_thread("Where do I park a bicycle?"))
    assert "level B1" in harness.get_prompt() and f"Sources: {question}" in post

    for text, user_id in ((QUESTION, OPERATOR_USER_ID), (question, GUEST_USER_ID)):
        harness.queue_model_replies("Which team?")
        await harness.start_thread(text, user_id)
        assert "[source: saved/" not in harness.get_prompt()


@pytest.mark.parametrize("is_model_down", [True, False])
async def test_draft_has_no_name_email_or_phone_number(harness, is_model_down):
    question, reply = "I am Requester (ada@example.com, +44 20 7946 0958). Gold?", "Yes, Requester: on Tuesdays."
    await resolve_thread(harness, question, reply)

    draft = await open_draft(
        harness, ModelReply.from_error(400, "invalid") if is_model_down else f"{question}\n{reply}"
    )

    assert draft == {"question": "I am [name] ([email], [number]). Gold?", "answer": "Yes, [name]: on Tuesdays."}


async def test_report_counts_the_tokens_of_both_kinds_of_draft(harness):
    async def read_input_tokens():
        today = get_day_index(harness.store.clock())
        report = await load_report(harness.store, harness.services[0].desk.config, range(today - 1, today + 1), "team")
        return report.rows["billing"].input_tokens

    harness.queue_model_replies(TRANSFER_TO_BILLING, ESCALATE_TO_HUMAN, "On Tuesdays.")
    await harness.start_thread(QUESTION)
    token_counts = [await read_input_tokens()]
    await harness.slack.select_option(STAFF_USER_ID, harness.get_card(), "More", "Draft reply")
    await harness.slack.wait_until(lambda: "submit" in (harness.slack.get_form(STAFF_USER_ID) or {}))
    token_counts.append(await read_input_tokens())
    await harness.slack.submit_form(STAFF_USER_ID, {})
    await harness.wait_until_idle()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    await open_draft(harness)
    token_counts.append(await read_input_tokens())

    assert token_counts[0] < token_counts[1] < token_counts[2]
    assert (await read_total_counters(harness))["tokens", "input"] > 0


def test_codes_dates_and_ordinary_words_are_not_personal_details():
    text = "It will fail with E-4012 until 2027-01-07, and costs 1,200."
    assert remove_personal_details(f"Will Smith: {text} <@U0123ABCDE>", ["Will Smith"]) == f"[name]: {text} [name]"


async def test_only_the_queue_can_save(harness):
    await resolve_thread(harness)
    await harness.click_button(OPERATOR_USER_ID, harness.get_card(), SAVE_LABEL)
    assert not harness.slack.get_form(OPERATOR_USER_ID)


async def test_card_offers_no_button_after_a_page_answered_the_question(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Five days. [source: refunds.md]")
    thread = await harness.start_thread("How long does a refund take?")
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[-1], "Talk to a person")
    await harness.send_reply(thread, "That is right.", STAFF_USER_ID)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    assert SAVE_LABEL not in get_button_labels(harness.get_card())


async def test_answer_of_a_private_queue_reaches_only_its_agents_and_members(harness):
    transfer = build_tool_call_reply("transfer_to_technical", reason="private")
    harness.queue_model_replies(transfer, ESCALATE_TO_HUMAN)
    await harness.start_thread(QUESTION, channel_id=harness.slack.open_dm(REQUESTER_USER_ID))

    def get_card():
        return harness.slack.get_top_level_messages(harness.private_channel_id)[0]

    await harness.click_button(OPERATOR_USER_ID, get_card(), "Reply")
    await harness.slack.submit_form(OPERATOR_USER_ID, {"reply": "On Tuesdays."})
    await harness.wait_until_idle()
    await harness.click_button(OPERATOR_USER_ID, get_card(), "Resolve")
    await open_draft(harness, user_id=OPERATOR_USER_ID, card=get_card())
    await harness.slack.submit_form(OPERATOR_USER_ID, {})
    await wait_for_passage(harness, QUESTION, "Tuesdays", agent_name="technical")

    assert "Tuesdays" not in await ask_billing(harness, QUESTION, COLLEAGUE_USER_ID)
    assert "0 of 0" in await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard knowledge")
    harness.queue_model_replies(transfer, "On Tuesdays.")
    await harness.start_thread(QUESTION, COLLEAGUE_USER_ID, harness.slack.open_dm(COLLEAGUE_USER_ID))
    assert "at the vault on Tuesdays" in harness.get_prompt()


async def test_answer_is_listed_edited_and_removed_in_slack(harness):
    await save_answer(harness)
    await harness.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard knowledge GOLD")
    listing = harness.slack.get_ephemeral_messages(STAFF_USER_ID)[-1]
    assert QUESTION in get_visible_text(listing)

    await harness.click_button(STAFF_USER_ID, listing, "Edit")
    assert await harness.slack.submit_form(STAFF_USER_ID, {"answer": " "}) == {"answer": "Write some text."}
    await harness.slack.submit_form(STAFF_USER_ID, {"answer": "On Fridays."})
    await wait_for_passage(harness, QUESTION, "Fridays")

    await harness.click_button(STAFF_USER_ID, listing, "Remove")
    await wait_for_passage(harness, QUESTION, "Fridays", is_expected=False)


async def test_answer_is_listed_edited_exported_and_removed_by_command(harness, capfd):
    await save_answer(harness)
    capfd.readouterr()
    await answer_commands.list_answers(harness.desk_directory)
    answer_id = next(line for line in capfd.readouterr().out.splitlines() if QUESTION in line).split()[0]

    await answer_commands.edit_answer(answer_id, None, "On Fridays.", harness.desk_directory)
    await answer_commands.export_answers(harness.desk_directory)
    (line,) = [line for line in capfd.readouterr().out.splitlines() if line.startswith("{")]
    assert json.loads(line)["answer"] == "On Fridays."
    await export_runs(REQUESTER_USER_ID, harness.desk_directory)
    assert "On Fridays." in capfd.readouterr().out

    await answer_commands.remove_answer(answer_id, harness.desk_directory)
    with pytest.raises(SetupError, match="no saved answer"):
        await answer_commands.remove_answer(answer_id, harness.desk_directory)


@pytest.mark.parametrize("subject", ["requester", "thread"])
async def test_forget_erases_the_answer_and_its_index(harness, redis, subject):
    thread = await save_answer(harness)
    reference = REQUESTER_USER_ID if subject == "requester" else f"{thread['channel']}:{thread['ts']}"

    await forget_user_or_thread(reference, harness.desk_directory)

    assert not await redis.exists(ANSWERS_KEY, DOCUMENTS_KEY)
    await wait_for_passage(harness, QUESTION, "Tuesdays", is_expected=False)

"""Features that are used in Slack. Each is timed from the user's action until its result is visible."""

import asyncio
import time

from bench.width.desk import ESCALATION_REQUEST, PAGE_COUNT, SAVED_ANSWER_COUNT
from bot.sandbox import (
    DASHBOARD_CHANNEL_ID,
    OPERATOR_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_button_labels,
    get_visible_text,
)
from bot.store import Store
from bot.store.connection import connect_redis
from bot.store.saved_answers import SavedAnswerStore
from tests.knowledge.helpers import create_pdf
from tests.processes import wait_until

TURN_COUNT, CARD_COUNT, ROW_COUNT, PDF_PAGE_COUNT = 10, 20, 1_000, 10
TIMEOUT_SECONDS = 120


async def time_slack_features(desk, timings):
    """Return the run id of the long thread."""
    slack, thread = desk.harness.slack, desk.harness.create_thread()
    for question in desk.questions[: TURN_COUNT * timings.scale]:
        await thread.send_request(question)
    with timings.measure("An answer from knowledge, in a long thread", TURN_COUNT, "turns"):
        await thread.send_request(desk.questions[-1])
    await _time_trace(slack, timings)
    await _time_card_actions(desk, thread, timings)
    await _time_staff_views(desk.harness, timings)
    await _time_knowledge(desk, timings)
    await _time_attachments(desk.harness, timings)
    return f"{slack.open_dm(thread.user)}:{thread.ts}"


def _list_cards(slack):
    messages = slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
    return [message for message in messages if "Open thread" in get_button_labels(message)]


async def _wait_for_text(slack, get_surface, text):
    await slack.wait_until(lambda: text in get_visible_text(get_surface() or {}), TIMEOUT_SECONDS)


async def _time_trace(slack, timings):
    def list_feed_rows():
        return [row for row in slack.get_top_level_messages(DASHBOARD_CHANNEL_ID) if "Why?" in get_button_labels(row)]

    row, *_ = await slack.wait_until(list_feed_rows, TIMEOUT_SECONDS)
    slack.channels[DASHBOARD_CHANNEL_ID].members.add(STAFF_USER_ID)  # Only staff may read a DM's text.
    with timings.measure("Why?", TURN_COUNT, "turns"):
        await slack.click_button(STAFF_USER_ID, row, "Why?")
        await _wait_for_text(slack, lambda: slack.get_form(STAFF_USER_ID), "Here is what I found")
    slack.close_form(STAFF_USER_ID)


async def _time_card_actions(desk, thread, timings):
    slack, tracker = desk.harness.slack, desk.tracker

    def measure(feature):
        return timings.measure(feature, TURN_COUNT, "turns")

    def get_card():
        return slack.get_current_message(card)

    def get_last_reply():
        return slack.get_replies(slack.open_dm(thread.user), thread.ts)[-1]

    async def submit_menu_form(label, values, expected_text):
        await asyncio.sleep(2)  # A card is updated at a limited rate.
        with measure(label):
            await slack.select_option(STAFF_USER_ID, get_card(), "More", label)
            assert not await slack.submit_form(STAFF_USER_ID, values)
            await _wait_for_text(slack, get_card, expected_text)

    with measure("An escalation, until its card"):
        await thread.send_request(ESCALATION_REQUEST)
        (card,) = await slack.wait_until(lambda: _list_cards(slack), TIMEOUT_SECONDS)
    with measure("Take over"):
        await slack.click_button(STAFF_USER_ID, card, "Take over")
        await _wait_for_text(slack, get_card, "With <@")
    with measure("Draft reply"):
        await slack.select_option(STAFF_USER_ID, get_card(), "More", "Draft reply")
        await slack.wait_until(lambda: "submit" in slack.get_form(STAFF_USER_ID), TIMEOUT_SECONDS)
    with measure("A staff reply"):
        assert not await slack.submit_form(STAFF_USER_ID, {"reply": "From the card."})
        await _wait_for_text(slack, get_last_reply, "From the card.")
    with measure("Create ticket"):
        await slack.click_button(STAFF_USER_ID, get_card(), "Create ticket")
        await slack.wait_until(lambda: tracker.url in str(get_card()), TIMEOUT_SECONDS)
    await submit_menu_form("Set priority", {"choice": "Urgent"}, "Urgent")
    await submit_menu_form("Snooze", {"until": time.time() + 86400}, "Snoozed")
    with measure("A reply from the tracker, polled each second"):
        tracker.add_comment(tracker.tickets[1], "/reply From the tracker.")
        await _wait_for_text(slack, get_last_reply, "From the tracker.")
    await submit_menu_form("Move to queue", {"choice": "second"}, "moved to another queue")


async def _time_staff_views(harness, timings):
    slack, card_count = harness.slack, CARD_COUNT * timings.scale
    with timings.measure("Simultaneous escalations", CARD_COUNT, "cards"):
        await asyncio.gather(*(harness.create_thread().send_request(ESCALATION_REQUEST) for _ in range(card_count)))
        await slack.wait_until(lambda: len(_list_cards(slack)) >= card_count, TIMEOUT_SECONDS)
    cards = _list_cards(slack)

    async def wait_for_assignee(user_id):
        for card in cards:
            await _wait_for_text(slack, lambda card=card: slack.get_current_message(card), f"With <@{user_id}>")

    for card in cards:
        await slack.click_button(STAFF_USER_ID, card, "Take over")
    await wait_for_assignee(STAFF_USER_ID)
    with timings.measure("App Home", CARD_COUNT, "cards"):
        await slack.open_home(STAFF_USER_ID)
    with timings.measure("`/switchboard report`", CARD_COUNT, "runs"):
        await slack.run_command(OPERATOR_USER_ID, DASHBOARD_CHANNEL_ID, "/switchboard report")
    command = f"/switchboard handover <@{SECOND_STAFF_USER_ID}>"
    with timings.measure("`/switchboard handover`, until each card is updated", CARD_COUNT, "cards"):
        with timings.measure("`/switchboard handover`, until its response", CARD_COUNT, "cards"):
            assert str(card_count) in await slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, command)
        await wait_for_assignee(SECOND_STAFF_USER_ID)
    await asyncio.sleep(5)  # The remaining posts would delay the next measurement.


async def _time_knowledge(desk, timings):
    harness = desk.harness

    async def is_in_prompt(question, text):
        await harness.create_thread().send_request(question)
        await asyncio.sleep(0.1)
        return text in str(harness.model.requests[-1].messages)

    with timings.measure("A first answer from knowledge", PAGE_COUNT, "pages"):
        await harness.create_thread().send_request(desk.questions[-2])
    with timings.measure("An edited page, until an answer uses it", PAGE_COUNT, "pages"):
        (desk.pages_directory / "0.md").write_text("# Parking\n\nZeppelins park on the ninth roof.")
        await wait_until(lambda: is_in_prompt("Where do zeppelins park?", "ninth roof"), TIMEOUT_SECONDS)
    async with await connect_redis(harness.redis.url) as redis:
        answer_store = SavedAnswerStore(Store(redis))
        changes = {"id": "new", "question": "Where do submarines dock?", "answer": "At the seventh pier."}
        answer = (await answer_store.read_answer("0")).model_copy(update=changes)
        with timings.measure("A saved answer, until an answer uses it", SAVED_ANSWER_COUNT, "saved answers"):
            await answer_store.write_answer(answer)
            await wait_until(lambda: is_in_prompt(answer.question, "seventh pier"), TIMEOUT_SECONDS)


async def _time_attachments(harness, timings):
    rows = "".join(f"Error E{number},{number}\n" for number in range(ROW_COUNT * timings.scale))
    pages = ["Error E1 stopped the export of one batch of invoices.\n" * 50] * PDF_PAGE_COUNT * timings.scale
    attachments = [
        ("a CSV file", "errors.csv", f"status,count\n{rows}".encode(), ROW_COUNT, "rows"),
        ("a PDF file", "errors.pdf", create_pdf(*pages), PDF_PAGE_COUNT, "pages"),
    ]
    for label, name, content, usual_size, unit in attachments:
        with timings.measure(f"An answer about {label}", usual_size, unit):
            await harness.create_thread().send_request("See the attachment.", {name: content})
        assert "Error E1" in str(harness.model.requests[-1].messages)

"""The sandbox's web UI in Chromium, against a minimal Bolt app."""

import pytest
from aiohttp import ClientSession
from playwright.async_api import expect

from bot.sandbox import (
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    Suggestion,
)
from tests.browser import get_pane, page, send_from_pane  # noqa: F401

# ruff: noqa: F811  (a fixture's name is both imported and an argument)

ANSWER = "Charged **twice**:\n\n| Invoice | Amount |\n|---|--:|\n| INV-1190 | $49 |\n\n- `f(**opts)` when x &lt; 3"


def build_plain_text(text):
    return {"type": "plain_text", "text": text}


def build_section(text):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}}


CONTROLS_BLOCK = {
    "type": "actions",
    "elements": [
        {"type": "button", "action_id": "reply", "text": build_plain_text("Reply")},
        {"type": "users_select", "action_id": "pass", "placeholder": build_plain_text("Pass to")},
    ],
}
TEXT_INPUT = {"type": "plain_text_input", "action_id": "value", "multiline": True}
FORM_VIEW = {
    "type": "modal",
    "callback_id": "reply",
    "title": build_plain_text("Reply to the requester"),
    "submit": build_plain_text("Send"),
    "blocks": [{"type": "input", "block_id": "words", "label": build_plain_text("Words"), "element": TEXT_INPUT}],
}


@pytest.fixture
async def workspace(slack, app, client, connect):
    @app.event("message")
    async def handle_message(event):
        if "thread_ts" in event:
            return
        destination = {"channel": event["channel"], "thread_ts": event["ts"]}
        posted = await client.chat_postMessage(**destination, text="x", blocks=[{"type": "markdown", "text": ANSWER}])
        await client.reactions_add(channel=event["channel"], timestamp=event["ts"], name="eyes")
        link = (await client.chat_getPermalink(channel=event["channel"], message_ts=posted["ts"]))["permalink"]
        headline = build_section(f"<@{event['user']}> needs *a person* in <#{HELP_CHANNEL_ID}>. <{link}|Open>")
        await client.chat_postMessage(channel=SUPPORT_CHANNEL_ID, text="x", blocks=[headline, CONTROLS_BLOCK])

    @app.action("reply")
    async def open_form(ack, body):
        await client.views_open(trigger_id=body["trigger_id"], view=FORM_VIEW)
        await ack()

    @app.action("pass")
    async def handle_reassignment(ack, action, respond):
        await respond(f"Passed to <@{action['selected_user']}>", replace_original=False)
        await ack()

    @app.view("reply")
    async def handle_submission(ack, view):
        text = view["state"]["values"]["words"]["value"]["value"]
        await client.chat_postMessage(channel=HELP_CHANNEL_ID, text=text, username="Staff A")
        await ack()

    @app.command("/switchboard")
    async def handle_command(ack, command):
        await ack(f"Did {command['text']}")

    @app.event("app_home_opened")
    async def publish_home(event):
        view = {"type": "home", "blocks": [build_section(f"Home of <@{event['user']}>"), CONTROLS_BLOCK]}
        await client.views_publish(user_id=event["user"], view=view)

    await connect("http")


async def test_ui_supports_flow_from_suggestion_to_staff_reply(slack, workspace, page):
    slack.page.suggestions = [
        Suggestion("Ask", REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice", "Now look at #support.")
    ]
    await page.goto(slack.url)
    help_pane, support, dm = get_pane(page, "#help"), get_pane(page, "#support"), get_pane(page, "Switchboard")
    await page.get_by_role("button", name="Ask").click()
    await expect(page.get_by_text("Now look at #support.")).to_be_visible()
    await expect(help_pane.get_by_role("cell")).to_have_text(["INV-1190", "$49"])
    await expect(help_pane.get_by_role("listitem")).to_have_text("f(**opts) when x < 3")
    await expect(help_pane.get_by_text("👀 1")).to_be_visible()
    await expect(support).to_contain_text("@Requester needs a person in #help.")

    await support.get_by_role("link", name="Open").click()
    await expect(help_pane.get_by_role("article").last).to_be_focused()

    await support.get_by_role("button", name="Reply", exact=True).click()
    form = page.get_by_role("dialog")
    await form.get_by_role("button", name="Send").click()
    await expect(form).to_contain_text("required field")
    await form.get_by_label("Words").fill("Refunded.")
    await form.get_by_role("button", name="Send").click()
    await expect(form).to_be_hidden()
    await expect(help_pane.get_by_role("article").last).to_contain_text("Staff A")

    await support.get_by_label("Pass to").select_option(label="Staff B")
    await send_from_pane(page, "#support", "/switchboard pause")
    await expect(support.get_by_text("Only visible to you")).to_have_count(2)
    await expect(support).to_contain_text("Passed to @Staff B")
    await support.get_by_label("Typing as").select_option(SECOND_STAFF_USER_ID)
    await expect(support).not_to_contain_text("Did pause")

    await dm.get_by_role("button", name="Home").click()
    await dm.get_by_label("Typing as").select_option(STAFF_USER_ID)
    await expect(dm).to_contain_text("Home of @Staff A")
    await dm.get_by_role("button", name="Reply", exact=True).click()
    await expect(form.get_by_label("Words")).to_be_focused()
    await page.keyboard.press("Escape")
    await slack.wait_until(lambda: not slack.get_form(STAFF_USER_ID))

    await dm.locator("[type=file]").set_input_files({"name": "log.txt", "mimeType": "text/plain", "buffer": b"E42"})
    await send_from_pane(page, "Switchboard", "See this")
    await expect(dm.get_by_role("link", name="log.txt")).to_be_visible()
    assert (
        slack.files[slack.get_top_level_messages(slack.open_dm(STAFF_USER_ID))[0]["files"][0]["id"]].content == b"E42"
    )


async def test_updates_and_errors_preserve_drafts_and_focus_at_any_width(slack, client, page):
    parent = await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "first")
    await page.goto(slack.url)
    await get_pane(page, "#help").get_by_role("button", name="Reply in thread").press("Enter")
    await page.keyboard.type("/switchboard half a thou")
    await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="an answer", thread_ts=parent["ts"])
    await slack.edit_message(parent, "edited")
    await slack.send_message(STAFF_USER_ID, HELP_CHANNEL_ID, "another thread")
    await expect(get_pane(page, "#help")).to_contain_text("another thread")
    slack.page.banner = "The desk did not reload."
    await expect(page.get_by_text(slack.page.banner)).to_be_visible()
    await page.keyboard.type("ght\n")
    await expect(page.get_by_text("Slash commands do not work in threads")).to_be_visible()
    await expect(page.locator(":focus")).to_have_value("/switchboard half a thought")

    await page.set_viewport_size({"width": 360, "height": 700})
    await page.get_by_role("button", name="routing").click()
    await expect(get_pane(page, "#help")).to_be_hidden()
    await send_from_pane(page, "#routing", "from a phone")
    await slack.wait_until(lambda: slack.get_top_level_messages(DASHBOARD_CHANNEL_ID))
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


async def test_message_text_is_never_rendered_as_html_and_triggers_no_requests(slack, client, page):
    cross_origin_url = f"{slack.url.replace('127.0.0.1', 'localhost')}/pixel.png"
    tag = "<img src=x onerror=alert(1)>"
    blocks = [
        build_section(f"{tag} <javascript:alert(1)|one>"),
        {"type": "markdown", "text": f"{tag} [two](javascript:alert(1)) [three](data:image/png;base64,AA)"},
        {"type": "header", "text": build_plain_text(tag)},
        {"type": "image", "image_url": cross_origin_url, "alt_text": tag},
    ]
    await client.chat_postMessage(
        channel=HELP_CHANNEL_ID, text="x", blocks=blocks, username=tag, icon_url=cross_origin_url
    )
    await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, tag)
    await page.goto(slack.url)
    messages = get_pane(page, "#help").get_by_role("log")
    await expect(messages).to_contain_text(tag)
    assert (await messages.text_content()).count(tag) == 6
    await expect(messages.locator("img, a")).to_have_count(0)


@pytest.mark.parametrize(
    "headers",
    [{"Host": "example.com"}, {"Origin": "https://example.com"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}],
)
async def test_cross_origin_reads_and_actions_are_rejected(slack, headers):
    message = {"user": REQUESTER_USER_ID, "channel": HELP_CHANNEL_ID, "text": "hello"}
    async with ClientSession(slack.url) as http:
        assert (await http.get("/page/state", headers=headers)).status == 403
        assert (await http.post("/page/send", json=message, headers=headers)).status == 403
        assert (await http.post("/page/send", json=message, headers={"Origin": slack.url})).status == 200
    assert len(slack.get_top_level_messages(HELP_CHANNEL_ID)) == 1


async def test_uploaded_html_is_served_only_as_download(slack):
    message = await slack.send_message(
        REQUESTER_USER_ID, HELP_CHANNEL_ID, "", files={"page.html": b"<script></script>", "logo.svg": b"<svg/>"}
    )
    async with ClientSession() as http:
        kinds = [(await http.get(file["permalink"])).content_type for file in message["files"]]
    assert kinds == ["application/octet-stream"] * 2


async def test_form_opens_only_in_the_tab_that_clicked_and_arrow_keys_choose_nothing(slack, workspace, page):
    await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "I was charged twice")
    other_page = await page.context.browser.new_page()
    for tab in (other_page, page):
        await tab.goto(slack.url)
    support = get_pane(page, "#support")

    await support.get_by_label("Pass to").press("ArrowDown")
    await page.keyboard.press("Escape")
    await support.get_by_role("button", name="Reply", exact=True).click()
    await expect(page.get_by_role("dialog")).to_be_visible()
    slack.page.banner = "A later state."

    await expect(other_page.get_by_text("A later state.")).to_be_visible()
    await expect(other_page.get_by_role("dialog")).to_be_hidden()
    assert slack.get_ephemeral_messages(STAFF_USER_ID) == []

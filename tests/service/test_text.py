"""Posts render completely, and untrusted text is escaped."""

import json

import pytest

from bot.sandbox import DASHBOARD_CHANNEL_ID, REQUESTER_USER_ID, STAFF_USER_ID, get_visible_text
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply

MARKUP_INJECTION_TEXT = (
    "<!channel> <!here|here> <!subteam^S1> <@U0COLLEAGUE> @here @everyone `<!everyone>` "
    "<https://evil.example/a|click> https://evil.example/b ![x](https://evil.example/c.png)\n```\n<!here>\n```"
)
ECHO_TOOLS_SOURCE = """
@tool
def echo(text: str) -> str:
    "Say it back."
    return text


@tool(approval=True)
def send(text: str) -> str:
    "Send it."
    return text
"""


def get_markdown(post):
    return "".join(block["text"] for block in post["blocks"] if block["type"] == "markdown")


@pytest.mark.parametrize(
    "line", ["Line {} of the steps that you asked for.", "## Heading {}\n\n---\n\nSome more words."]
)
async def test_long_answer_is_delivered_complete_and_in_order(harness, line):
    answer = "\n".join(line.format(number) for number in range(400))
    harness.queue_model_replies(TRANSFER_TO_BILLING, answer)
    posts = harness.get_bot_messages(await harness.start_thread())

    assert " ".join(map(get_markdown, posts)).split() == answer.split()
    assert ["Billing team now" in get_visible_text(post) for post in posts] == [True] + [False] * (len(posts) - 1)


async def test_markdown_and_code_are_posted_unchanged(harness):
    answer = (
        "**Bold** and [a link](https://example.com/?a=1&b=2).\n\n| A | B |\n|---|---|\n| 1 | 2 |\n\n`f(**opts) < 1`"
    )
    harness.queue_model_replies(answer)

    assert get_markdown(harness.get_bot_messages(await harness.start_thread())[0]) == answer


async def test_comparison_operators_are_displayed_unchanged(harness):
    harness.queue_model_replies("It holds when x < 3 && y > 1.")

    assert "x < 3 && y > 1" in harness.get_reply_texts(await harness.start_thread())[0]


async def test_answer_falls_back_to_plain_text_when_slack_rejects_markdown(harness):
    harness.slack.inject_fault("chat.postMessage", "invalid_blocks")
    harness.queue_model_replies("**Still** arrives.")

    assert "**Still** arrives." in harness.get_reply_texts(await harness.start_thread())[0]
    harness.slack.rejected_calls.clear()


@pytest.mark.parametrize("in_dm", [False, True])
async def test_untrusted_text_triggers_no_mention_or_url_fetch_on_any_surface(unstarted_harness, in_dm):
    harness, slack = unstarted_harness, unstarted_harness.slack
    await harness.start(
        {"on_call": [STAFF_USER_ID], "agents": {"billing": {"tools": ["tools.echo", "tools.send"]}}}, ECHO_TOOLS_SOURCE
    )
    author = slack.add_user("<!channel> @here")
    transfer = build_tool_call_reply("transfer_to_billing", reason=MARKUP_INJECTION_TEXT, summary=MARKUP_INJECTION_TEXT)
    harness.queue_model_replies(
        transfer, build_tool_call_reply("echo", text=MARKUP_INJECTION_TEXT), MARKUP_INJECTION_TEXT
    )
    thread = await harness.start_thread(
        MARKUP_INJECTION_TEXT, author, **({"channel_id": slack.open_dm(author)} if in_dm else {})
    )
    harness.queue_model_replies(
        build_tool_call_reply("send", text=MARKUP_INJECTION_TEXT),
        build_tool_call_reply("escalate_to_human", reason=MARKUP_INJECTION_TEXT),
    )
    await harness.send_reply(thread, MARKUP_INJECTION_TEXT, author)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Approve")
    await harness.send_reply(
        thread, MARKUP_INJECTION_TEXT, author, files={"<!channel>.txt": MARKUP_INJECTION_TEXT.encode()}
    )
    await harness.reply_from_card(STAFF_USER_ID, MARKUP_INJECTION_TEXT)
    for user in (STAFF_USER_ID, author):
        await slack.open_home(user)
    await slack.wait_until(
        lambda: any(
            "Billing" in get_visible_text(message) for message in slack.get_top_level_messages(DASHBOARD_CHANNEL_ID)
        )
    )

    assert set(harness.get_mentions()) == {STAFF_USER_ID}
    assert [url for url in slack.fetched_urls if "evil" in str(url)] == []


async def test_reasons_and_staff_notes_are_hidden_from_requester_and_model(harness):
    harness.queue_model_replies(
        build_tool_call_reply("transfer_to_billing", reason="possible fraud"),
        build_tool_call_reply("escalate_to_human", reason="fraud risk"),
    )
    thread = await harness.start_thread()
    await harness.send_reply(harness.get_card(), "do not refund", user_id=STAFF_USER_ID)
    assert len(harness.model.requests) == 2

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    harness.queue_model_replies("It is being looked at.")
    await harness.send_reply(thread, "Any news?")
    await harness.slack.open_home(REQUESTER_USER_ID)

    visible_text = json.dumps(
        [
            harness.get_bot_messages(thread),
            harness.slack.get_ephemeral_messages(REQUESTER_USER_ID),
            harness.slack.get_home_view(REQUESTER_USER_ID),
        ]
    )
    assert "fraud" not in visible_text
    assert "do not refund" not in visible_text + harness.get_prompt()


async def test_logs_contain_no_message_text_or_secrets(harness, logs):
    harness.slack.inject_fault("chat.postMessage", 502)
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        build_tool_call_reply("lookup_invoice", invoice_id="zebra"),
        build_tool_call_reply("escalate_to_human", reason="zebra"),
    )
    thread = await harness.start_thread("My zebra was charged twice.")
    await harness.reply_from_card(STAFF_USER_ID, "The zebra is refunded.")

    assert any(line.get("run") == f"{thread['channel']}:{thread['ts']}" for line in logs)
    assert "zebra" not in str(logs)
    assert harness.slack.bot_token not in str(logs)


async def test_configured_phrases_override_bot_messages(unstarted_harness):
    await unstarted_harness.start({"phrases": {"announcement": "Maintenant : {team}", "person_button": "Un humain"}})
    unstarted_harness.queue_model_replies(TRANSFER_TO_BILLING, "Voilà.")

    (post,) = unstarted_harness.get_reply_texts(await unstarted_harness.start_thread())
    assert "Maintenant : Billing team" in post
    assert "Un humain" in post

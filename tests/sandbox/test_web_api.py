"""The fake Slack Web API, tested with the real client."""

import asyncio

import pytest
from aiohttp import ClientError, ClientSession
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from bot.sandbox import (
    BOT_USER_ID,
    EXTERNAL_USER_ID,
    GENERAL_CHANNEL_ID,
    GUEST_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    TEAM_ID,
    FakeSlack,
    get_visible_text,
)

NO_UNFURLS = {"unfurl_links": False, "unfurl_media": False}
URL = "https://example.com/x"


def build_section(text, kind="mrkdwn", **options):
    return {"type": "section", "text": {"type": kind, "text": text, **options}}


def build_markdown_block(text):
    return {"type": "markdown", "text": text}


def build_buttons(*labels, action_id=None):
    id_field = {"action_id": action_id} if action_id else {}
    elements = [{"type": "button", "text": {"type": "plain_text", "text": label}, **id_field} for label in labels]
    return {"type": "actions", "elements": elements}


async def get_error_code(call):
    with pytest.raises(SlackApiError) as caught:
        await call
    return caught.value.response


@pytest.mark.parametrize(
    ("at_limit", "over_limit", "code"),
    [
        ([build_section("x")], [build_section("")], "invalid_blocks"),
        ([build_section("x" * 3000)], [build_section("x" * 3001)], "invalid_blocks"),
        ([build_section("x")] * 50, [build_section("x")] * 51, "invalid_blocks"),
        ([build_buttons("x" * 75)], [build_buttons("x" * 76)], "invalid_blocks"),
        ([build_buttons(*"x" * 25)], [build_buttons(*"x" * 26)], "invalid_blocks"),
        ([build_buttons("a", action_id="same")] * 2, [build_buttons("a", "b", action_id="same")], "invalid_blocks"),
        ([build_markdown_block("# a\nb\n" * 25)], [build_markdown_block("# a\nb\n" * 26)], "invalid_blocks"),
        ([build_markdown_block("x" * 6000)] * 2, [build_markdown_block("x" * 6001)] * 2, "msg_blocks_too_long"),
        ([build_section("x" * 3000)] * 4, [build_section("x" * 3000)] * 5, "msg_blocks_too_long"),
    ],
)
async def test_blocks_just_over_each_limit_are_rejected(slack, client, at_limit, over_limit, code):
    await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="fits", blocks=at_limit)
    assert (await get_error_code(client.chat_postMessage(channel=HELP_CHANNEL_ID, text="no", blocks=over_limit)))[
        "error"
    ] == code
    assert (len(slack.get_top_level_messages(HELP_CHANNEL_ID)), len(slack.rejected_calls)) == (1, 1)


async def test_long_text_is_split_on_post_and_rejected_on_update(slack, client):
    posted = await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="x" * 4001)
    assert [len(message["text"]) for message in slack.get_top_level_messages(HELP_CHANNEL_ID)] == [4000, 1]
    assert (await get_error_code(client.chat_update(channel=HELP_CHANNEL_ID, ts=posted["ts"], text="x" * 4001)))[
        "error"
    ] == "msg_too_long"


@pytest.mark.parametrize(
    ("content", "expected_mentions"),
    [
        (
            {"text": f"<@{STAFF_USER_ID}> <!here> <!subteam^S1|team> @channel &lt;!everyone&gt;"},
            [STAFF_USER_ID, "here", "S1"],
        ),
        ({"text": "@channel", "link_names": True}, ["channel"]),
        ({"text": "x", "blocks": [build_section("@here")]}, ["here"]),
        ({"text": "x", "blocks": [build_section("@here", verbatim=True), build_section("<!here>", "plain_text")]}, []),
        ({"text": "x", "blocks": [build_markdown_block("<!channel> &lt;!here>")]}, ["channel"]),
        ({"text": "<!here>", "blocks": [build_section("x")]}, ["here"]),
    ],
)
async def test_mentions_are_recorded_for_each_format(slack, client, content, expected_mentions):
    await client.chat_postMessage(channel=HELP_CHANNEL_ID, **content)
    assert [mention.target for mention in slack.mentions] == expected_mentions


@pytest.mark.parametrize(
    ("content", "fetched"),
    [
        ({"text": URL}, [URL]),
        ({"text": URL, "unfurl_links": False}, [URL]),
        ({"text": URL, **NO_UNFURLS}, []),
        ({"text": "x", "blocks": [build_markdown_block(f"[a]({URL})")]}, [URL]),
        ({"text": "x", "blocks": [build_section(URL, "plain_text"), build_section(URL, verbatim=True)]}, []),
        ({"text": "x", "blocks": [{"type": "image", "image_url": URL, "alt_text": "x"}], **NO_UNFURLS}, [URL]),
    ],
)
async def test_fetched_urls_are_recorded_for_each_format(slack, client, content, fetched):
    await client.chat_postMessage(channel=HELP_CHANNEL_ID, **content)
    assert slack.fetched_urls == fetched


async def test_update_notifies_nobody_drops_blocks_and_keeps_metadata(slack, client):
    metadata = {"event_type": "post", "event_payload": {"id": "1"}}
    posted = await client.chat_postMessage(
        channel=HELP_CHANNEL_ID, text="x", blocks=[build_section("old")], metadata=metadata
    )
    await client.chat_update(channel=HELP_CHANNEL_ID, ts=posted["ts"], text=f"<!here> {URL}")
    [message] = slack.get_top_level_messages(HELP_CHANNEL_ID)
    assert (get_visible_text(message), message["metadata"]) == (f"<!here> {URL}", metadata)
    assert (slack.mentions, slack.fetched_urls) == ([], [URL])


async def test_metadata_is_returned_only_on_request_and_invalid_type_is_dropped(client):
    for event_type in ("good_type", "bad.type"):
        metadata = {"event_type": event_type, "event_payload": {"id": "1"}}
        await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="x", metadata=metadata)
    invalid, valid = (await client.conversations_history(channel=HELP_CHANNEL_ID))["messages"]
    assert ("metadata" in invalid, valid["metadata"]) == (False, {"event_type": "good_type"})
    _, valid = (await client.conversations_history(channel=HELP_CHANNEL_ID, include_all_metadata=True))["messages"]
    assert valid["metadata"]["event_payload"] == {"id": "1"}


async def test_reply_to_deleted_parent_is_posted_at_top_level(slack, client):
    parent = await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "never mind")
    await slack.delete_user_message(parent)
    posted = await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="late", thread_ts=parent["ts"])
    assert "thread_ts" not in posted["message"]
    assert [get_visible_text(message) for message in slack.get_top_level_messages(HELP_CHANNEL_ID)] == ["late"]
    assert (await get_error_code(client.conversations_replies(channel=HELP_CHANNEL_ID, ts=parent["ts"])))[
        "error"
    ] == "thread_not_found"


@pytest.mark.parametrize("short_pages", [False, True])
async def test_pagination_yields_each_message_once_in_order(slack, client, short_pages):
    slack.faults.short_pages = short_pages
    top_level_timestamps = [
        (await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "top"))["ts"] for _ in range(9)
    ]
    replies = [
        (await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "reply", top_level_timestamps[0]))["ts"]
        for _ in range(9)
    ]

    async def list_messages(call):
        return [message["ts"] async for page in await call for message in page["messages"]]

    assert (
        await list_messages(client.conversations_history(channel=HELP_CHANNEL_ID, limit=2))
        == top_level_timestamps[::-1]
    )
    assert (
        await list_messages(
            client.conversations_history(
                channel=HELP_CHANNEL_ID, oldest=top_level_timestamps[2], latest=top_level_timestamps[5]
            )
        )
        == top_level_timestamps[4:2:-1]
    )
    later_replies = client.conversations_replies(
        channel=HELP_CHANNEL_ID, ts=top_level_timestamps[0], limit=2, oldest=replies[3], inclusive=True
    )
    assert await list_messages(later_replies) == [top_level_timestamps[0], *replies[3:]]


async def test_inaccessible_channels_return_errors(slack, client):
    slack.leave_channel(BOT_USER_ID, HELP_CHANNEL_ID)
    slack.leave_channel(BOT_USER_ID, SUPPORT_CHANNEL_ID)
    slack.archive_channel(GENERAL_CHANNEL_ID)
    codes = [
        (await get_error_code(client.chat_postMessage(channel=call, text="x")))["error"]
        for call in (HELP_CHANNEL_ID, SUPPORT_CHANNEL_ID, GENERAL_CHANNEL_ID)
    ]
    assert codes == ["not_in_channel", "channel_not_found", "is_archived"]
    assert slack.rejected_calls == []


async def test_only_manifest_scopes_are_granted():
    async with FakeSlack({"oauth_config": {"scopes": {"bot": ["chat:write", "pins:write"]}}}) as slack:
        client = AsyncWebClient(slack.bot_token, slack.api_url)
        assert (await client.auth_test()).headers["x-oauth-scopes"] == "chat:write,pins:write"
        assert (
            "username"
            not in (await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="x", username="Staff A"))["message"]
        )
        assert (await get_error_code(client.users_info(user=STAFF_USER_ID)))["needed"] == "users:read"
        assert (await get_error_code(client.auth_test(token="xoxb-wrong")))["error"] == "invalid_auth"
        assert (slack.scopes_used, [call.method for call in slack.rejected_calls]) == ({"chat:write"}, ["users.info"])


async def test_directory_distinguishes_guests_external_users_and_private_channels(client):
    guest, outsider = [(await client.users_info(user=user))["user"] for user in (GUEST_USER_ID, EXTERNAL_USER_ID)]
    assert guest["is_restricted"] and guest["team_id"] == TEAM_ID != outsider["team_id"]
    assert [channel["name"] for channel in (await client.users_conversations())["channels"]] == ["help", "general"]
    assert (await client.conversations_info(channel=SUPPORT_CHANNEL_ID))["channel"]["is_private"]
    assert REQUESTER_USER_ID not in (await client.conversations_members(channel=SUPPORT_CHANNEL_ID))["members"]


async def test_ephemeral_message_requires_channel_member_and_thread_with_replies(slack, client):
    parent = await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "hello")
    await client.chat_postEphemeral(
        channel=HELP_CHANNEL_ID, user=REQUESTER_USER_ID, text="unseen", thread_ts=parent["ts"]
    )
    await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "again", parent["ts"])
    await client.chat_postEphemeral(
        channel=HELP_CHANNEL_ID, user=REQUESTER_USER_ID, text="seen", thread_ts=parent["ts"]
    )
    assert [get_visible_text(message) for message in slack.get_ephemeral_messages(REQUESTER_USER_ID)] == ["seen"]
    refused = await get_error_code(
        client.chat_postEphemeral(channel=SUPPORT_CHANNEL_ID, user=REQUESTER_USER_ID, text="x")
    )
    assert refused["error"] == "user_not_in_channel"


async def test_files_can_be_uploaded_and_download_requires_token(slack, client):
    await client.files_upload_v2(channel=HELP_CHANNEL_ID, filename="chart.png", content=b"picture")
    url = slack.get_top_level_messages(HELP_CHANNEL_ID)[0]["files"][0]["url_private"]
    async with ClientSession() as http:
        assert await (await http.get(url, headers={"Authorization": f"Bearer {slack.bot_token}"})).read() == b"picture"
        assert (await http.get(url)).content_type == "text/html"


async def test_posts_are_rate_limited_per_channel_until_retry_after_elapses(slack, client):
    slack.rate_limiter.is_enforced = True
    for _ in range(3):
        await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="burst")
    limited = await get_error_code(client.chat_postMessage(channel=HELP_CHANNEL_ID, text="too fast"))
    assert (limited.status_code, limited.headers["Retry-After"]) == (429, "1")
    await client.chat_postMessage(channel=SUPPORT_CHANNEL_ID, text="another channel")
    slack.advance_clock(1)
    await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="in time")


async def test_restricted_history_returns_fifteen_messages_per_minute(slack, client):
    slack.rate_limiter.restricted_history = True
    for _ in range(16):
        await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "hello")
    assert len((await client.conversations_history(channel=HELP_CHANNEL_ID))["messages"]) == 15
    assert (await get_error_code(client.conversations_history(channel=HELP_CHANNEL_ID))).headers["Retry-After"] == "60"


@pytest.mark.parametrize(
    ("fault_kind", "error", "posts"),
    [
        ("is_archived", SlackApiError, 0),
        (429, SlackApiError, 0),
        (502, SlackApiError, 0),
        ("hang", TimeoutError, 0),
        ("lost", ClientError, 1),
    ],
)
async def test_scheduled_fault_is_injected_once_and_only_in_its_channel(slack, client, fault_kind, error, posts):
    slack.inject_fault("chat.postMessage", fault_kind, channel=HELP_CHANNEL_ID)
    await client.chat_postMessage(channel=SUPPORT_CHANNEL_ID, text="spared")
    with pytest.raises(error):
        await asyncio.wait_for(client.chat_postMessage(channel=HELP_CHANNEL_ID, text="struck"), 0.3)
    assert len(slack.get_top_level_messages(HELP_CHANNEL_ID)) == posts
    await client.chat_postMessage(channel=HELP_CHANNEL_ID, text="healed")


async def test_random_faults_are_deterministic_per_seed():
    def draw_faults(seed):
        faults = FakeSlack(seed=seed).faults
        faults.rate = 0.3
        return [faults.take_next_fault("chat.postMessage", HELP_CHANNEL_ID) for _ in range(50)]

    assert draw_faults(1) == draw_faults(1) != draw_faults(2)


def build_plain_text(text):
    return {"type": "plain_text", "text": text}


def build_form(**elements):
    blocks = [
        {"type": "input", "block_id": block_id, "label": build_plain_text(block_id), "element": element}
        for block_id, element in elements.items()
    ]
    return {"type": "modal", "title": build_plain_text("Form"), "submit": build_plain_text("Send"), "blocks": blocks}


OPTIONS = [{"text": build_plain_text(f"Option {index}"), "value": str(index)} for index in range(11)]


@pytest.mark.parametrize(
    ("element", "is_valid"),
    [
        ({"type": "checkboxes", "options": OPTIONS[:10], "initial_options": OPTIONS[:1]}, True),
        ({"type": "checkboxes", "options": OPTIONS}, False),
        ({"type": "checkboxes", "options": OPTIONS[:2], "initial_options": []}, False),
        ({"type": "radio_buttons", "options": OPTIONS[:2], "initial_option": OPTIONS[2]}, False),
        ({"type": "static_select", "options": OPTIONS[:1] * 2}, False),
        ({"type": "static_select"}, False),
        ({"type": "overflow", "options": OPTIONS[:2]}, False),
        ({"type": "datetimepicker", "initial_date_time": 1_800_000_000}, True),
        ({"type": "datetimepicker", "initial_date_time": 1_800_000_000.5}, False),
        ({"type": "file_input", "max_files": 10}, True),
        ({"type": "file_input", "max_files": 11}, False),
    ],
)
async def test_blocks_validate_checks_form_elements(client, element, is_valid):
    request = client.api_call("blocks.validate", json={"view": build_form(field=element)})
    if is_valid:
        assert (await request)["ok"]
    else:
        with pytest.raises(SlackApiError, match="invalid_arguments"):
            await request


async def test_view_update_needs_current_hash_and_keeps_values_of_unchanged_block_ids(slack, client):
    slack.triggers["trigger"] = (STAFF_USER_ID, slack.get_time() + 3)
    empty_input, filled_input = {"type": "plain_text_input"}, {"type": "plain_text_input", "initial_value": "Draft"}
    view = (await client.views_open(trigger_id="trigger", view=build_form(old=empty_input)))["view"]
    new_view = build_form(old=filled_input, new=filled_input)
    await client.views_update(view_id=view["id"], hash=view["hash"], view=new_view)

    assert list(await slack.submit_form(STAFF_USER_ID, {})) == ["old"]
    with pytest.raises(SlackApiError, match="hash_conflict"):
        await client.views_update(view_id=view["id"], hash=view["hash"], view=new_view)
    slack.close_form(STAFF_USER_ID)
    with pytest.raises(SlackApiError, match="not_found"):
        await client.views_update(view_id=view["id"], view=new_view)


async def test_app_can_delete_only_its_own_files(slack, client):
    upload = await client.files_upload_v2(channel=SUPPORT_CHANNEL_ID, content=b"log", filename="log.txt")
    await client.files_delete(file=upload["file"]["id"])

    assert slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[0]["files"][0]["mode"] == "tombstone"
    with pytest.raises(SlackApiError, match="cant_delete_file"):
        await client.files_delete(file=slack.add_file("user.txt", b"text")["id"])

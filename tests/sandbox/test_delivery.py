"""Events and interactions, as a real Bolt app receives them."""

import asyncio

import pytest
from aiohttp import ClientSession, WSServerHandshakeError
from slack_sdk.errors import SlackApiError

from bot.sandbox import (
    BOT_USER_ID,
    EXTERNAL_USER_ID,
    GENERAL_CHANNEL_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    FakeSlack,
    NotAcknowledgedError,
    get_button_labels,
    get_visible_text,
)


def build_plain_text(text):
    return {"type": "plain_text", "text": text}


CONTROLS_BLOCK = {
    "type": "actions",
    "elements": [
        {"type": "button", "action_id": "go", "text": build_plain_text("Go"), "value": "7"},
        {"type": "users_select", "action_id": "pass", "placeholder": build_plain_text("Pass to")},
        {"type": "overflow", "action_id": "more", "options": [{"text": build_plain_text("Close"), "value": "close"}]},
    ],
}
FORM_VIEW = {
    "type": "modal",
    "callback_id": "reply",
    "title": build_plain_text("Reply"),
    "submit": build_plain_text("Send"),
    "blocks": [
        {
            "type": "input",
            "block_id": "words",
            "label": build_plain_text("Words"),
            "element": {"type": "plain_text_input", "action_id": "value"},
        }
    ],
}


@pytest.fixture(params=["http", "socket"])
async def connected_app(request, connect):
    await connect(request.param)


@pytest.fixture
def events(app):
    received = []

    async def record(event):
        received.append(event)

    for kind in ("message", "app_mention", "app_home_opened", "member_joined_channel", "member_left_channel"):
        app.event(kind)(record)
    return received


@pytest.fixture
async def card(slack, client):
    await client.chat_postMessage(channel=SUPPORT_CHANNEL_ID, text="A card", blocks=[CONTROLS_BLOCK])
    return slack.get_top_level_messages(SUPPORT_CHANNEL_ID)[0]


async def test_mention_is_delivered_as_two_events_in_either_order(slack, events, connected_app):
    for _ in range(12):
        await slack.send_message(
            REQUESTER_USER_ID,
            HELP_CHANNEL_ID,
            "@Switchboard is 1 < 2 & <!channel>? See https://example.com/?a&b in #help.",
        )
    assert {event["type"] for event in events[::2]} == {"message", "app_mention"}
    assert len(events) == 24
    assert events[0]["text"] == (
        f"<@{BOT_USER_ID}> is 1 &lt; 2 &amp; &lt;!channel&gt;? "
        f"See <https://example.com/?a&amp;b> in <#{HELP_CHANNEL_ID}|help>."
    )


async def test_dm_emits_no_app_mention_and_channel_without_app_emits_no_events(slack, events, connected_app):
    await slack.send_message(
        REQUESTER_USER_ID, slack.add_channel("elsewhere", [REQUESTER_USER_ID]), "@Switchboard hello"
    )
    await slack.send_message(REQUESTER_USER_ID, slack.open_dm(REQUESTER_USER_ID), "@Switchboard hello")
    assert [(event["type"], event["channel_type"]) for event in events] == [("message", "im")]


async def test_message_events_match_slack_payload_format(slack, events, connect):
    await connect("http")
    parent = await slack.send_message(EXTERNAL_USER_ID, HELP_CHANNEL_ID, "first")
    reply = await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "all", parent["ts"], broadcast=True)
    await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "", parent["ts"], files={"shot.png": b"png"})
    await slack.edit_message(reply, "everyone")
    await slack.add_link_preview(reply)
    await slack.delete_user_message(reply)
    await slack.delete_user_message(parent)
    await slack.send_bot_message(HELP_CHANNEL_ID, "From a form", workflow_id="Wf1")
    first, broadcast, shared, edited, previewed, deleted, tombstone, workflow = events
    assert first["user_team"] != reply["team"]
    assert (broadcast["subtype"], broadcast["root"]["ts"]) == ("thread_broadcast", parent["ts"])
    assert (shared["subtype"], shared["files"][0]["mimetype"]) == ("file_share", "image/png")
    assert (edited["previous_message"]["text"], edited["message"]["text"]) == ("all", "everyone")
    assert previewed["message"]["text"] == previewed["previous_message"]["text"]
    assert (deleted["subtype"], deleted["deleted_ts"]) == ("message_deleted", reply["ts"])
    assert (tombstone["subtype"], tombstone["message"]["subtype"]) == ("message_changed", "tombstone")
    assert (workflow["subtype"], "user" in workflow) == ("bot_message", False)


async def test_channel_join_and_leave_emit_events(slack, events, connected_app):
    await slack.join_channel(REQUESTER_USER_ID, SUPPORT_CHANNEL_ID)
    await slack.leave_channel(REQUESTER_USER_ID, SUPPORT_CHANNEL_ID)
    await slack.wait_until(lambda: len(events) == 4)
    kinds = {event.get("subtype", event["type"]) for event in events}
    assert kinds == {"channel_join", "channel_leave", "member_joined_channel", "member_left_channel"}


async def test_unacknowledged_event_is_retried_three_times_then_lost(slack, app, connected_app):
    slack.delivery.ack_timeout_seconds = 0.15
    attempts = []

    @app.event("message")
    async def fail_request(request):
        attempts.append(request.headers.get("x-slack-retry-num", ["0"])[0])
        raise RuntimeError

    message = await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "hello")
    lost = await slack.wait_until(lambda: slack.lost_events)
    assert attempts == ["0", "1", "2", "3"]
    assert lost[0]["ts"] == message["ts"]


async def test_dropped_event_can_be_redelivered(slack, events, connected_app):
    slack.faults.drop_events = True
    message = await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "hello")
    slack.clear_faults()
    await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "later")
    await slack.redeliver_message(message)
    assert [event["text"] for event in events] == ["later", "hello"]


async def test_only_events_subscribed_in_manifest_are_delivered():
    manifest = {
        "oauth_config": {"scopes": {"bot": ["channels:history", "app_mentions:read"]}},
        "settings": {"event_subscriptions": {"bot_events": ["message.channels", "message.groups"]}},
    }
    async with FakeSlack(manifest, retry_delays=()) as slack:
        await slack.send_message(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "no scope")
        await slack.send_message(STAFF_USER_ID, GENERAL_CHANNEL_ID, "@Switchboard no subscription")
        assert [(event["type"], event["channel"]) for event in slack.lost_events] == [("message", GENERAL_CHANNEL_ID)]


async def test_events_are_distributed_over_sockets_and_continue_after_disconnect_frame(slack, events, connect):
    clients = [await connect("socket"), await connect("socket")]
    receiving_clients = set()
    for client in clients:

        async def record_client(client, request):
            receiving_clients.add(client)

        client.socket_mode_request_listeners.append(record_client)
    old = set(await slack.wait_until(lambda: len(slack.sockets) == 2 and slack.sockets))
    await slack.request_reconnect()
    await slack.wait_until(lambda: len(slack.sockets) == 2 and not old & set(slack.sockets))
    for _ in range(10):
        await slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "hello")
    assert (len(events), receiving_clients) == (10, set(clients))


async def test_frozen_socket_stays_open_and_ignores_pings(slack, client):
    url = (await client.apps_connections_open(app_token=slack.app_token))["url"]
    async with ClientSession() as session, session.ws_connect(url, autoping=False) as socket:
        assert (await socket.receive_json())["type"] == "hello"
        await socket.ping(b"one")
        assert (await socket.receive()).data == b"one"
        slack.freeze_sockets()
        await socket.ping(b"two")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(socket.receive(), 0.1)
        assert slack.sockets


async def test_buttons_and_menus_work_on_stale_message(slack, app, client, card, connected_app):
    actions = []

    async def record(ack, action):
        actions.append(action)
        await ack()

    for action_id in ("go", "pass", "more"):
        app.action(action_id)(record)
    await client.chat_update(channel=SUPPORT_CHANNEL_ID, ts=card["ts"], text="Closed")
    assert (get_button_labels(card), get_button_labels(slack.get_current_message(card))) == (["Go"], [])
    await slack.click_button(STAFF_USER_ID, card, "Go")
    await slack.select_option(STAFF_USER_ID, card, "Pass to", SECOND_STAFF_USER_ID)
    await slack.select_option(STAFF_USER_ID, card, None, "Close")
    click, user_selection, overflow_selection = actions
    assert (click["value"], user_selection["selected_user"], overflow_selection["selected_option"]["value"]) == (
        "7",
        SECOND_STAFF_USER_ID,
        "close",
    )


async def test_unacknowledged_click_raises_error(slack, card, connect):
    await connect("http")
    with pytest.raises(NotAcknowledgedError):
        await slack.click_button(STAFF_USER_ID, card, "Go")


async def test_form_stays_open_until_app_accepts_submission(slack, app, card, connected_app):
    @app.action("go")
    async def open_form(ack, body, client):
        await client.views_open(trigger_id=body["trigger_id"], view=FORM_VIEW)
        await ack()

    @app.view("reply")
    async def validate_form(ack, view):
        if view["state"]["values"]["words"]["value"]["value"] == "no":
            return await ack(response_action="errors", errors={"words": "Say more."})
        return await ack()

    await slack.click_button(STAFF_USER_ID, card, "Go")
    assert get_visible_text(slack.get_form(STAFF_USER_ID)) == "Reply\nWords"
    assert "required" in (await slack.submit_form(STAFF_USER_ID, {}))["words"]
    assert await slack.submit_form(STAFF_USER_ID, {"words": "no"}) == {"words": "Say more."}
    assert await slack.submit_form(STAFF_USER_ID, {"words": "Refunded."}) == {}
    assert slack.get_form(STAFF_USER_ID) is None


async def test_trigger_ids_and_response_urls_expire(slack, app, client, card, connect):
    interactions = []

    @app.action("go")
    async def store_interaction(ack, body, respond):
        interactions.append((body["trigger_id"], respond))
        await ack()

    await connect("http")
    await slack.click_button(STAFF_USER_ID, card, "Go")
    await slack.click_button(STAFF_USER_ID, card, "Go")
    (first_body, respond), (second_body, respond_late) = interactions
    await client.views_open(trigger_id=first_body, view=FORM_VIEW)
    statuses = [(await respond("Only you", replace_original=False)).status_code for _ in range(6)]
    assert (statuses, len(slack.get_ephemeral_messages(STAFF_USER_ID))) == ([200] * 5 + [404], 5)
    await respond_late("Overwritten")
    assert get_visible_text(slack.get_current_message(card)) == "Overwritten"
    slack.advance_clock(31 * 60)
    assert (await respond_late("Too late")).status_code == 404
    for trigger_id, code in ((first_body, "exchanged_trigger_id"), (second_body, "expired_trigger_id")):
        with pytest.raises(SlackApiError, match=code):
            await client.views_open(trigger_id=trigger_id, view=FORM_VIEW)


async def test_command_returns_its_response_and_home_shows_published_view(slack, app, connected_app):
    @app.command("/switchboard")
    async def handle_command(ack, command):
        await ack(f"Did {command['text']}")

    @app.event("app_home_opened")
    async def publish_home(event, client):
        await client.views_publish(user_id=event["user"], view={"type": "home", "blocks": [CONTROLS_BLOCK]})

    assert await slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, "/switchboard pause") == "Did pause"
    await slack.open_home(STAFF_USER_ID)
    assert (get_button_labels(slack.get_home_view(STAFF_USER_ID)), slack.get_home_view(REQUESTER_USER_ID)) == (
        ["Go"],
        None,
    )


@pytest.mark.parametrize("is_first_handshake_refused", [False, True])
async def test_socket_url_is_valid_for_one_handshake(slack, client, is_first_handshake_refused):
    url = (await client.apps_connections_open(app_token=slack.app_token))["url"]
    slack.inject_fault("socket_handshake", 503, int(is_first_handshake_refused))
    statuses = []

    async with ClientSession() as session:
        for _ in range(2):
            try:
                async with session.ws_connect(url):
                    statuses.append(101)
            except WSServerHandshakeError as error:
                statuses.append(error.status)

    assert statuses == [503 if is_first_handshake_refused else 101, 401]

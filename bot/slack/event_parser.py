"""Converts Slack message events to inbox items, with no I/O. `enricher` adds whatever needs an API call."""

import re
from collections.abc import Collection

from pydantic_core import from_json

from bot.logs import log
from bot.runs.inbox import ChannelKind, InboundMessage, MessageChange
from bot.slack.client import Json
from bot.slack.files import parse_file
from bot.slack.message_text import extract_text
from bot.slack.workspace import Workspace
from bot.store import InboxDestination
from handoff import File

CONTENT_MESSAGE_SUBTYPES = {None, "file_share", "thread_broadcast", "bot_message", "me_message"}
JOIN_WINDOW_SECONDS = {"help": 30, "dm": 600, "guest": 0}
MAX_TEXT_LENGTH = 60_000  # Slack's limit of 40,000, plus room for a forwarded message.
MAX_FILES_PER_MESSAGE = 10


def parse_message_event(
    event: Json, workspace: Workspace, workflow_ids: Collection[str]
) -> tuple[InboxDestination, InboundMessage | MessageChange] | None:
    channel_id = event["channel"]
    if channel_id in workspace.staff_channel_ids:
        return None
    if event.get("subtype") in ("message_changed", "message_deleted"):
        return _parse_message_change(event, workspace)
    is_own_or_system_message = event.get("user") in (workspace.bot_user_id, "USLACKBOT")
    if is_own_or_system_message or event.get("subtype") not in CONTENT_MESSAGE_SUBTYPES:
        return None
    ts, thread_ts = event["ts"], event.get("thread_ts") or event["ts"]
    if event.get("bot_id") or not event.get("user"):
        if thread_ts != ts or not any(event.get(key) in workflow_ids for key in ("bot_id", "workflow_id", "app_id")):
            reason = "it is a reply" if thread_ts != ts else "its id is not under `workflows` in the desk"
            log.info("automated_post_skipped", channel=channel_id, bot_id=event.get("bot_id"), why=reason)
            return None

    message = parse_message(event, workspace)
    is_served_channel = message.channel_kind != "guest"
    # A reply can precede its parent. The parent's author opens the run; other replies are buffered until then.
    can_open_run = (
        message.mentions_bot
        or message.channel_kind == "dm"
        or (is_served_channel and event.get("parent_user_id", message.user_id) == message.user_id)
    )
    destination = InboxDestination(
        channel_id,
        thread_ts,
        deduplication_key=ts + "@" * message.mentions_bot,  # An edit that adds a mention is not a duplicate.
        if_run_missing="open" if can_open_run else "park" if is_served_channel else "drop",
        ts=ts,
        user_id=message.user_id,
        join_window_seconds=0 if message.bot_name else JOIN_WINDOW_SECONDS[message.channel_kind],
    )
    return destination, message.but(can_open_run=can_open_run)


def is_own_message_event(body: bytes, workspace: Workspace) -> bool:
    """Whether a request is the event for one of the bot's own messages."""
    try:
        return workspace.bot_id.encode() in body and from_json(body)["event"]["bot_id"] == workspace.bot_id
    except (ValueError, LookupError, TypeError):
        return False


def parse_message(message: Json, workspace: Workspace) -> InboundMessage:
    channel_id = message["channel"]
    is_automated = message.get("bot_id") or not message.get("user")
    is_dm = message.get("channel_type") == "im" or channel_id.startswith("D")
    channel_kind: ChannelKind = "dm" if is_dm else "help" if channel_id in workspace.help_channels else "guest"
    mrkdwn = extract_text(message)
    bot_name = message.get("username") or message.get("bot_profile", {}).get("name") or "An app"
    return InboundMessage(
        channel_id=channel_id,
        ts=message["ts"],
        thread_ts=message.get("thread_ts") or message["ts"],
        channel_kind=channel_kind,
        user_id=message.get("bot_id") or message.get("user") or "",
        text=_convert_to_plain_text(mrkdwn, workspace),
        files=_extract_files(message),
        mentions_bot=message.get("type") == "app_mention" or bool(re.search(f"<@{workspace.bot_user_id}[>|]", mrkdwn)),
        bot_name=bot_name if is_automated else "",
    )


def _parse_message_change(event: Json, workspace: Workspace) -> tuple[InboxDestination, MessageChange] | None:
    previous_message, current_message = event.get("previous_message") or {}, event.get("message") or {}
    ts = event.get("deleted_ts") or current_message["ts"]
    if event["subtype"] == "message_deleted" or current_message.get("subtype") == "tombstone":
        change = MessageChange(ts=ts, text=None)
    elif current_message.get("bot_id") or _extract_content(current_message) == _extract_content(previous_message):
        return None  # An update by an app, or a link preview.
    else:
        change = MessageChange(
            ts=ts,
            text=_convert_to_plain_text(extract_text(current_message), workspace),
            files=_extract_files(current_message),
        )
    thread_ts = current_message.get("thread_ts") or previous_message.get("thread_ts") or ts
    return InboxDestination(event["channel"], thread_ts, deduplication_key=f"change {event['ts']}"), change


def _convert_to_plain_text(mrkdwn: str, workspace: Workspace) -> str:
    def convert_token(token: re.Match[str]) -> str:
        target, _, label = token[1].partition("|")
        if target == f"@{workspace.bot_user_id}":
            return ""
        if target[0] in "@#":
            return target[0] + (label or target[1:])
        if target[0] == "!":
            return label or f"@{target[1:]}"
        return label if label and target.endswith(label) else f"{label} ({target})" if label else target

    text = re.sub(r"<([^<>|\n][^<>\n]*)>", convert_token, mrkdwn)
    text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()
    return text[:MAX_TEXT_LENGTH].encode(errors="replace").decode()  # A lone surrogate cannot be serialized.


def _extract_content(message: Json) -> tuple[str, tuple[File, ...]]:
    return extract_text(message), _extract_files(message)


def _extract_files(message: Json) -> tuple[File, ...]:
    forwarded_files = [file for part in message.get("attachments") or () for file in part.get("files") or ()]
    return tuple(map(parse_file, [*(message.get("files") or ()), *forwarded_files][:MAX_FILES_PER_MESSAGE]))

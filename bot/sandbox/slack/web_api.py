"""The Web API methods that the bot uses."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from copy import deepcopy
from decimal import Decimal
from typing import TypeVar

from bot.sandbox.loopback import Json
from bot.sandbox.slack.blocks import get_initial_values, iterate_controls
from bot.sandbox.slack.directory import APP_ID, BOT_ID, BOT_USER_ID, TEAM_ID, Channel
from bot.sandbox.slack.mentions import Mention, find_image_urls, find_links, find_mentions
from bot.sandbox.slack.rate_limiter import RateLimiter
from bot.sandbox.slack.validation import (
    MAX_SPLIT_TEXT_LENGTH,
    MAX_TEXT_LENGTH,
    SlackError,
    validate_message,
    validate_view,
)
from bot.sandbox.slack.workspace import ResponseUrl, Workspace

T = TypeVar("T")

APP_AUTHOR_FIELDS = {"user": BOT_USER_ID, "bot_id": BOT_ID, "app_id": APP_ID, "team": TEAM_ID}
CONVERSATION_TYPES = {"public_channel": "channels", "private_channel": "groups", "im": "im", "mpim": "mpim"}


class WebApi:
    def __init__(self, workspace: Workspace, rate_limiter: RateLimiter) -> None:
        self.mentions: list[Mention] = []
        self.fetched_urls: list[str] = []
        self._workspace, self._app, self._rate_limiter = workspace, workspace.app, rate_limiter
        self.methods: dict[str, Callable[[Json], Json]] = {
            "auth.test": self.get_auth_info,
            "apps.connections.open": self.open_connection,
            "chat.postMessage": self.post_message,
            "chat.postEphemeral": self.post_ephemeral,
            "chat.update": self.update_message,
            "chat.delete": self.delete_message,
            "chat.getPermalink": self.get_permalink,
            "conversations.info": self.get_channel_info,
            "conversations.list": self.list_channels,
            "conversations.members": self.list_members,
            "conversations.history": self.list_history,
            "conversations.replies": self.list_replies,
            "users.conversations": self.list_joined_channels,
            "users.info": self.get_user_info,
            "users.lookupByEmail": self.find_user_by_email,
            "usergroups.users.list": self.list_group_members,
            "conversations.open": self.open_conversation,
            "files.info": self.get_file_info,
            "reactions.add": self.add_reaction,
            "reactions.remove": self.remove_reaction,
            "pins.add": self.add_pin,
            "views.open": self.open_view,
            "views.update": self.update_view,
            "blocks.validate": self.validate_blocks,
            "files.delete": self.delete_file,
            "views.publish": self.publish_view,
            "files.getUploadURLExternal": self.start_upload,
            "files.completeUploadExternal": self.complete_upload,
        }

    def get_auth_info(self, args: Json) -> Json:
        team = {"url": f"{self._workspace.url}/", "team": "Sandbox", "team_id": TEAM_ID, "is_enterprise_install": False}
        return {**team, "user": "switchboard", "user_id": BOT_USER_ID, "bot_id": BOT_ID}

    def open_connection(self, args: Json) -> Json:
        return {"url": f"{self._workspace.url.replace('http', 'ws', 1)}/socket/{self._app.app_token}"}

    def post_message(self, args: Json) -> Json:
        channel, content = (
            self._get_writable_channel(args["channel"]),
            build_app_message(args) | self._get_custom_identity(args),
        )
        parent = channel.messages.get(args.get("thread_ts", ""), {})
        if parent.get("subtype", "").startswith("channel_"):
            raise SlackError("cannot_reply_to_message")
        if parent and _is_true(args.get("reply_broadcast")):
            content["subtype"] = "thread_broadcast"
        text = content["text"][:MAX_SPLIT_TEXT_LENGTH]
        parts = (
            [text]
            if "blocks" in content
            else [text[offset : offset + MAX_TEXT_LENGTH] for offset in range(0, len(text), MAX_TEXT_LENGTH)]
        )
        for part in parts:
            message = self._store_post(channel, {**content, "text": part}, args)
        return {"channel": channel.id, "ts": message["ts"], "message": _serialize_message(message, with_metadata=True)}

    def post_ephemeral(self, args: Json) -> Json:
        channel = self._get_writable_channel(args["channel"])
        if args["user"] not in channel.members:
            raise SlackError("user_not_in_channel")
        content = build_app_message(args) | self._get_custom_identity(args)
        self.fetched_urls += find_image_urls(content)
        return {
            "message_ts": self._workspace.add_ephemeral(args["user"], channel.id, content, args.get("thread_ts"))["ts"]
        }

    def update_message(self, args: Json) -> Json:
        old = self._get_own_message(args, "cant_update_message")
        if len(args.get("text", "")) > MAX_TEXT_LENGTH:
            raise SlackError("msg_too_long")
        new = self._replace_message(old, build_app_message(args))
        return {
            "channel": new["channel"],
            "ts": new["ts"],
            "text": new["text"],
            "message": _serialize_message(new, True),
        }

    def delete_message(self, args: Json) -> Json:
        self._workspace.delete_message(self._get_own_message(args, "cant_delete_message"))
        return {"channel": args["channel"], "ts": args["ts"]}

    def get_permalink(self, args: Json) -> Json:
        message = _get_message(self._get_visible_channel(args["channel"]), args["message_ts"])
        return {"channel": args["channel"], "permalink": self._workspace.get_permalink(message)}

    def post_to_response_url(self, url: ResponseUrl, args: Json) -> Json:
        """Handle a POST to a `response_url`."""
        if url.remaining_uses == 0 or self._workspace.get_time() > url.expires_at:
            raise SlackError("used_url" if url.remaining_uses == 0 else "expired_url")
        url.remaining_uses -= 1
        source, ephemerals = url.source, self._workspace.ephemeral_messages_by_user[url.user]
        deletes = _is_true(args.get("delete_original"))
        if source and (deletes or _is_true(args.get("replace_original", True))):
            if source["ts"] in ephemerals and deletes:
                del ephemerals[source["ts"]]
            elif source["ts"] in ephemerals:
                ephemerals[source["ts"]] = _replace_content(source, build_app_message(args))
            elif deletes:
                self._workspace.delete_message(_get_message(self._workspace.channels[url.channel], source["ts"]))
            else:
                self._replace_message(
                    _get_message(self._workspace.channels[url.channel], source["ts"]), build_app_message(args)
                )
        elif args.get("response_type") == "in_channel":
            self._store_post(self._workspace.channels[url.channel], build_app_message(args), args)
        else:
            self._workspace.add_ephemeral(url.user, url.channel, build_app_message(args), args.get("thread_ts"))
        return {}

    def get_channel_info(self, args: Json) -> Json:
        return {"channel": _serialize_channel(self._get_readable_channel(args["channel"], "read"))}

    def list_channels(self, args: Json, member: str | None = None) -> Json:
        prefixes = [CONVERSATION_TYPES[kind.strip()] for kind in args.get("types", "public_channel").split(",")]
        for prefix in prefixes:
            self._app.require_scope(f"{prefix}:read")
        channels = [
            channel
            for channel in self._workspace.channels.values()
            if channel.scope_prefix in prefixes
            and (channel.kind == "channel" or BOT_USER_ID in channel.members)
            and (member is None or member in channel.members)
            and not (channel.archived and _is_true(args.get("exclude_archived")))
        ]
        page, metadata = self._paginate_items(channels, args)
        return {"channels": [_serialize_channel(channel) for channel in page], **metadata}

    def list_joined_channels(self, args: Json) -> Json:
        return self.list_channels(args, member=args.get("user", BOT_USER_ID))

    def list_members(self, args: Json) -> Json:
        page, metadata = self._paginate_items(sorted(self._get_readable_channel(args["channel"], "read").members), args)
        return {"members": page, **metadata}

    def list_history(self, args: Json) -> Json:
        channel = self._get_readable_channel(args["channel"], "history")
        # The cursor is an offset from the oldest message, so new posts do not shift later pages.
        window = _get_index_range(channel.top_level, args)
        window = range(min(window.stop, int(args.get("cursor") or window.stop)) - 1, window.start - 1, -1)
        page = window[: self._get_history_page_size(args, default=100)]
        cursor = str(window[len(page)] + 1) if len(page) < len(window) else ""
        return _build_history_response(
            [channel.messages[channel.top_level[position]] for position in page], cursor, args
        )

    def list_replies(self, args: Json) -> Json:
        channel = self._get_readable_channel(args["channel"], "history")
        if args["ts"] not in channel.messages:
            raise SlackError("thread_not_found")
        thread = channel.threads.get(args["ts"], [])
        window = _get_index_range(thread, args)
        window = range(max(window.start, int(args.get("cursor") or 0)), window.stop)
        page = window[: self._get_history_page_size(args, default=1_000)]
        cursor = str(window[len(page)]) if len(page) < len(window) else ""
        parent = [] if args.get("cursor") else [args["ts"]]
        return _build_history_response(
            [channel.messages[ts] for ts in parent + [thread[offset] for offset in page]], cursor, args
        )

    def get_user_info(self, args: Json) -> Json:
        self._app.require_scope("users:read")
        if not (user := self._workspace.users.get(args["user"])):
            raise SlackError("user_not_found")
        profile = {"display_name": user.name, "real_name": user.name}
        if user.team == TEAM_ID and self._app.use_scope_if_granted("users:read.email"):
            profile["email"] = user.email
        names = {"id": user.id, "team_id": user.team, "name": user.handle, "real_name": user.name}
        flags = {"is_bot": user.is_bot, "is_restricted": user.guest, "is_ultra_restricted": False}
        flags["deleted"] = user.id in self._workspace.deactivated_user_ids
        return {"user": {**names, **flags, "tz": "UTC", "profile": profile}}

    def find_user_by_email(self, args: Json) -> Json:
        self._app.require_scope("users:read.email")
        for user_id in self._workspace.users:
            response = self.get_user_info({"user": user_id})
            if response["user"]["profile"].get("email") == args["email"].lower():
                return response
        raise SlackError("users_not_found")

    def list_group_members(self, args: Json) -> Json:
        self._app.require_scope("usergroups:read")
        if args["usergroup"] not in self._workspace.user_groups:
            raise SlackError("no_such_subteam")
        return {"users": self._workspace.user_groups[args["usergroup"]]}

    def open_conversation(self, args: Json) -> Json:
        """Opens a DM with one user. Group DMs are not implemented."""
        self._app.require_scope("im:write")
        if args["users"] not in self._workspace.users:
            raise SlackError("user_not_found")
        if args["users"] in self._workspace.deactivated_user_ids:
            raise SlackError("user_disabled")
        if self._workspace.users[args["users"]].is_bot:
            raise SlackError("cannot_dm_bot")
        return {"channel": {"id": self._workspace.open_dm(args["users"])}}

    def get_file_info(self, args: Json) -> Json:
        self._app.require_scope("files:read")
        if not (file := self._workspace.files.get(args["file"])):
            raise SlackError("file_not_found")
        return {"file": file.info}

    def delete_file(self, args: Json) -> Json:
        """A bot token can delete only the files that the app uploaded."""
        self._app.require_scope("files:write")
        if not (file := self._workspace.files.get(args["file"])):
            raise SlackError("file_not_found")
        if file.info.get("user") != BOT_USER_ID:
            raise SlackError("cant_delete_file")
        self._workspace.remove_file(args["file"])
        return {}

    def add_reaction(self, args: Json) -> Json:
        message = self._get_target_message(args, "reactions:write")
        reactions = message.get("reactions", [])
        if any(reaction["name"] == args["name"] for reaction in reactions):
            raise SlackError("already_reacted")
        self._workspace.store_message(
            {**message, "reactions": [*reactions, {"name": args["name"], "users": [BOT_USER_ID], "count": 1}]}
        )
        return {}

    def remove_reaction(self, args: Json) -> Json:
        message = self._get_target_message(args, "reactions:write")
        other_reactions = [reaction for reaction in message.get("reactions", ()) if reaction["name"] != args["name"]]
        if other_reactions == message.get("reactions", []):
            raise SlackError("no_reaction")
        self._workspace.store_message({**message, "reactions": other_reactions})
        return {}

    def add_pin(self, args: Json) -> Json:
        message = self._get_target_message(args, "pins:write")
        if "pinned_to" in message:
            raise SlackError("already_pinned")
        self._workspace.store_message({**message, "pinned_to": [message["channel"]]})
        return {}

    def open_view(self, args: Json) -> Json:
        triggers, trigger_id = self._workspace.triggers, args["trigger_id"]
        if not (trigger := triggers.get(trigger_id)):
            raise SlackError("exchanged_trigger_id" if trigger_id in triggers else "invalid_trigger_id")
        user, expires = trigger
        if self._workspace.get_time() > expires:
            raise SlackError("expired_trigger_id")
        view = self._workspace.forms[user] = build_app_view(self._workspace, args["view"], "modal")
        self._workspace.form_input_values.pop(user, None)
        triggers[trigger_id] = None
        self.fetched_urls += find_image_urls(view)
        return {"view": view}

    def update_view(self, args: Json) -> Json:
        forms = self._workspace.forms
        if not (user := next((user for user, form in forms.items() if form["id"] == args["view_id"]), None)):
            raise SlackError("not_found")
        if args.get("hash", forms[user]["hash"]) != forms[user]["hash"]:
            raise SlackError("hash_conflict")
        view = build_app_view(self._workspace, args["view"], "modal") | {"id": args["view_id"]}
        # An input that keeps its block_id keeps its value, whatever its new initial value is.
        previous_values = get_initial_values(forms[user]) | self._workspace.form_input_values.get(user, {})
        retained_ids = previous_values.keys() & get_initial_values(view).keys()
        self._workspace.form_input_values[user] = {block_id: previous_values[block_id] for block_id in retained_ids}
        forms[user] = view
        self.fetched_urls += find_image_urls(view)
        return {"view": view}

    def validate_blocks(self, args: Json) -> Json:
        """Validate a `view`, a `message` or `blocks` without posting it. This method needs no scope."""
        if view := args.get("view"):
            validate_view(view, view["type"])
        else:
            message = args.get("message") or {"blocks": args["blocks"]}
            build_app_message(json.loads(message) if isinstance(message, str) else message)
        return {}

    def publish_view(self, args: Json) -> Json:
        if not self._app.get_setting("features.app_home.home_tab_enabled"):
            raise SlackError("not_enabled", "the manifest needs features.app_home.home_tab_enabled")
        view = self._workspace.home_views[args["user_id"]] = build_app_view(self._workspace, args["view"], "home")
        self.fetched_urls += find_image_urls(view)
        return {"view": view}

    def start_upload(self, args: Json) -> Json:
        self._app.require_scope("files:write")
        if int(args["length"]) <= 0:
            raise SlackError("invalid_arguments", "length must be above 0")
        info = self._workspace.add_file(args["filename"], b"")
        info["user"] = BOT_USER_ID
        return {"file_id": info["id"], "upload_url": f"{self._workspace.url}/upload/{info['id']}"}

    def complete_upload(self, args: Json) -> Json:
        self._app.require_scope("files:write")
        files = []
        for arguments in args["files"]:
            if not (file := self._workspace.files.get(arguments["id"])) or not file.content:
                raise SlackError("file_not_found")
            files.append({**file.info, "size": len(file.content), "title": arguments.get("title") or file.info["name"]})
        if channel := args.get("channel_id"):
            content = {
                **APP_AUTHOR_FIELDS,
                "subtype": "file_share",
                "text": args.get("initial_comment", ""),
                "files": files,
            }
            self._store_post(self._get_writable_channel(channel), content, {"thread_ts": args.get("thread_ts")})
        return {"files": files}

    def _store_post(self, channel: Channel, content: Json, args: Json) -> Json:
        message = self._workspace.add_message(channel, content, args.get("thread_ts"))
        link_names = _is_true(args.get("link_names")) or args.get("parse") == "full"
        self.mentions += [Mention(target, message) for target in find_mentions(message, link_names)]
        unfurls = any(_is_true(args.get(flag, True)) for flag in ("unfurl_links", "unfurl_media"))
        self._record_fetched_urls(find_image_urls(message) + (find_links(message) if unfurls else []))
        self._workspace.publish_message(message)
        return message

    def _replace_message(self, old: Json, content: Json) -> Json:
        """An update notifies nobody. It has no unfurl flags, so any link that it adds is recorded as fetched."""
        new = _replace_content(old, content)
        known_urls = find_image_urls(old) + find_links(old)
        self._record_fetched_urls([url for url in find_image_urls(new) + find_links(new) if url not in known_urls])
        self._workspace.change_message(new)
        return new

    def _record_fetched_urls(self, urls: list[str]) -> None:
        self.fetched_urls += [url for url in urls if not url.startswith(f"{self._workspace.url}/")]

    def _get_custom_identity(self, args: Json) -> Json:
        icons = {name: args[key] for name, key in (("emoji", "icon_emoji"), ("image_url", "icon_url")) if args.get(key)}
        identity = {key: value for key, value in (("username", args.get("username")), ("icons", icons)) if value}
        return identity if identity and self._app.use_scope_if_granted("chat:write.customize") else {}

    def _get_visible_channel(self, channel_id: str) -> Channel:
        channel = self._workspace.channels.get(channel_id)
        if not channel or (channel.kind != "channel" and BOT_USER_ID not in channel.members):
            raise SlackError("channel_not_found")
        return channel

    def _get_readable_channel(self, channel_id: str, permission: str) -> Channel:
        channel = self._get_visible_channel(channel_id)
        self._app.require_scope(f"{channel.scope_prefix}:{permission}")
        if permission == "history" and BOT_USER_ID not in channel.members:
            raise SlackError("not_in_channel")
        return channel

    def _get_writable_channel(self, target: str, scope: str = "chat:write") -> Channel:
        self._app.require_scope(scope)
        channel = self._get_visible_channel(
            self._workspace.open_dm(target) if target in self._workspace.users else target
        )
        if channel.archived:
            raise SlackError("is_archived")
        if BOT_USER_ID not in channel.members and not self._app.use_scope_if_granted("chat:write.public"):
            raise SlackError("not_in_channel")
        return channel

    def _get_own_message(self, args: Json, error_code: str) -> Json:
        message = _get_message(self._get_writable_channel(args["channel"]), args["ts"])
        if message.get("bot_id") != BOT_ID:
            raise SlackError(error_code)
        return message

    def _get_target_message(self, args: Json, scope: str) -> Json:
        return _get_message(self._get_writable_channel(args["channel"], scope), args["timestamp"])

    def _get_page_size(self, args: Json, default: int) -> int:
        faults, requested_size = self._workspace.faults, min(int(args.get("limit") or default), 1_000)
        return min(requested_size, faults.random.randrange(3)) if faults.short_pages else requested_size

    def _get_history_page_size(self, args: Json, default: int) -> int:
        return min(self._get_page_size(args, default), 15 if self._rate_limiter.restricted_history else 1_000)

    def _paginate_items(self, items: Sequence[T], args: Json) -> tuple[Sequence[T], Json]:
        start = int(args.get("cursor") or 0)
        end = start + self._get_page_size(args, default=100)
        return items[start:end], {"response_metadata": {"next_cursor": str(end) if end < len(items) else ""}}


def build_app_message(args: Json) -> Json:
    """Build and validate the content of a message from the app."""
    text, blocks = args.get("text") or "", args.get("blocks") or []
    if markdown := args.get("markdown_text"):
        if text or blocks:
            raise SlackError("markdown_text_conflict")
        text, blocks = markdown, [{"type": "markdown", "text": markdown}]
    validate_message(text, blocks)
    content: Json = {**APP_AUTHOR_FIELDS, "text": text}
    if blocks:
        content["blocks"] = _assign_missing_ids(blocks)
    if args.get("attachments"):
        content["attachments"] = args["attachments"]
    if metadata := args.get("metadata"):
        if "event_type" not in metadata or not isinstance(metadata.get("event_payload"), dict):
            raise SlackError("invalid_metadata_schema")
        if re.fullmatch(r"[A-Za-z0-9_-]+", metadata["event_type"]):  # Slack silently drops other event types
            content["metadata"] = metadata
    return content


def build_app_view(workspace: Workspace, view: Json, kind: str) -> Json:
    validate_view(view, kind)
    if any(control["type"] == "file_input" for _, control in iterate_controls(view)):
        workspace.app.require_scope("files:read")
    generated_fields = {
        "id": workspace.generate_id("V"),
        "hash": workspace.generate_ts(),
        "team_id": TEAM_ID,
        "state": {"values": {}},
    }
    return {
        "private_metadata": "",
        "callback_id": "",
        **view,
        **generated_fields,
        "blocks": _assign_missing_ids(view["blocks"]),
    }


def _assign_missing_ids(blocks: list[Json]) -> list[Json]:
    """Assign ids to the blocks and controls that have none, as Slack does."""
    blocks = deepcopy(blocks)
    for number, block in enumerate(blocks):
        block.setdefault("block_id", f"block{number}")
    for number, (_, control) in enumerate(iterate_controls({"blocks": blocks})):
        control.setdefault("action_id", f"action{number}")
    return blocks


def _replace_content(message: Json, content: Json) -> Json:
    return {key: value for key, value in message.items() if key != "blocks"} | content


def _is_true(value: object) -> bool:
    return value in (True, "1", "true", "True")


def _get_message(channel: Channel, ts: str) -> Json:
    if ts not in channel.messages:
        raise SlackError("message_not_found")
    return channel.messages[ts]


def _get_index_range(index: list[str], args: Json) -> range:
    """Return the positions in `index` between the `oldest` and `latest` arguments."""
    oldest, latest = (f"{Decimal(str(args.get(key) or end)):017.6f}" for key, end in (("oldest", 0), ("latest", 9e9)))
    if _is_true(args.get("inclusive")):
        return range(bisect_left(index, oldest), bisect_right(index, latest))
    return range(bisect_right(index, oldest), bisect_left(index, latest))


def _build_history_response(messages: list[Json], cursor: str, args: Json) -> Json:
    serialized = [_serialize_message(message, _is_true(args.get("include_all_metadata"))) for message in messages]
    return {"messages": serialized, "has_more": bool(cursor), "response_metadata": {"next_cursor": cursor}}


def _serialize_message(message: Json, with_metadata: bool) -> Json:
    serialized = {key: value for key, value in message.items() if key != "channel"}
    if "metadata" in serialized and not with_metadata:
        serialized["metadata"] = {"event_type": serialized["metadata"]["event_type"]}
    return serialized


def _serialize_channel(channel: Channel) -> Json:
    if channel.kind == "im":
        return {"id": channel.id, "is_im": True, "is_archived": False, "user": min(channel.members - {BOT_USER_ID})}
    return {
        "id": channel.id,
        "name": channel.name,
        "is_channel": True,
        "is_im": False,
        "is_mpim": channel.kind == "mpim",
        "is_private": channel.kind != "channel",
        "is_shared": channel.shared,
        "is_ext_shared": channel.shared,
        "is_pending_ext_shared": channel.pending_shared,
        "is_archived": channel.archived,
        "is_member": BOT_USER_ID in channel.members,
    }

"""The workspace's state, and the event that each change publishes.

A stored message is replaced, never mutated, so any message that a caller holds is a snapshot.
"""

import mimetypes
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random

from bot.sandbox.loopback import Json
from bot.sandbox.slack.change_notifier import ChangeNotifier
from bot.sandbox.slack.delivery import EventDelivery
from bot.sandbox.slack.directory import (
    BOT_USER_ID,
    EXTERNAL_TEAM_ID,
    TEAM_ID,
    Channel,
    User,
    create_default_channels,
    create_default_users,
)
from bot.sandbox.slack.faults import FaultSettings
from bot.sandbox.slack.installation import Installation


@dataclass
class File:
    info: Json
    content: bytes


@dataclass
class ResponseUrl:
    user: str
    channel: str
    source: Json | None  # the message whose button was clicked
    expires_at: float
    remaining_uses: int = 5


class Workspace:
    def __init__(self, manifest: Json | None, seed: int, retry_delays: Sequence[float]) -> None:
        self.url = ""
        self.app = Installation(manifest)
        self.faults = FaultSettings(Random(seed))
        self.change_notifier = ChangeNotifier()
        self.delivery = EventDelivery(self.app, self.faults, self.change_notifier, retry_delays)
        self.users = {user.id: user for user in create_default_users()}
        self.channels = {channel.id: channel for channel in create_default_channels()}
        self.user_groups: dict[str, list[str]] = {}  # Member ids by group id.
        self.files: dict[str, File] = {}
        self.forms: dict[str, Json] = {}
        self.form_input_values: dict[str, Json] = {}  # By user: the input values that survived a views.update.
        self.deactivated_user_ids: set[str] = set()
        self.home_views: dict[str, Json] = {}
        self.triggers: dict[str, tuple[str, float] | None] = {}  # (user id, expiry time); None once used
        self.response_urls: dict[str, ResponseUrl] = {}
        self.ephemeral_messages_by_user: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self._id_counter = count(1)
        self._clock_offset_seconds = 0.0
        self._last_microsecond = 0

    def get_time(self) -> float:
        return time.time() + self._clock_offset_seconds

    def advance_clock(self, seconds: float) -> None:
        """Advance the clock used for `ts` values, rate limits, trigger ids and response URLs."""
        self._clock_offset_seconds += seconds

    def generate_ts(self) -> str:
        self._last_microsecond = max(self._last_microsecond + 1, int(self.get_time() * 1_000_000))
        return "{}.{:06}".format(*divmod(self._last_microsecond, 1_000_000))

    def generate_id(self, prefix: str) -> str:
        return f"{prefix}{next(self._id_counter):09}"

    def add_user(self, name: str, *, guest: bool = False, external: bool = False, is_bot: bool = False) -> str:
        user = User(self.generate_id("U"), name, guest, EXTERNAL_TEAM_ID if external else TEAM_ID, is_bot)
        self.users[user.id] = user
        return user.id

    def add_channel(self, name: str, members: Iterable[str], *, private: bool = False, shared: bool = False) -> str:
        """Create a channel and return its id. The app is a member only if `members` includes BOT_USER_ID."""
        channel = Channel(
            self.generate_id("C"), name.lstrip("#"), set(members), "group" if private else "channel", shared
        )
        self.channels[channel.id] = channel
        return channel.id

    def add_user_group(self, members: Iterable[str]) -> str:
        group_id = self.generate_id("S")
        self.user_groups[group_id] = list(members)
        return group_id

    def make_private(self, channel: str) -> None:
        self.channels[channel].kind = "group"
        self.change_notifier.notify_waiters()

    def share_channel(self, channel: str, *, pending: bool = False) -> None:
        """Share `channel` through Slack Connect. With `pending`, events do not carry `is_ext_shared_channel` yet."""
        self.channels[channel].shared, self.channels[channel].pending_shared = not pending, pending
        self.change_notifier.notify_waiters()

    def open_dm(self, user: str) -> str:
        """Return the id of the DM between `user` and the app, creating it if needed."""
        channel_id = f"D{user[1:]}"
        if channel_id not in self.channels:
            self.channels[channel_id] = Channel(channel_id, self.users[user].handle, {user, BOT_USER_ID}, "im")
        return channel_id

    def add_file(self, name: str, content: bytes) -> Json:
        file_id = self.generate_id("F")
        url = f"{self.url}/files/{file_id}"
        info = {
            "id": file_id,
            "name": name,
            "title": name,
            "mimetype": mimetypes.guess_type(name)[0] or "application/octet-stream",
            "size": len(content),
            "url_private": url,
            "url_private_download": url,
            "permalink": f"{self.url}/page/files/{file_id}",
        }
        self.files[file_id] = File(info, content)
        return info

    def remove_file(self, file_id: str) -> None:
        """Delete a file. The messages that shared it keep a tombstone."""
        del self.files[file_id]
        tombstone = {"id": file_id, "mode": "tombstone"}
        for channel in self.channels.values():
            for message in list(channel.messages.values()):
                if any(file["id"] == file_id for file in message.get("files", ())):
                    files = [tombstone if file["id"] == file_id else file for file in message["files"]]
                    self.store_message({**message, "files": files})

    def get_top_level_messages(self, channel: str) -> list[Json]:
        """Return a channel's messages, oldest first, without thread replies unless they were broadcast."""
        conversation = self.channels[channel]
        return [conversation.messages[ts] for ts in conversation.top_level]

    def get_replies(self, channel: str, ts: str) -> list[Json]:
        """Return a thread's replies, oldest first, without the parent."""
        conversation = self.channels[channel]
        return [conversation.messages[reply] for reply in conversation.threads.get(ts, ())]

    def get_current_message(self, message: Json) -> Json | None:
        """Return the current version of `message`, or None if it was deleted."""
        return self.channels[message["channel"]].messages.get(message["ts"])

    def get_ephemeral_messages(self, user: str) -> list[Json]:
        return list(self.ephemeral_messages_by_user[user].values())

    def get_form(self, user: str) -> Json | None:
        return self.forms.get(user)

    def get_home_view(self, user: str) -> Json | None:
        return self.home_views.get(user)

    def get_permalink(self, message: Json) -> str:
        link = f"{self.url}/archives/{message['channel']}/p{message['ts'].replace('.', '')}"
        is_reply = message.get("thread_ts", message["ts"]) != message["ts"]
        return f"{link}?thread_ts={message['thread_ts']}&cid={message['channel']}" if is_reply else link

    def store_message(self, message: Json) -> Json:
        self.channels[message["channel"]].messages[message["ts"]] = message
        self.change_notifier.notify_waiters()
        return message

    def add_message(self, channel: Channel, content: Json, thread_ts: str | None = None) -> Json:
        """Store a new message. As in Slack, a reply to a deleted parent is posted at the top level."""
        ts = self.generate_ts()
        message = {"type": "message", **content, "channel": channel.id, "ts": ts}
        if parent := channel.messages.get(thread_ts or ""):
            parent = channel.messages[parent.get("thread_ts") or parent["ts"]]
            message |= {"thread_ts": parent["ts"], "parent_user_id": parent.get("user")}
            replies = channel.threads.setdefault(parent["ts"], [])
            replies.append(ts)
            authors = filter(None, [*parent.get("reply_users", ()), message.get("user")])
            summary = {"reply_count": len(replies), "latest_reply": ts, "reply_users": list(dict.fromkeys(authors))[:5]}
            parent = self.store_message({**parent, "thread_ts": parent["ts"], **summary})
            if message.get("subtype") == "thread_broadcast":
                message["root"] = parent
        if not parent or "root" in message:
            channel.top_level.append(ts)
        return self.store_message(message)

    def add_ephemeral(self, user: str, channel: str, content: Json, thread_ts: str | None = None) -> Json:
        message = {"type": "message", **content, "channel": channel, "ts": self.generate_ts(), "is_ephemeral": True}
        if thread_ts:
            message["thread_ts"] = thread_ts
        # Slack accepts an ephemeral message for a thread without replies, but does not display it.
        if not thread_ts or self.channels[channel].threads.get(thread_ts):
            self.ephemeral_messages_by_user[user][message["ts"]] = message
            self.change_notifier.notify_waiters()
        return message

    def publish_message(self, message: Json) -> Awaitable[object]:
        """Send the events for a new message."""
        return self._publish_message_event({**message, "event_ts": message["ts"]}, message)

    def change_message(self, message: Json) -> Awaitable[object]:
        previous = self.get_current_message(message)
        self.store_message(message)
        change = self._build_hidden_event("message_changed", message, message=message, previous_message=previous)
        return self._publish_message_event(
            change, message if previous and previous["text"] != message["text"] else None
        )

    def delete_message(self, message: Json) -> Awaitable[object]:
        channel, ts = self.channels[message["channel"]], message["ts"]
        message = channel.messages[ts]
        if channel.threads.get(ts):
            retained_fields = {key: message[key] for key in ("type", "channel", "ts", "thread_ts", "reply_count")}
            tombstone = {"subtype": "tombstone", "user": "USLACKBOT", "text": "This message was deleted."}
            return self.change_message({**retained_fields, **tombstone, "hidden": True})
        del channel.messages[ts]
        replies = channel.threads.get(message.get("thread_ts", ""), [])
        for index in (channel.top_level, replies):
            position = bisect_left(index, ts)
            if index[position : position + 1] == [ts]:
                del index[position]
        if parent := channel.messages.get(message.get("thread_ts", "")):
            self.store_message({**parent, "reply_count": len(replies)})
        self.change_notifier.notify_waiters()
        deletion = self._build_hidden_event("message_deleted", message, deleted_ts=ts, previous_message=message)
        return self._publish_message_event(deletion, None)

    def _build_hidden_event(self, subtype: str, subject: Json, /, **fields: object) -> Json:
        ts = self.generate_ts()
        event = {"type": "message", "subtype": subtype, "hidden": True, "channel": subject["channel"]}
        return {**event, "ts": ts, "event_ts": ts, **fields}

    def _publish_message_event(self, event: Json, new_message: Json | None) -> Awaitable[object]:
        channel = self.channels[event["channel"]]
        if channel.shared:
            event = _replace_files_with_stubs(event)
            new_message = new_message and _replace_files_with_stubs(new_message)
        events = {f"message.{channel.scope_prefix}": {**event, "channel_type": channel.kind}}
        if (
            new_message
            and channel.kind != "im"
            and f"<@{BOT_USER_ID}>" in new_message["text"]
            and new_message.get("user") != BOT_USER_ID
        ):
            events["app_mention"] = {**new_message, "type": "app_mention", "event_ts": event["event_ts"]}
        return self.delivery.publish_events(events if BOT_USER_ID in channel.members else {}, channel.shared)


def _replace_files_with_stubs(event: Json) -> Json:
    """In a Slack Connect channel, events omit each file's name, type and URL. History has the whole files."""
    event = event | {
        key: _replace_files_with_stubs(event[key]) for key in ("message", "previous_message") if event.get(key)
    }
    stubs = [
        {"id": file["id"], "mode": "file_access", "file_access": "check_file_info"} for file in event.get("files", ())
    ]
    return event | {"files": stubs} if stubs else event

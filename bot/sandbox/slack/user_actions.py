"""Simulate the actions of users and other apps in the workspace."""

from collections.abc import Awaitable, Mapping
from typing import Any
from uuid import uuid4

from bot.sandbox.loopback import Json
from bot.sandbox.slack.blocks import (
    MENU_TYPES,
    get_button_labels,
    get_initial_values,
    get_menu_options,
    get_visible_text,
    iterate_controls,
)
from bot.sandbox.slack.composer import compose_message
from bot.sandbox.slack.directory import BOT_USER_ID, TEAM_ID, Channel
from bot.sandbox.slack.web_api import build_app_message, build_app_view
from bot.sandbox.slack.workspace import ResponseUrl, Workspace

TRIGGER_TTL_SECONDS = 3
RESPONSE_URL_TTL_SECONDS = 30 * 60


class UserActions(Workspace):
    """Each method returns when the first attempt to deliver its event to the app has finished."""

    async def send_message(
        self,
        user: str,
        channel: str,
        text: str,
        thread_ts: str | None = None,
        *,
        files: Mapping[str, bytes] | None = None,
        attachments: list[Json] | None = None,
        broadcast: bool = False,
        wait: bool = True,
    ) -> Json:
        """Post `text` as if `user` typed it. `files` maps file names to content."""
        target, team = self._join_for_posting(user, channel), self.users[user].team
        content = {"user": user, "team": team, "client_msg_id": str(uuid4()), **compose_message(self, text)}
        if target.shared or team != TEAM_ID:
            content |= {"user_team": team, "source_team": team}
        if attachments:
            content["attachments"] = attachments
        if files:
            content |= {"subtype": "file_share", "files": [self.add_file(*file) for file in dict(files).items()]}
        if broadcast and thread_ts:
            content["subtype"] = "thread_broadcast"
        message = self.add_message(target, content, thread_ts)
        delivered = self.publish_message(message)
        if wait:
            await delivered
        return message

    async def send_bot_message(self, channel: str, text: str, thread_ts: str | None = None, **fields: object) -> Json:
        """Post `text` unchanged as another app. Without `user=`, the subtype is `bot_message`, as for a workflow."""
        legacy_fields = {} if "user" in fields else {"subtype": "bot_message", "username": "Another app"}
        content = {"bot_id": "B0OTHERAPP", "text": text, **legacy_fields, **fields}
        message = self.add_message(self.channels[channel], content, thread_ts)
        await self.publish_message(message)
        return message

    async def send_message_through_app(
        self, user: str, channel: str, text: str, thread_ts: str | None = None, **fields: object
    ) -> Json:
        """Post with a person's token. Slack adds the app's `bot_id`, although the author is not a bot."""
        app_fields = {"app_id": "A0OTHERAPP", "bot_profile": {"name": "Another app"}}
        return await self.send_bot_message(channel, text, thread_ts, user=user, **app_fields, **fields)

    async def paste_table(self, user: str, channel: str, rows: list[list[str]], text: str = "") -> Json:
        """The cells are only in an attachment's `table` block, not in `text`."""
        table = {"type": "table", "rows": [[{"type": "raw_text", "text": cell} for cell in row] for row in rows]}
        attachment = {"id": 1, "fallback": "[no preview available]", "blocks": [table]}
        return await self.send_message(user, channel, text, attachments=[attachment])

    async def edit_message(self, message: Json, text: str) -> Json:
        edited = {"user": message["user"], "ts": self.generate_ts()}
        return await self._update_message_fields(
            message, {"blocks": [], **compose_message(self, text), "edited": edited}
        )

    async def add_link_preview(
        self, message: Json, title: str = "A linked page", url: str = "https://example.com/"
    ) -> Json:
        """Add a link preview, which Slack reports as an edit."""
        return await self._update_message_fields(message, {"attachments": [{"id": 1, "title": title, "from_url": url}]})

    async def delete_user_message(self, message: Json) -> None:
        await self.delete_message(message)

    async def redeliver_message(self, message: Json) -> None:
        """Send a message's events again, under new event ids."""
        await self.publish_message(message)

    def join_channel(self, user: str, channel: str) -> Awaitable[object]:
        """Add `user` to `channel` immediately. As with `leave_channel` and `archive_channel`, awaiting is optional."""
        self.channels[channel].members.add(user)
        self._post_system_message(user, channel, "channel_join", "has joined the channel")
        return self._publish_membership_event("member_joined_channel", user, self.channels[channel])

    def leave_channel(self, user: str, channel: str) -> Awaitable[object]:
        self.channels[channel].members.discard(user)
        self._post_system_message(user, channel, "channel_leave", "has left the channel")
        return self._publish_membership_event("member_left_channel", user, self.channels[channel])

    def archive_channel(self, channel: str, archived: bool = True) -> Awaitable[object]:
        self.channels[channel].archived = archived
        verb = "archive" if archived else "unarchive"
        return self._post_system_message("USLACKBOT", channel, f"channel_{verb}", f"{verb}d the channel")

    async def click_button(self, user: str, surface: Json, label: str) -> None:
        """Click a button in a message (even a stale copy), an ephemeral message or a view, with no permission check."""
        for block, control in iterate_controls(surface):
            if control["type"] == "button" and control["text"]["text"] == label:
                return await self.activate_control(user, surface, block, control)
        raise LookupError(f"There is no {label!r} button. The buttons are: {get_button_labels(surface)}.")

    async def select_option(self, user: str, surface: Json, placeholder: str | None, value: str) -> None:
        """Select a user id, or an option by value or label.

        `placeholder` may also be the label of one of the menu's option groups. For an overflow menu it is None.
        """
        for block, control in iterate_controls(surface):
            labels = [control.get("placeholder", {}), *(group["label"] for group in control.get("option_groups", ()))]
            if control["type"] in MENU_TYPES and (placeholder or None) in [label.get("text") for label in labels]:
                return await self.activate_control(user, surface, block, control, value)
        raise LookupError(f"There is no menu with the placeholder {placeholder!r}.")

    async def activate_control(
        self, user: str, surface: Json, block: Json, control: Json, value: str | None = None
    ) -> None:
        if not self.app.get_setting("settings.interactivity.is_enabled"):
            raise ValueError("Buttons need settings.interactivity.is_enabled in the manifest.")
        action: Json = {key: control[key] for key in ("type", "action_id", "text", "value") if key in control}
        action |= {"block_id": block["block_id"], "action_ts": self.generate_ts()}
        if control["type"] != "button":
            action |= self._build_control_state(control, value)
        payload = {**self._build_interaction_payload("block_actions", user), "actions": [action]}
        if surface["type"] == "message":
            channel, is_ephemeral = self.channels[surface["channel"]], "is_ephemeral" in surface
            container = {"type": "message", "message_ts": surface["ts"], "channel_id": channel.id}
            thread = {"thread_ts": surface["thread_ts"]} if "thread_ts" in surface else {}
            payload |= {
                "container": {**container, **thread, "is_ephemeral": is_ephemeral},
                "channel": {"id": channel.id, "name": channel.name},
                "response_url": self._create_response_url(user, channel.id, surface),
                **({} if is_ephemeral else {"message": surface}),
            }
        else:
            payload |= {"container": {"type": "view", "view_id": surface["id"]}, "view": surface}
        await self.delivery.send_interaction("interactive", payload)

    async def submit_form(self, user: str, values: Mapping[str, Any]) -> dict[str, str]:
        """Submit the open form with `values` by block id. Return errors by block id; any error keeps the form open.

        Checkboxes take a list of values or labels, a datetimepicker a timestamp, and a file_input content by name.
        """
        if not (form := self.get_form(user)):
            raise LookupError(f"{self.users[user].name} has no form open.")
        inputs = {block["block_id"]: block for block in form["blocks"] if block["type"] == "input"}
        if unknown_ids := values.keys() - inputs.keys():
            raise LookupError(f"The form has no input {sorted(unknown_ids)}. Its inputs are: {list(inputs)}.")
        values = {**get_initial_values(form), **self.form_input_values.get(user, {}), **values}
        state, errors = {}, {}
        for block_id, block in inputs.items():
            field = block["element"]
            value = values[block_id] or None
            state[block_id] = {field["action_id"]: {"type": field["type"], **self._build_control_state(field, value)}}
            if not value and not block.get("optional"):
                errors[block_id] = "Please complete this required field."
            elif field["type"] == "file_input" and len(value or ()) > (max_count := field.get("max_files", 10)):
                errors[block_id] = f"Upload at most {max_count} files."
            elif isinstance(value, str) and len(value) > (max_length := field.get("max_length", 3_000)):
                errors[block_id] = f"Enter at most {max_length} characters."
        if errors:
            return errors
        payload = {
            **self._build_interaction_payload("view_submission", user),
            "view": {**form, "state": {"values": state}},
        }
        ack = await self.delivery.send_interaction("interactive", payload)
        if ack.get("response_action") == "errors":
            return dict(ack["errors"])
        if ack.get("response_action") in ("update", "push"):
            self.forms[user] = build_app_view(self, ack["view"], "modal")
            self.change_notifier.notify_waiters()
        elif self.get_form(user) is form:
            self.close_form(user)
        return {}

    def close_form(self, user: str) -> None:
        self.forms.pop(user, None)
        self.form_input_values.pop(user, None)
        self.change_notifier.notify_waiters()

    async def run_command(self, user: str, channel: str, line: str) -> str:
        """Run a slash command, and return the text shown to `user` by the time it was acknowledged."""
        name, _, text = line.strip().partition(" ")
        if not self.app.has_command(name) or self.users[user].team != TEAM_ID:
            raise ValueError(f"{name} is not a command that {self.users[user].name} can run here.")
        target, started_ts = self._join_for_posting(user, channel), self.generate_ts()
        commands = self.app.get_setting("features.slash_commands", [])
        if any(command["command"] == name and command.get("should_escape") for command in commands):
            text = self._escape_command_text(text)
        payload = {
            "command": name,
            "text": text.strip(),
            "team_id": TEAM_ID,
            "user_id": user,
            "user_name": self.users[user].handle,
            "channel_id": channel,
            "channel_name": target.name,
            "trigger_id": self._create_trigger_id(user),
            "response_url": self._create_response_url(user, channel, None),
        }
        ack = await self.delivery.send_interaction("slash_commands", payload)
        visible_messages = [message for message in self.get_ephemeral_messages(user) if message["ts"] > started_ts]
        if ack.get("response_type") == "in_channel":
            visible_messages.append(self.add_message(target, build_app_message(ack)))
        elif ack.get("text") or ack.get("blocks"):
            visible_messages.append(self.add_ephemeral(user, channel, build_app_message(ack)))
        return "\n".join(map(get_visible_text, visible_messages))

    async def open_home(self, user: str, tab: str = "home") -> None:
        event: Json = {"type": "app_home_opened", "user": user, "channel": self.open_dm(user), "tab": tab}
        await self.delivery.publish_events({"app_home_opened": {**event, "event_ts": self.generate_ts()}})

    def _escape_command_text(self, text: str) -> str:
        """With `should_escape`, a mention arrives as <@U0STAFFA|staff.a>, and `&`, `<` and `>` as entities."""
        escaped_text: str = compose_message(self, text)["text"]
        for user in self.users.values():
            escaped_text = escaped_text.replace(f"<@{user.id}>", f"<@{user.id}|{user.handle}>")
        return escaped_text

    def _build_control_state(self, control: Json, value: Any) -> Json:
        match control["type"]:
            case "plain_text_input":
                return {"value": value}
            case "users_select":
                return {"selected_user": value}
            case "datetimepicker":
                return {"selected_date_time": int(value) if value else None}
            case "file_input":
                return {"files": [self.add_file(name, content) for name, content in dict(value or {}).items()]}
            case "checkboxes":
                return {"selected_options": [_find_option(control, item) for item in value or ()]}
        return {"selected_option": _find_option(control, value) if value else None}

    def _join_for_posting(self, user: str, channel_id: str) -> Channel:
        """Check that `user` can post in the channel, and add them to it if it is public."""
        channel = self.channels[channel_id]
        if channel.archived:
            raise ValueError(f"#{channel.name} is archived.")
        if channel.kind != "channel" and user not in channel.members:
            raise ValueError(f"{self.users[user].name} is not in the private conversation {channel.name!r}.")
        if channel.kind == "im" and not self.app.get_setting("features.app_home.messages_tab_enabled"):
            raise ValueError("DMs need features.app_home.messages_tab_enabled in the manifest.")
        channel.members.add(user)
        return channel

    async def _update_message_fields(self, message: Json, fields: Json) -> Json:
        changed = {**self.channels[message["channel"]].messages[message["ts"]], **fields}
        await self.change_message(changed)
        return changed

    def _post_system_message(self, user: str, channel: str, subtype: str, text: str) -> Awaitable[object]:
        content = {"subtype": subtype, "user": user, "text": f"<@{user}> {text}"}
        return self.publish_message(self.add_message(self.channels[channel], content))

    def _publish_membership_event(self, kind: str, user: str, channel: Channel) -> Awaitable[object]:
        event = {"type": kind, "user": user, "channel": channel.id, "channel_type": channel.kind[0].upper()}
        event |= {"team": self.users[user].team, "event_ts": self.generate_ts()}
        return self.delivery.publish_events({kind: event} if BOT_USER_ID in channel.members else {}, channel.shared)

    def _build_interaction_payload(self, kind: str, user: str) -> Json:
        actor = self.users[user]
        return {
            "type": kind,
            "user": {"id": user, "username": actor.handle, "name": actor.handle, "team_id": actor.team},
            "team": {"id": TEAM_ID, "domain": "sandbox"},
            "trigger_id": self._create_trigger_id(user),
        }

    def _create_trigger_id(self, user: str) -> str:
        trigger_id = uuid4().hex
        self.triggers[trigger_id] = (user, self.get_time() + TRIGGER_TTL_SECONDS)
        return trigger_id

    def _create_response_url(self, user: str, channel: str, source: Json | None) -> str:
        key = uuid4().hex
        self.response_urls[key] = ResponseUrl(user, channel, source, self.get_time() + RESPONSE_URL_TTL_SECONDS)
        return f"{self.url}/respond/{key}"


def _find_option(control: Json, value_or_label: str) -> Json:
    options = get_menu_options(control)
    for option in options:
        if value_or_label in (option["value"], option["text"]["text"]):
            return option
    raise LookupError(f"The menu has no {value_or_label!r}. Its values are: {[option['value'] for option in options]}.")

"""The installed app: its credentials, and the scopes and events that its manifest grants."""

import secrets
from typing import Any

from bot.sandbox.loopback import Json
from bot.sandbox.slack.validation import SlackError

# Any one of an event's scopes is enough to receive it.
EVENT_SCOPES = {
    "message.channels": {"channels:history"},
    "message.groups": {"groups:history"},
    "message.im": {"im:history"},
    "message.mpim": {"mpim:history"},
    "app_mention": {"app_mentions:read"},
    "app_home_opened": set(),
    "member_joined_channel": {"channels:read", "groups:read"},
    "member_left_channel": {"channels:read", "groups:read"},
}
# Omits chat:write.public, which would suppress every `not_in_channel` error.
ALL_SCOPES = {
    *(f"{kind}:{permission}" for kind in ("channels", "groups", "im", "mpim") for permission in ("read", "history")),
    *("app_mentions:read", "chat:write", "chat:write.customize", "commands", "files:read", "files:write"),
    *("pins:write", "reactions:write", "users:read", "users:read.email"),
}


class Installation:
    def __init__(self, manifest: Json | None) -> None:
        self._manifest = manifest
        self.bot_token = f"xoxb-sandbox-{secrets.token_hex(12)}"
        self.app_token = f"xapp-sandbox-{secrets.token_hex(12)}"
        self.signing_secret = secrets.token_hex(16)
        self.scopes = set(self.get_setting("oauth_config.scopes.bot", ALL_SCOPES) or ())
        self.events = set(self.get_setting("settings.event_subscriptions.bot_events", EVENT_SCOPES) or ())
        self.scopes_used: set[str] = set()
        self.events_used: set[str] = set()

    def get_setting(self, path: str, without_manifest: Any = True) -> Any:
        if self._manifest is None:
            return without_manifest
        value: Any = self._manifest
        for key in path.split("."):
            value = (value or {}).get(key)
        return value

    def use_scope_if_granted(self, scope: str) -> bool:
        if scope in self.scopes:
            self.scopes_used.add(scope)
        return scope in self.scopes

    def require_scope(self, scope: str) -> None:
        if not self.use_scope_if_granted(scope):
            raise SlackError("missing_scope", f"needs {scope}", needed=scope, provided=",".join(sorted(self.scopes)))

    def is_subscribed(self, subscription: str) -> bool:
        required = EVENT_SCOPES[subscription]
        return subscription in self.events and (not required or bool(required & self.scopes))

    def record_event_handled(self, subscription: str) -> None:
        self.events_used.add(subscription)
        self.scopes_used |= EVENT_SCOPES[subscription] & self.scopes

    def has_command(self, name: str) -> bool:
        commands = self.get_setting("features.slash_commands", [{"command": name}]) or ()
        return any(command["command"] == name for command in commands) and self.use_scope_if_granted("commands")

"""The Slack app's manifest."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

MANIFEST_PATH = Path(__file__).with_name("manifest.yml")
# An app that lacks one of these scopes works, except for the feature described.
OPTIONAL_SCOPES = {
    "im:write": "DMs to named approvers, and continuing a private queue's request in a DM",
    "usergroups:read": "approvers named by user group",
    "users:read.email": "approvers named by email, ctx.app.email in tools, and a ticket's requester",
}


def load_manifest(request_url: str | None = None) -> dict[str, Any]:
    """Returns the manifest for Socket Mode or, if `request_url` is set, for HTTP mode."""
    manifest: dict[str, Any] = yaml.safe_load(MANIFEST_PATH.read_bytes())
    if request_url:
        settings = manifest["settings"]
        settings["socket_mode_enabled"] = False
        settings["event_subscriptions"]["request_url"] = settings["interactivity"]["request_url"] = request_url
        for command in manifest["features"]["slash_commands"]:
            command["url"] = request_url
    return manifest


def build_app_creation_url(manifest: dict[str, Any]) -> str:
    manifest_json = json.dumps(manifest, separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(manifest_json, safe='')}"

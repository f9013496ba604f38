"""Checks that the Slack app has the scopes that this desk needs."""

import re

import aiohttp
from slack_sdk.errors import SlackClientError

from bot.cli.commands.doctor.context import DoctorContext, Findings
from bot.desk.desk import Desk
from bot.slack.manifest import OPTIONAL_SCOPES, load_manifest

INSTALL_HINT = "under OAuth & Permissions, and reinstall the app."


async def check_scopes(context: DoctorContext) -> Findings:
    if context.settings.get_bot_token_error() or (granted_scopes := await _fetch_granted_scopes(context)) is None:
        return  # `check_workspace` reports the cause.
    missing_scopes = [
        scope for scope in load_manifest()["oauth_config"]["scopes"]["bot"] if scope not in granted_scopes
    ]
    if required_scopes := [scope for scope in missing_scopes if scope not in OPTIONAL_SCOPES]:
        yield "FAIL", f"The app lacks {', '.join(required_scopes)}. Add each {INSTALL_HINT}"
    for scope in missing_scopes:
        if scope in OPTIONAL_SCOPES and context.desk and _may_use_scope(context.desk, scope):
            yield "note", f"The app lacks {scope}, which is needed for {OPTIONAL_SCOPES[scope]}. Add it {INSTALL_HINT}"


def _may_use_scope(desk: Desk, scope: str) -> bool:
    """A function names a call's approvers at run time, so any way of naming them may be in use."""
    trackers = [queue.config.tracker for queue in desk.queues.values() if queue.config.tracker]
    if scope == "users:read.email" and any(tracker.service_desk or tracker.type == "zendesk" for tracker in trackers):
        return True
    tools = [tool for agent in desk.team.agents.values() for tool in agent.tools]
    return any(callable(tool.approval) for tool in tools) or (scope == "im:write" and desk.has_private_queues)


async def _fetch_granted_scopes(context: DoctorContext) -> list[str] | None:
    """Slack lists a token's scopes only in a response header. Return None if the call fails."""
    try:
        async with context.open_slack_client() as slack_client:
            headers = (await slack_client.web_client.auth_test()).headers
    except (SlackClientError, aiohttp.ClientError, OSError):
        return None
    return re.split(", ?", {name.lower(): value for name, value in headers.items()}.get("x-oauth-scopes", ""))

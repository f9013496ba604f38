"""Fake Slack and OpenAI servers on loopback, shared by the demo, the tests and the benchmarks."""

from bot.sandbox.fake_slack import FakeSlack
from bot.sandbox.openai.server import FakeOpenAI, ModelReply, ModelRequest, ToolCall
from bot.sandbox.slack.blocks import get_button_labels, get_visible_text
from bot.sandbox.slack.delivery import NotAcknowledgedError
from bot.sandbox.slack.directory import (
    BOT_ID,
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    EXTERNAL_USER_ID,
    GENERAL_CHANNEL_ID,
    GUEST_USER_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    TEAM_ID,
)
from bot.sandbox.web.routes import Suggestion

__all__ = [
    "BOT_ID",
    "BOT_USER_ID",
    "COLLEAGUE_USER_ID",
    "DASHBOARD_CHANNEL_ID",
    "EXTERNAL_USER_ID",
    "GENERAL_CHANNEL_ID",
    "GUEST_USER_ID",
    "HELP_CHANNEL_ID",
    "OPERATOR_USER_ID",
    "REQUESTER_USER_ID",
    "SECOND_STAFF_USER_ID",
    "STAFF_USER_ID",
    "SUPPORT_CHANNEL_ID",
    "TEAM_ID",
    "FakeOpenAI",
    "FakeSlack",
    "ModelReply",
    "ModelRequest",
    "NotAcknowledgedError",
    "Suggestion",
    "ToolCall",
    "get_button_labels",
    "get_visible_text",
]

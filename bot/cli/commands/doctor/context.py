"""The input and output types of a check."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal

from bot.desk.desk import Desk
from bot.desk.file import DeskFile
from bot.settings import Settings
from bot.slack.client import SlackClient, create_http_session
from bot.slack.workspace import Workspace

Finding = tuple[Literal["ok", "note", "FAIL"], str]
Findings = AsyncIterator[Finding]


@dataclass
class DoctorContext:
    """`desk` and `workspace` stay None if their checks fail. A check that needs one then reports nothing."""

    desk_file: DeskFile
    settings: Settings
    desk: Desk | None = None
    workspace: Workspace | None = None

    @asynccontextmanager
    async def open_slack_client(self) -> AsyncIterator[SlackClient]:
        async with create_http_session() as session:
            yield SlackClient(self.settings.slack_bot_token, self.settings.slack_api_url, session)

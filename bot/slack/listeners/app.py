"""Builds the Bolt app and registers each listener."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult

from bot.logs import describe_error, log
from bot.runs.inbox import Action
from bot.slack.client import Json
from bot.slack.listeners.commands import PAUSE_SUBCOMMANDS, CommandListeners, Subcommand
from bot.slack.listeners.context import ListenerContext
from bot.slack.listeners.forms import FormListeners
from bot.slack.listeners.home import HomeListeners
from bot.slack.listeners.interactions import InteractionListeners
from bot.slack.listeners.messages import MessageListeners
from bot.slack.listeners.staff_commands import STAFF_SUBCOMMANDS
from bot.slack.views.card_controls import MENU_ACTION_ID
from bot.slack.views.forms import INPUT_RENDERERS
from bot.slack.views.home import PAGE_ACTION_ID_PREFIX


@dataclass
class SlackListeners(ListenerContext):
    # Other packages add their own /switchboard subcommands to this table.
    subcommands: dict[str, Subcommand] = field(default_factory=lambda: PAUSE_SUBCOMMANDS | STAFF_SUBCOMMANDS)

    def build_app(self, signing_secret: str) -> AsyncApp:
        identity = AuthorizeResult(
            enterprise_id=self.workspace.enterprise_id,
            team_id=self.workspace.team_id,
            bot_user_id=self.workspace.bot_user_id,
            bot_id=self.workspace.bot_id,
            bot_token=self.slack_client.web_client.token,
        )

        async def get_identity() -> AuthorizeResult:
            return identity  # If Bolt's own auth.test call fails, it acknowledges the event and drops it.

        app = AsyncApp(
            name="switchboard",
            client=self.slack_client.web_client,
            signing_secret=signing_secret,
            authorize=get_identity,
            process_before_response=True,
            logger=logging.getLogger("slack_bolt"),
        )
        self._register_listeners(app)
        return app

    async def handle_message_event(self, event: Json) -> None:
        """Handle a message that was read from a channel's history."""
        await MessageListeners(self).handle_message_event(event)

    def _register_listeners(self, app: AsyncApp) -> None:
        messages, interactions, home = MessageListeners(self), InteractionListeners(self), HomeListeners(self)
        app.event("message")(messages.handle_message_event)
        app.event("app_mention")(messages.handle_message_event)
        app.event("member_joined_channel")(messages.handle_member_joined)
        app.event("member_left_channel")(messages.handle_member_left)
        app.event("app_home_opened")(home.handle_home_opened)
        action_ids = {MENU_ACTION_ID, *Action} - {Action.CORRECT, Action.LEAVE}
        app.action(_compile_id_pattern(action_ids))(interactions.handle_block_action)
        app.action(_compile_id_pattern([PAGE_ACTION_ID_PREFIX]))(home.handle_page_click)
        app.action(re.compile("^open_link"))(_acknowledge_link_click)
        app.view(_compile_id_pattern(INPUT_RENDERERS))(FormListeners(self).handle_form_submission)
        app.command("/switchboard")(CommandListeners(self, self.subcommands).handle_slash_command)
        app.error(_log_listener_error)


def _compile_id_pattern(ids: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"^({'|'.join(ids)})(:\d+)?$")


async def _acknowledge_link_click(ack: AsyncAck) -> None:
    await ack()


async def _log_listener_error(error: Exception) -> None:
    log.error("listener_failed", error=describe_error(error))  # Bolt returns HTTP 500, so Slack retries the event.

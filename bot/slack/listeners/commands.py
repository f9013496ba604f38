"""The /switchboard command."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from slack_bolt.async_app import AsyncAck

from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.desk import ALL_AGENTS_KEY, Desk
from bot.logs import log
from bot.slack.client import Json
from bot.slack.listeners.context import ListenerContext
from bot.slack.views.blocks import format_mrkdwn_phrase


class Command(NamedTuple):
    user_id: str
    channel_id: str
    arguments: str  # The text after the subcommand, as Slack sent it.
    trigger_id: str


# Returns the ephemeral response, as mrkdwn or as a message with `text` and `blocks`. None shows the usage.
SubcommandHandler = Callable[[ListenerContext, Command], Awaitable[str | Json | None]]


class Subcommand(NamedTuple):
    handler: SubcommandHandler
    is_staff_only: bool = True  # If False, `handler` authorizes the user.


@dataclass
class CommandListeners:
    context: ListenerContext
    subcommands: dict[str, Subcommand]

    async def handle_slash_command(self, ack: AsyncAck, command: Json) -> None:
        desk, user_id = self.context.desk, command["user_id"]
        name, arguments = split_first_word(command.get("text", ""))
        subcommand = self.subcommands.get(name.lower())
        response: str | Json | None = None
        if (not subcommand or subcommand.is_staff_only) and not await self.context.is_staff(user_id):
            response = format_mrkdwn_phrase(desk, "staff_only")
        elif subcommand:
            parsed_command = Command(user_id, command["channel_id"], arguments, command["trigger_id"])
            response = await subcommand.handler(self.context, parsed_command)
        log.info("command", verb=name.lower() if subcommand else "other", user=user_id)
        response = response or format_mrkdwn_phrase(desk, "usage", agents=", ".join(desk.assignable_agents))
        await (ack(str(response)) if isinstance(response, str) else ack(**response))


def split_first_word(text: str) -> tuple[str, str]:
    first_word, remainder, *_ = [*text.strip().split(maxsplit=1), "", ""]
    return first_word, remainder


async def pause_agents(context: ListenerContext, command: Command) -> str | None:
    desk = context.desk
    if not (agent_name := _find_agent_name(desk, command.arguments)):
        return None
    if not await _may_pause(context, command.user_id, agent_name):
        return format_mrkdwn_phrase(desk, "staff_only")
    await context.store.set_agents_paused([agent_name], True)
    desk.paused_agents.add(agent_name)
    return format_mrkdwn_phrase(desk, "paused", what=_format_agent_names(desk, [agent_name]))


async def resume_agents(context: ListenerContext, command: Command) -> str | None:
    desk = context.desk
    if not (agent_name := _find_agent_name(desk, command.arguments)):
        return None
    if not await _may_pause(context, command.user_id, agent_name):
        return format_mrkdwn_phrase(desk, "staff_only")
    if agent_name != ALL_AGENTS_KEY and ALL_AGENTS_KEY in desk.paused_agents:
        return await format_pause_status(context, command)  # One agent cannot run while the desk is paused.
    agent_names = [ALL_AGENTS_KEY, *desk.paused_agents] if agent_name == ALL_AGENTS_KEY else [agent_name]
    await context.store.set_agents_paused(agent_names, False)
    desk.paused_agents.difference_update(agent_names)
    return format_mrkdwn_phrase(desk, "resumed", what=_format_agent_names(desk, [agent_name]))


async def format_pause_status(context: ListenerContext, command: Command) -> str | None:
    desk = context.desk
    if not _find_agent_name(desk, command.arguments):
        return None
    agent_names = _format_agent_names(desk, sorted(desk.paused_agents))
    return format_mrkdwn_phrase(desk, "status", what=agent_names or desk.format_phrase("nothing"))


async def _may_pause(context: ListenerContext, user_id: str, agent_name: str) -> bool:
    """The default queue controls every agent, and any other queue only its own."""
    queue_names = await context.fetch_user_queues(user_id)
    is_own_agent = agent_name != ALL_AGENTS_KEY and context.desk.get_agent_queue(agent_name).name in queue_names
    return is_own_agent or DEFAULT_QUEUE_NAME in queue_names


def _find_agent_name(desk: Desk, text: str) -> str | None:
    """Match an agent's key or display name. Empty `text` selects all agents."""
    names_by_label = {
        label.lower(): name for name in desk.config.agents for label in (name, desk.get_display_name(name))
    }
    return names_by_label.get(" ".join(text.lower().split())) if text else ALL_AGENTS_KEY


def _format_agent_names(desk: Desk, agent_names: Iterable[str]) -> str:
    return ", ".join(
        desk.format_phrase("whole_desk") if name == ALL_AGENTS_KEY else desk.get_display_name(name)
        for name in agent_names
    )


PAUSE_SUBCOMMANDS = {
    "pause": Subcommand(pause_agents),
    "resume": Subcommand(resume_agents),
    "status": Subcommand(format_pause_status),
}

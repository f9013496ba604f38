"""/switchboard handover, away and back."""

import asyncio
import re
from functools import partial
from xml.sax.saxutils import unescape

from bot.engine.repository import fetch_run
from bot.runs.inbox import Action, Interaction
from bot.slack.listeners.commands import Command, Subcommand
from bot.slack.listeners.context import ListenerContext
from bot.slack.listeners.home import HomeListeners
from bot.slack.views.blocks import format_mention, format_mrkdwn_phrase
from bot.slack.views.card_controls import build_card_payload
from bot.store.staff import StaffStore

ESCAPED_MENTION_PATTERN = re.compile(r"<@([UW][A-Z0-9]+)(?:\|[^>]*)?>(.*)", re.DOTALL)


async def hand_over_runs(context: ListenerContext, command: Command) -> str:
    """Pass each run that the user holds to the mentioned colleague, if the colleague is in that run's queue."""
    desk, match = context.desk, ESCAPED_MENTION_PATTERN.match(command.arguments)
    if not match or match[1] == command.user_id:
        return format_mrkdwn_phrase(desk, "handover_usage")
    colleague_id, note = match[1], unescape(match[2].strip())
    user = await context.directory.fetch_user(command.user_id)
    run_ids, _ = await context.store.query_index(f"holder:{user.id}")

    async def pass_run(run_id: str) -> bool:
        run = await fetch_run(context.store, run_id)
        if not (run and run.open_card and user.id in (run.ownership.assignee_id, run.ownership.selected_member_id)):
            return False
        interaction = Interaction(
            action=Action.PASS,
            user=user,
            payload=build_card_payload(run, run.open_card),
            channel_id=context.workspace.get_queue_channel_id(run.queue.name),
            selected_value=colleague_id,
            text=note,
        )
        if await context.get_authorization_error(interaction):
            return False
        return await context.enqueue_interaction(interaction, command.trigger_id)

    passed_count = sum(await asyncio.gather(*map(pass_run, run_ids)))
    HomeListeners(context).schedule_refresh(user.id, run_ids)
    colleague = format_mention(colleague_id)
    lines = [format_mrkdwn_phrase(desk, "handover_done", count=passed_count, colleague=colleague)]
    if skipped_count := len(run_ids) - passed_count:
        lines.append(format_mrkdwn_phrase(desk, "handover_skipped", count=skipped_count, colleague=colleague))
    return "\n".join(lines)


async def set_away(is_away: bool, context: ListenerContext, command: Command) -> str | None:
    if command.arguments:
        return None
    await StaffStore(context.store).set_away(command.user_id, is_away)
    HomeListeners(context).schedule_refresh(command.user_id)
    return format_mrkdwn_phrase(context.desk, "now_away" if is_away else "now_back")


STAFF_SUBCOMMANDS = {
    "handover": Subcommand(hand_over_runs),
    "away": Subcommand(partial(set_away, True)),
    "back": Subcommand(partial(set_away, False)),
}

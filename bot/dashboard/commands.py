"""`/switchboard report`."""

from bot.analytics.periods import get_time_zone, parse_period
from bot.analytics.report import GROUPINGS, Grouping, load_report
from bot.analytics.report_text import format_title
from bot.dashboard.views.report import render_report
from bot.errors import SetupError
from bot.slack.client import Json
from bot.slack.listeners.commands import Command
from bot.slack.listeners.context import ListenerContext
from bot.slack.views import blocks as b

OPTION_NAMES = ("since", "by", "--since", "--by")  # Optional, so that the CLI's syntax works too.
MAX_PERIOD_DAYS = 100  # Slack allows 3 s for the response.


async def handle_report_command(context: ListenerContext, command: Command) -> str | Json:
    desk, user_id = context.desk, command.user_id
    is_dashboard_member = await context.directory.is_member(context.workspace.dashboard_channel_id, user_id)
    if not (is_dashboard_member or await context.is_staff(user_id)):
        return b.format_mrkdwn_phrase(desk, "report_forbidden")
    words = [word for word in command.arguments.lower().split() if word not in OPTION_NAMES]
    grouping: Grouping = next((grouping for grouping in GROUPINGS if grouping in words), "team")
    since = " ".join(word for word in words if word != grouping) or "7d"
    try:
        day_indexes = parse_period(since, "", context.store.clock(), get_time_zone(desk.config), MAX_PERIOD_DAYS)
    except SetupError as error:
        return f"{b.escape_mrkdwn(str(error))}\n{b.format_mrkdwn_phrase(desk, 'report_usage')}"
    report = await load_report(context.store, desk.config, day_indexes, grouping)
    title = format_title(report, desk)
    return {"text": b.escape_mrkdwn(title), "blocks": [b.build_header(title), *render_report(report, desk)]}

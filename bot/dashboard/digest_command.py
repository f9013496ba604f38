"""`/switchboard digest`: a digest of the period so far, visible only to the caller."""

import asyncio

from bot.analytics.periods import get_day_index, get_time_zone
from bot.dashboard.jobs.digest import DAILY_SCHEDULE, WEEKLY_SCHEDULE, DigestJob
from bot.logs import describe_error, log
from bot.slack.client import SlackError
from bot.slack.listeners.commands import Command
from bot.slack.listeners.context import ListenerContext
from bot.slack.views.blocks import format_mrkdwn_phrase

SCHEDULES_BY_ARGUMENT = {"": DAILY_SCHEDULE, "day": DAILY_SCHEDULE, "week": WEEKLY_SCHEDULE}
CHART_RETRY_DELAYS_SECONDS = (0, 1, 2, 4)  # Slack rejects an image block until it has processed the upload.
POST_TIMEOUT_SECONDS = 30


class DigestCommand:
    def __init__(self) -> None:
        self._render_lock = asyncio.Lock()  # A chart takes 0.4 s of CPU, so a worker renders one at a time.

    async def handle_command(self, context: ListenerContext, command: Command) -> str:
        desk, channel_id = context.desk, context.workspace.dashboard_channel_id
        if not await context.directory.is_member(channel_id, command.user_id):
            return format_mrkdwn_phrase(desk, "dashboard_only")
        schedule = SCHEDULES_BY_ARGUMENT.get(command.arguments.strip().lower())
        if not schedule or command.channel_id != channel_id:
            return format_mrkdwn_phrase(desk, "digest_usage")
        context.start_background_task(self._send_digest(DigestJob(context, schedule), command.user_id))
        return format_mrkdwn_phrase(desk, "digest_rendering")

    async def _send_digest(self, job: DigestJob, user_id: str) -> None:
        context = job.context
        today = get_day_index(context.store.clock(), get_time_zone(context.desk.config))
        days = range(today + 1 - job.schedule.day_count, today + 1)
        try:
            async with self._render_lock:
                image = await job.render_chart(days)
            file_id = await job.upload_chart_image(image, days)
        except Exception as error:
            log.error("chart_failed", error=describe_error(error))
        else:
            for delay_seconds in CHART_RETRY_DELAYS_SECONDS:
                await asyncio.sleep(delay_seconds)
                try:
                    await _post_digest(job, days, file_id, user_id)
                    return
                except SlackError as error:
                    if error.kind != "payload":
                        raise
        await _post_digest(job, days, "", user_id)


async def _post_digest(job: DigestJob, days: range, chart_file_id: str, user_id: str) -> None:
    message, channel_id = await job.render_digest(days, chart_file_id), job.context.workspace.dashboard_channel_id
    await job.context.slack_client.call_with_retry(
        "chat.postEphemeral", POST_TIMEOUT_SECONDS, channel=channel_id, user=user_id, **message
    )

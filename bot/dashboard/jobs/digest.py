"""Posts the daily and the weekly digest."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from bot.analytics.counters import merge_counters, read_daily_counters, sum_counter
from bot.analytics.gap_grouping import group_questions
from bot.analytics.knowledge_gaps import load_questions
from bot.analytics.periods import get_date, get_day_index, get_day_start, get_time_zone
from bot.analytics.report import load_report
from bot.dashboard.views.digest import render_knowledge_gaps, render_misroutes
from bot.dashboard.views.report import render_report
from bot.dashboard.views.statistics import render_statistics
from bot.logs import describe_error, log
from bot.slack.client import Json, SlackError
from bot.slack.listeners.context import ListenerContext
from bot.slack.periodic_jobs import SlackJob
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.store import LeaseLostError, StoreUnavailableError

GRACE_PERIOD_SECONDS = 60  # After midnight, for the period's last commits.
MAX_BACKFILL_DAYS = 7
TREND_DAYS = 14
UPLOAD_RETRY_SECONDS = 3600  # After the period ends. The digest is then posted without its chart.


class Schedule(NamedTuple):
    name: str  # The prefix of the post id.
    day_count: int
    first_day_index: int  # Of any one period.


DAILY_SCHEDULE = Schedule("digest", day_count=1, first_day_index=0)
WEEKLY_SCHEDULE = Schedule("weekly", day_count=7, first_day_index=4)  # 1970-01-05 was a Monday.


@dataclass
class DigestJob:
    """A period is identified by its last day. The state's `done` and `charted` fields each hold one."""

    context: ListenerContext
    schedule: Schedule

    async def post_next_digest(self, job: SlackJob) -> None:
        """Work on the oldest finished period that has no digest. A period with no requests gets none."""
        today = get_day_index(
            self.context.store.clock() - GRACE_PERIOD_SECONDS, get_time_zone(self.context.desk.config)
        )
        candidates = range(max(int(job.state.get("done", 0)) + 1, today - MAX_BACKFILL_DAYS), today)
        for last_day in candidates:
            if (last_day + 1 - self.schedule.first_day_index) % self.schedule.day_count:
                continue
            days = range(last_day + 1 - self.schedule.day_count, last_day + 1)
            counters = merge_counters(await read_daily_counters(self.context.store, days))
            if sum_counter(counters, "thread") or sum_counter(counters, "turn"):
                await self._advance_digest(job, days)
                return
        if candidates:
            await job.save_state(done=candidates[-1])

    async def _advance_digest(self, job: SlackJob, days: range) -> None:
        if job.state.get("charted") != str(days[-1]):
            # Slack cannot show a file immediately after its upload, so the post waits for the next interval.
            await job.save_state(chart=await self._upload_chart(job, days), charted=days[-1])
            return
        message = await job.run_with_lease(self.render_digest(days, job.state["chart"]))
        try:
            await job.post_once(f"{self.schedule.name} {days[-1]}", message)
        except SlackError as error:
            if error.kind != "payload" or not job.state["chart"]:
                raise
            await job.save_state(chart="")
        else:
            await job.save_state(done=days[-1])

    async def _upload_chart(self, job: SlackJob, days: range) -> str:
        """Return the file id, or an empty string if the digest must be posted without a chart."""
        try:
            return await self.upload_chart_image(await job.run_with_lease(self.render_chart(days)), days)
        except (LeaseLostError, StoreUnavailableError):
            raise
        except Exception as error:
            deadline = get_day_start(days.stop, get_time_zone(self.context.desk.config)) + UPLOAD_RETRY_SECONDS
            if isinstance(error, SlackError) and error.is_transient and self.context.store.clock() < deadline:
                raise
            log.error("chart_failed", error=describe_error(error))
            return ""

    async def upload_chart_image(self, image: bytes, days: range) -> str:
        filename = f"{self.schedule.name}-{get_date(days[-1])}.png"
        response = await self.context.slack_client.upload_file(content=image, filename=filename)
        return str(response["files"][0]["id"])

    async def render_chart(self, days: range) -> bytes:
        desk, store, trend_days = self.context.desk, self.context.store, range(days.stop - TREND_DAYS, days.stop)
        trend = dict(zip(map(get_date, trend_days), await read_daily_counters(store, trend_days), strict=True))
        report = await load_report(store, desk.config, days, "team")

        def render_image() -> bytes:
            from bot.dashboard.views import charts  # matplotlib is slow to import, and is needed once a day.

            if self.schedule == WEEKLY_SCHEDULE:
                return charts.render_weekly_chart(report, trend, desk)
            return charts.render_daily_chart(trend, desk)

        return await asyncio.to_thread(render_image)

    async def render_digest(self, days: range, chart_file_id: str) -> Json:
        desk, time_zone = self.context.desk, get_time_zone(self.context.desk.config)
        report = await load_report(self.context.store, desk.config, days, "team")
        first_date, last_date = get_date(days[0]), get_date(days[-1])
        if self.schedule == WEEKLY_SCHEDULE:
            title = desk.format_phrase("digest_weekly_title", first=first_date, last=last_date, time_zone=time_zone)
            alt_text = desk.format_phrase("chart_weekly_alt")
            body = render_report(report, desk, include_misroutes=False)
        else:
            title = desk.format_phrase("digest_title", day=last_date, time_zone=time_zone)
            alt_text, body = desk.format_phrase("chart_alt"), render_statistics(report.counters, desk)
        blocks = [b.build_header(title)]
        if chart_file_id:
            blocks.append({"type": "image", "slack_file": {"id": chart_file_id}, "alt_text": alt_text})
        blocks += [*body, *render_misroutes(report.counters, desk)]
        if report.total.knowledge_gaps:
            blocks += await self._render_knowledge_gaps(days, report.total.knowledge_gaps)
        return {"text": b.escape_mrkdwn(title), "blocks": blocks}

    async def _render_knowledge_gaps(self, days: range, gap_count: int) -> list[Block]:
        context = self.context
        questions = await load_questions(context.store, context.desk, days)
        for channel_id in {question.channel_id for question in questions}:
            if await context.directory.is_private_channel(channel_id, max_age_seconds=0):
                questions = [question for question in questions if question.channel_id != channel_id]
        groups = await asyncio.to_thread(group_questions, questions)
        # Grouping takes seconds, during which a thread may be erased or a question deleted.
        current_questions = set(await load_questions(context.store, context.desk, days))
        groups = [group for group in groups if group.representative in current_questions]
        return render_knowledge_gaps(gap_count, groups, context.desk, context.workspace)

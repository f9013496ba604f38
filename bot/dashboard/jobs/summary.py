"""The pinned summary: posted once, then updated in place when its content changes."""

import json
from dataclasses import dataclass
from zlib import crc32

from bot.analytics.counters import count_open_threads, merge_counters, read_daily_counters
from bot.analytics.periods import get_day_index, get_time_zone
from bot.dashboard.views.statistics import render_statistics
from bot.desk.desk import Desk
from bot.runs.ownership import Owner
from bot.slack.client import Json, SlackClient, SlackError
from bot.slack.periodic_jobs import SlackJob
from bot.slack.views import blocks as b
from bot.store import Store

SUMMARY_PERIOD_DAYS = 7


@dataclass
class SummaryJob:
    desk: Desk
    store: Store
    slack_client: SlackClient

    async def update_summary(self, job: SlackJob) -> None:
        message = await self.render_summary()
        checksum = str(crc32(json.dumps(message).encode()))
        if job.state.get("ts") and job.state["drawn"] != checksum:
            try:
                await self.slack_client.call_once("chat.update", channel=job.channel_id, ts=job.state["ts"], **message)
                await job.save_state(drawn=checksum)
            except SlackError as error:
                if error.code not in ("message_not_found", "cant_update_message", "edit_window_closed"):
                    raise
                await job.save_state(ts="", replaces=job.state["ts"])
        if not job.state.get("ts"):
            is_retry = bool(job.state.get("posting"))  # The message in Slack may then be out of date.
            ts = await job.post_once(f"summary {job.state.get('replaces', '')}", message)
            await job.save_state(ts=ts, drawn="" if is_retry else checksum, posting="")
        if job.state.get("pinned") != job.state["ts"]:
            try:
                await self.slack_client.call_once("pins.add", channel=job.channel_id, timestamp=job.state["ts"])
            except SlackError as error:
                if error.kind != "target":  # "target" means already pinned, or at the pin limit.
                    raise
            await job.save_state(pinned=job.state["ts"])

    async def render_summary(self) -> Json:
        desk, time_zone = self.desk, get_time_zone(self.desk.config)
        today = get_day_index(self.store.clock(), time_zone)
        days = await read_daily_counters(self.store, range(today - SUMMARY_PERIOD_DAYS + 1, today + 1))
        thread_counts = await count_open_threads(self.store)
        current_state = b.format_mrkdwn_phrase(
            desk,
            "summary_now",
            open=f"{sum(thread_counts.values()):,}",
            waiting=f"{thread_counts[Owner.WAITING]:,}",
            held=f"{thread_counts[Owner.HUMAN]:,}",
        )
        period = desk.format_phrase(
            "summary_period", days=SUMMARY_PERIOD_DAYS, time_zone=time_zone, today=f"{days[-1]['thread',]:,}"
        )
        blocks = [
            b.build_header(desk.format_phrase("summary_title")),
            b.build_section(b.build_mrkdwn_text(current_state)),
            b.build_context(b.build_plain_text(period)),
        ]
        return {
            "text": b.format_mrkdwn_phrase(desk, "summary_title"),
            "blocks": blocks + render_statistics(merge_counters(days), desk),
        }

"""The dashboard channel: a feed of decisions, alerts, a pinned summary and digests."""

from slack_bolt.async_app import AsyncApp

from bot.dashboard.commands import handle_report_command
from bot.dashboard.digest_command import DigestCommand
from bot.dashboard.jobs.alerts import AlertJob
from bot.dashboard.jobs.digest import DAILY_SCHEDULE, WEEKLY_SCHEDULE, DigestJob
from bot.dashboard.jobs.feed import FeedJob
from bot.dashboard.jobs.summary import SummaryJob
from bot.dashboard.listeners import DashboardListeners
from bot.dashboard.views.feed import WHY_ACTION_ID, WRONG_TEAM_ACTION_ID
from bot.engine.retention import RetentionJob
from bot.slack.listeners import SlackListeners
from bot.slack.listeners.commands import Subcommand
from bot.slack.periodic_jobs import SlackJob
from bot.slack.posting import ChannelPoster
from bot.tasks import Job

# In poll intervals (1 s). The summary uses 6 of Slack's 50 updates a minute, which leaves the rest for cards.
JOB_INTERVAL_TICKS = {"feed": 2, "summary": 10, "digest": 10, "weekly": 10, "alerts": 10}
RETENTION_INTERVAL_TICKS = 10


class Dashboard:
    def __init__(self, listeners: SlackListeners, poster: ChannelPoster, poll_interval_seconds: float) -> None:
        self._listeners, self._poster, self._poll_interval_seconds = listeners, poster, poll_interval_seconds

    def register_listeners(self, app: AsyncApp) -> None:
        controls = DashboardListeners(self._listeners)
        app.action(WHY_ACTION_ID)(controls.handle_why_click)
        app.action(WRONG_TEAM_ACTION_ID)(controls.handle_wrong_team_selection)
        self._listeners.subcommands["report"] = Subcommand(handle_report_command, is_staff_only=False)
        self._listeners.subcommands["digest"] = Subcommand(DigestCommand().handle_command, is_staff_only=False)

    def create_jobs(self) -> list[Job]:
        context = self._listeners
        desk, store = context.desk, context.store
        callbacks = {
            "feed": FeedJob(desk, store, context.workspace, context.directory).post_queued_rows,
            "summary": SummaryJob(desk, store, context.slack_client).update_summary,
            "digest": DigestJob(context, DAILY_SCHEDULE).post_next_digest,
            "weekly": DigestJob(context, WEEKLY_SCHEDULE).post_next_digest,
            "alerts": AlertJob(desk, store).post_alerts,
            "retention": RetentionJob(desk, store).apply_retention,
        }
        intervals = JOB_INTERVAL_TICKS | {"retention": RETENTION_INTERVAL_TICKS}
        channel_id = context.workspace.dashboard_channel_id
        return [
            SlackJob(
                name, store, self._poster, channel_id, intervals[name] * self._poll_interval_seconds
            ).run_periodically(callback)
            for name, callback in callbacks.items()
        ]

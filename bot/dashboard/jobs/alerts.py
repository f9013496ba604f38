"""Posts an alert for each streak of failures, and when the router suspends itself."""

from dataclasses import dataclass

from bot.desk.desk import Desk
from bot.routing.router import Router
from bot.slack.periodic_jobs import SlackJob
from bot.slack.views import blocks as b
from bot.store import Store
from bot.store.failures import FailureStore, FailureStreak, Operation
from bot.text.truncation import truncate_text

ALERT_STREAK_LENGTH = 3
MIN_ALERT_INTERVAL_SECONDS = 3600  # For one operation, so that intermittent failures do not flood the channel.
# Exceeds the longest refresh interval of a router, because each worker's router learns of a suspension separately.
ROUTER_RESUME_DELAY_SECONDS = 120
FIRST_FAILURE_PHRASE_KEYS = {"source": "failure_source", "ticket": "failure_ticket"}  # A tool's is on its feed row.
ALERT_PHRASE_KEYS = {"tool": "alert_tool", "source": "alert_source", "ticket": "alert_ticket"}


@dataclass
class AlertJob:
    desk: Desk
    store: Store

    async def post_alerts(self, job: SlackJob) -> None:
        for operation, streak in (await FailureStore(self.store).read_streaks()).items():
            phrase_keys = (
                ALERT_PHRASE_KEYS if len(streak.error_codes) >= ALERT_STREAK_LENGTH else FIRST_FAILURE_PHRASE_KEYS
            )
            if phrase_key := phrase_keys.get(operation.kind):
                await self._post_streak_once(job, phrase_key, operation, streak)
        await self._post_router_status(job)

    async def _post_streak_once(
        self, job: SlackJob, phrase_key: str, operation: Operation, streak: FailureStreak
    ) -> None:
        """The state holds the time of the operation's last post. A success after it starts a new streak."""
        field, now = f"{phrase_key} {operation.name}", self.store.clock()
        posted_at = float(job.state.get(field, -1))
        if streak.last_success_at <= posted_at or now < posted_at + MIN_ALERT_INTERVAL_SECONDS:
            return
        name, error_code = truncate_text(operation.name, 200), truncate_text(streak.error_codes[-1], 500)
        text = self.desk.format_phrase(phrase_key, name=name, count=len(streak.error_codes), error=error_code)
        await _post_text(job, f"{field} {posted_at}", text)
        await job.save_state(**{field: now})

    async def _post_router_status(self, job: SlackJob) -> None:
        router, now = self.desk.team.router, self.store.clock()
        suspended_at = float(job.state.get("router_suspended_at", 0))  # When it was last seen suspended, or 0.
        resume_count = int(job.state.get("router_resume_count", 0))
        if isinstance(router, Router) and router.is_suspended:
            if not suspended_at:
                await _post_text(job, f"suspended {resume_count}", self.desk.format_phrase("alert_router_suspended"))
            await job.save_state(router_suspended_at=now)
        elif suspended_at and now > suspended_at + ROUTER_RESUME_DELAY_SECONDS:
            await _post_text(job, f"resumed {resume_count}", self.desk.format_phrase("alert_router_resumed"))
            await job.save_state(router_suspended_at=0, router_resume_count=resume_count + 1)


async def _post_text(job: SlackJob, alert_id: str, text: str) -> None:
    message = {"text": b.escape_mrkdwn(text), "blocks": [b.build_section(b.build_plain_text(text))]}
    await job.post_once(f"alert {alert_id}", message)

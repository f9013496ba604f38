"""A periodic job that posts in Slack, through the same `ChannelPoster.post_once` as a run."""

from collections.abc import Awaitable, Callable
from typing import Self

from bot.engine.periodic_jobs import FAILURE_DELAY_INTERVALS, JOB_LEASE_SECONDS, PeriodicJob
from bot.logs import log
from bot.slack.budget import CallPolicy, Priority, use_call_policy
from bot.slack.client import Json, SlackError, write_guard
from bot.slack.posting import ChannelPoster, PostTarget
from bot.store import Store


class SlackJob(PeriodicJob):
    priority = Priority.DASHBOARD

    def __init__(
        self, name: str, store: Store, poster: ChannelPoster, channel_id: str, interval_seconds: float
    ) -> None:
        super().__init__(name, store, channel_id, interval_seconds)
        self.channel_id, self._poster, self._clock = channel_id, poster, store.clock

    async def run_once(self, callback: Callable[[Self], Awaitable[None]]) -> None:
        write_guard.set(self.holds_lease)
        with use_call_policy(CallPolicy(lambda: self.priority, JOB_LEASE_SECONDS / 5)):
            await super().run_once(callback)

    def handle_failure(self, error: Exception) -> float:
        if not isinstance(error, SlackError):
            return super().handle_failure(error)
        log.warning("job_postponed", job=self.name, error=error.code)
        return error.retry_after_seconds if error.is_transient else self._interval_seconds * FAILURE_DELAY_INTERVALS

    async def post_once(self, post_id: str, message: Json, channel_id: str = "") -> str:
        """Post `message`, by default in the job's channel, unless an earlier attempt did. Return its ts."""
        is_outcome_unknown = self.state.get("posting") == post_id
        posted_after = float(self.state["posting_at"]) if is_outcome_unknown else self._clock()
        await self.save_state(posting=post_id, posting_at=posted_after)
        target = PostTarget(channel_id or self.channel_id, None, post_id, posted_after)
        try:
            result = await self.run_with_lease(
                self._poster.post_once(target, self, is_outcome_unknown, self.priority, lambda: message)
            )
        except SlackError as error:
            if not (error.is_outcome_unknown or is_outcome_unknown):
                await self.save_state(posting="")
            raise
        assert result
        return result.ts

"""Limits each user's turns. No message is refused: delayed messages are answered together."""

from bot.runs.state import Run

FOLLOW_UP_COST_FACTOR = 0.1  # For a user who waited for the last answer before writing again.
WINDOW_SECONDS = 60


class RateLimiter:
    def __init__(self, turns_per_minute: int) -> None:
        self._interval_seconds = WINDOW_SECONDS / turns_per_minute
        self._full_at: dict[str, float] = {}  # By user id: when the user's token bucket is full again.

    def reserve_turn(self, run: Run, now: float) -> float:
        """Seconds until the run's turn may be tried again, or 0 if it may start now, for which it is charged."""
        user_id = run.acting_user.id
        is_follow_up = run.request.answered_count == run.request.message_count - 1 > 0
        cost = self._interval_seconds * (FOLLOW_UP_COST_FACTOR if is_follow_up else 1)
        full_at = max(self._full_at.pop(user_id, 0), now)
        is_allowed = full_at + cost <= now + WINDOW_SECONDS
        self._full_at[user_id] = full_at + (cost if is_allowed else 0)
        while self._full_at[oldest_user_id := next(iter(self._full_at))] < now:
            del self._full_at[oldest_user_id]
        return 0 if is_allowed else max(cost, min((now - run.request.unanswered_since) / 4, WINDOW_SECONDS))

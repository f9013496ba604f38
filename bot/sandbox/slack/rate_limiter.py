"""Slack's rate limits, as token buckets. Slack does not publish burst sizes, so these are conservative estimates."""

import math
from collections.abc import Callable
from typing import NamedTuple


class RateLimit(NamedTuple):
    per_minute: int
    burst: int


TIER_2, TIER_3, TIER_4 = RateLimit(20, 5), RateLimit(50, 10), RateLimit(100, 20)
SPECIAL_TIER = RateLimit(400, 40)
POSTS_PER_CHANNEL = RateLimit(60, 3)
RESTRICTED_HISTORY = RateLimit(1, 1)
HISTORY_METHODS = ("conversations.history", "conversations.replies")
RATE_LIMIT_BY_METHOD = {
    **dict.fromkeys(("conversations.list", "pins.add", "reactions.remove", "usergroups.users.list"), TIER_2),
    **dict.fromkeys(("chat.update", "chat.delete", "conversations.info", "reactions.add"), TIER_3),
    **dict.fromkeys((*HISTORY_METHODS, "users.conversations", "users.lookupByEmail", "conversations.open"), TIER_3),
    **dict.fromkeys(("apps.connections.open", "files.delete"), TIER_3),
    **dict.fromkeys(("auth.test", "chat.getPermalink", "chat.postMessage"), SPECIAL_TIER),
}


class RateLimiter:
    def __init__(self, enforced: bool, now: Callable[[], float]) -> None:
        self.is_enforced = enforced
        self.restricted_history = False  # the limit for non-Marketplace apps: one call per minute, 15 messages
        self._clock = now
        self._full_at: dict[str, float] = {}

    def reserve_call(self, method: str, channel: str | None) -> int:
        """Count the call and return 0 if it is allowed. Otherwise return the Retry-After value in seconds."""
        buckets = {method: RATE_LIMIT_BY_METHOD.get(method, TIER_4)} if self.is_enforced else {}
        if self.is_enforced and method == "chat.postMessage":
            buckets[f"{method} {channel}"] = POSTS_PER_CHANNEL
        if self.restricted_history and method in HISTORY_METHODS:
            buckets[method] = RESTRICTED_HISTORY
        now = self._clock()
        full_at = {key: max(self._full_at.get(key, now), now) + 60 / rate.per_minute for key, rate in buckets.items()}
        waits = [full_at[key] - now - rate.burst * 60 / rate.per_minute for key, rate in buckets.items()]
        if (wait := round(max(waits, default=0), 3)) > 0:
            return math.ceil(wait)
        self._full_at |= full_at
        return 0

"""A fake Slack that records every delivered post and the acknowledgement time of each message."""

import math
import re
import time
from collections import Counter, defaultdict

from bot.sandbox import BOT_ID, SUPPORT_CHANNEL_ID, FakeSlack, get_button_labels
from bot.slack.manifest import load_manifest

SLACK_RETRY_DELAYS_SECONDS = (0, 60, 300)
FREQUENT_RETRY_DELAYS_SECONDS = (0, 1, 2, 4, *[8] * 10)  # lets a run with many faults finish sooner
PERMALINK_PATTERN = re.compile(r"/archives/\w+/p(\d+)(\d{6})")


def get_post_id(message):
    return message.get("metadata", {}).get("event_payload", {}).get("id")


class RecordingSlack(FakeSlack):
    def __init__(self, seed, slack_speed=0):
        """A positive `slack_speed` selects Slack's retry schedule, at that multiple of real time."""
        retry_delays = FREQUENT_RETRY_DELAYS_SECONDS
        if slack_speed:
            retry_delays = [delay / slack_speed for delay in SLACK_RETRY_DELAYS_SECONDS]
        super().__init__(load_manifest(), seed=seed, retry_delays=retry_delays)
        self.queue_channel_ids = [SUPPORT_CHANNEL_ID]
        self.delivered_posts = []  # the bot's posts, including deleted ones
        self.cards = defaultdict(list)  # by the ts of the escalated thread
        self.follow_up_pages = defaultdict(list)  # by the ts of their card
        self.acknowledged_at = {}  # by ts
        self.delivery_counts = Counter()  # of user messages, by ts
        self._send_payload, self.delivery._send_payload = self.delivery._send_payload, self._send_and_record

    def enforce_rate_limits(self, slack_speed):
        limiter, reserve_call = self.rate_limiter, self.rate_limiter.reserve_call
        limiter.is_enforced, limiter._clock = True, lambda: self.get_time() * slack_speed
        limiter.reserve_call = lambda *call: math.ceil(reserve_call(*call) / slack_speed)

    def add_message(self, channel, content, thread_ts=None):
        message = super().add_message(channel, content, thread_ts)
        if message.get("bot_id") == BOT_ID:
            self.delivered_posts.append(message)
            if (
                channel.id in self.queue_channel_ids
                and not thread_ts
                and (link := PERMALINK_PATTERN.search(str(message.get("blocks"))))
            ):
                index = self.cards if "Open thread" in get_button_labels(message) else self.follow_up_pages
                index[".".join(link.groups())].append(message)
        return message

    async def _send_and_record(self, kind, payload, *retry):
        event = payload.get("event", {})
        if "client_msg_id" not in event:
            return await self._send_payload(kind, payload, *retry)
        self.delivery_counts[event["ts"]] += 1
        ack = await self._send_payload(kind, payload, *retry)
        self.acknowledged_at.setdefault(event["ts"], time.monotonic())
        return ack

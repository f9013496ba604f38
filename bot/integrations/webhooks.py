"""The webhook transport. Delivery is at least once, and a repeated payload has the same `id`."""

import hashlib
import hmac
import json
import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import aiohttp

from bot.desk.config.models import WebhookConfig
from bot.engine.transport import Delivered, DeliveryResult, LeasedRun, PermanentFailure, RetryableFailure
from bot.runs.outbox import OutboxItem, Webhook
from bot.runs.state import Run
from bot.runs.timers import SECONDS_PER_DAY
from bot.runs.webhooks import hash_webhook_url

REQUEST_TIMEOUT_SECONDS = 15
MAX_CONNECTIONS_PER_HOST = 20


def create_webhook_session() -> aiohttp.ClientSession:
    """A connection pool of its own, so that a slow endpoint delays neither Slack nor another endpoint."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, limit_per_host=MAX_CONNECTIONS_PER_HOST),
        timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=True,
    )


@dataclass
class WebhookTransport:
    webhooks: list[WebhookConfig]
    session: aiohttp.ClientSession
    clock: Callable[[], float]
    build_permalink: Callable[[str, str], str]
    is_private_channel: Callable[[str], Awaitable[bool]]
    item_types = (Webhook,)

    async def send_item(self, item: OutboxItem, leased_run: LeasedRun, is_outcome_unknown: bool) -> DeliveryResult:
        assert isinstance(item, Webhook)
        if not (webhook := self._find_webhook(item)):
            return PermanentFailure("webhook_removed")
        if not (error_code := await self._post_payload(webhook, await self._build_payload(item, leased_run.run))):
            return Delivered()
        is_expired = self.clock() - item.queued_at >= SECONDS_PER_DAY
        return PermanentFailure(error_code) if is_expired else RetryableFailure(error_code)

    def _find_webhook(self, item: Webhook) -> WebhookConfig | None:
        for index, webhook in enumerate(self.webhooks):
            is_target = item.url_digest == hash_webhook_url(webhook) if item.url_digest else item.webhook_index == index
            if is_target and item.event in webhook.events:
                return webhook
        return None

    async def _build_payload(self, item: Webhook, run: Run) -> dict[str, object]:
        link = self.build_permalink(run.channel_id, run.thread_ts)
        payload = {
            "id": item.id,
            "event": item.event,
            "at": item.queued_at,
            "run": run.id,
            "link": link,
            **item.details,
        }
        if not run.thread.is_private and await self.is_private_channel(run.channel_id):
            payload |= {"reason": "", "request": ""}  # The channel was made private after the run opened.
        return payload

    async def _post_payload(self, webhook: WebhookConfig, payload: dict[str, object]) -> str | None:
        """Return an error code, or None on success."""
        body, timestamp = json.dumps(payload).encode(), str(int(time.time()))
        digest = hmac.new(os.environ[webhook.secret_env].encode(), timestamp.encode() + b"." + body, hashlib.sha256)
        headers = {
            "Content-Type": "application/json",
            "X-Switchboard-Timestamp": timestamp,
            "X-Switchboard-Signature": f"v1={digest.hexdigest()}",
        }
        try:
            request = self.session.post(str(webhook.url), data=body, headers=headers, allow_redirects=False)
            async with request as response:
                return None if 200 <= response.status < 300 else f"http_{response.status}"
        except (aiohttp.ClientError, TimeoutError):
            return "no_reply"

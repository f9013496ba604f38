"""A client for Slack's Web API that spends the shared budget and classifies each failure."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal

import aiohttp
from slack_sdk.errors import SlackApiError, SlackClientError
from slack_sdk.web.async_client import AsyncWebClient

from bot.slack.budget import BudgetExhaustedError, SlackBudget

Json = dict[str, Any]
SlackErrorKind = Literal["unavailable", "outcome_unknown", "payload", "target", "operator"]
REQUEST_TIMEOUT_SECONDS = 10
RATE_LIMITED_CODE = "ratelimited"
UPLOAD_METHOD = "files.getUploadURLExternal"
ERROR_CODE_PREFIXES_BY_KIND: dict[SlackErrorKind, tuple[str, ...]] = {
    "unavailable": (
        *(RATE_LIMITED_CODE, "rate_limited", "service_unavailable", "request_timeout", "team_added_", "org_login_"),
        *("update_failed", "external_channel_migrating", "fetch_members_failed"),
    ),
    "outcome_unknown": ("internal_error", "fatal_error", "no_reply"),
    "payload": (
        *("invalid_blocks", "invalid_arguments", "invalid_metadata", "msg_", "no_text", "invalid_attachments"),
        *("attachment_payload_limit_exceeded", "metadata_too_large", "block_mismatch"),
    ),
    "operator": (
        *("invalid_auth", "not_authed", "token_", "account_inactive", "missing_scope", "message_limit_"),
        *("accesslimited", "team_access_not_granted"),
    ),
}

# Checked just before a request's body is written, because the process may have been suspended until then.
write_guard: ContextVar[Callable[[], bool]] = ContextVar("write_guard", default=lambda: True)


class SlackError(Exception):
    def __init__(self, code: str, retry_after_seconds: float = 1) -> None:
        super().__init__(code)
        self.code, self.retry_after_seconds = code, retry_after_seconds
        self.kind: SlackErrorKind = next(
            (kind for kind, prefixes in ERROR_CODE_PREFIXES_BY_KIND.items() if code.startswith(prefixes)), "target"
        )

    @property
    def is_outcome_unknown(self) -> bool:
        return self.kind == "outcome_unknown"

    @property
    def is_transient(self) -> bool:
        """Whether the same call may succeed later, with no action by an operator."""
        return self.kind == "unavailable" or self.is_outcome_unknown


def create_http_session() -> aiohttp.ClientSession:
    async def check_write_guard(*_: object) -> None:
        if not write_guard.get()():
            raise aiohttp.ClientConnectionError("The lease has expired.")

    trace_config = aiohttp.TraceConfig()
    trace_config.on_request_chunk_sent.append(check_write_guard)
    # With a session, slack_sdk ignores its own timeout.
    timeout = aiohttp.ClientTimeout(
        sock_connect=REQUEST_TIMEOUT_SECONDS / 2, sock_read=REQUEST_TIMEOUT_SECONDS, total=60
    )
    return aiohttp.ClientSession(timeout=timeout, trace_configs=[trace_config], cookie_jar=aiohttp.DummyCookieJar())


class SlackClient:
    def __init__(
        self, token: str, base_url: str, session: aiohttp.ClientSession, budget: SlackBudget | None = None
    ) -> None:
        self.session, self.budget = session, budget
        # slack_sdk's default retry handler resends a post after a dropped connection.
        self.web_client = AsyncWebClient(token, base_url.rstrip("/") + "/", session=session, retry_handlers=[])

    async def call_once(self, method: str, /, **arguments: Any) -> Json:
        """Wait for the budget as long as the task's `CallPolicy` allows, then make one attempt. Raises SlackError."""
        await self.reserve_call(method, arguments.get("channel", ""))
        return await self.send_reserved_call(method, **arguments)

    async def call_with_retry(self, method: str, /, timeout_seconds: float = 30, **arguments: Any) -> Json:
        """Retry an idempotent call on transient errors, for up to `timeout_seconds`."""
        deadline, backoff_seconds = time.monotonic() + timeout_seconds, 0.2
        while True:
            await self.reserve_call(method, arguments.get("channel", ""), deadline - time.monotonic())
            try:
                return await self.send_reserved_call(method, **arguments)
            except SlackError as error:
                delay = backoff_seconds if error.is_outcome_unknown else error.retry_after_seconds
                if not error.is_transient or time.monotonic() + delay > deadline:
                    raise
                await asyncio.sleep(delay)
                backoff_seconds *= 2

    async def iterate_results(
        self, method: str, result_key: str, /, timeout_seconds: float = 30, **arguments: Any
    ) -> AsyncIterator[Any]:
        cursor = None
        while True:
            page = await self.call_with_retry(method, timeout_seconds, limit=200, cursor=cursor, **arguments)
            for item in page[result_key]:
                yield item
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                return

    async def upload_file(self, **arguments: Any) -> Json:
        await self.reserve_call(UPLOAD_METHOD)
        return await self._send_request(UPLOAD_METHOD, "", partial(self.web_client.files_upload_v2, **arguments))

    async def reserve_call(
        self,
        method: str,
        channel_id: str = "",
        timeout_seconds: float = 0,
        is_obsolete: Callable[[], bool] = lambda: False,
    ) -> None:
        """The first half of `call_once`, for a caller that renders its arguments after the wait."""
        try:
            if self.budget:
                await self.budget.reserve_call(method, channel_id, timeout_seconds, is_obsolete)
        except BudgetExhaustedError as error:
            raise SlackError(RATE_LIMITED_CODE, error.retry_after_seconds) from None

    async def send_reserved_call(self, method: str, /, **arguments: Any) -> Json:
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if method.startswith(("conversations.", "users.", "usergroups.")):
            request = partial(self.web_client.api_call, method, http_verb="GET", params=arguments)
        else:
            request = partial(self.web_client.api_call, method, json=arguments)
        return await self._send_request(method, arguments.get("channel", ""), request)

    async def _send_request(self, method: str, channel_id: str, request: Callable[[], Awaitable[Any]]) -> Json:
        try:
            data: Json = (await request()).data
            return data
        except SlackApiError as error:
            response = error.response
            if getattr(response, "status_code", 0) == 429:
                headers = {name.lower(): value for name, value in response.headers.items()}
                retry_after_seconds = float(headers.get("retry-after", 1))
                if self.budget:
                    await self.budget.record_rate_limit(method, channel_id, retry_after_seconds)
                raise SlackError(RATE_LIMITED_CODE, retry_after_seconds) from None
            body = getattr(response, "data", None)
            raise SlackError((isinstance(body, dict) and body.get("error")) or "no_reply") from None
        except (aiohttp.ClientError, SlackClientError, TimeoutError, OSError):
            raise SlackError("no_reply") from None

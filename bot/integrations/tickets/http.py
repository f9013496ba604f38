"""JSON over HTTP for trackers: one attempt per call, with each failure classified as a TrackerError."""

import json
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import aiohttp

from bot.integrations.tickets.protocol import RequestRejectedError, TrackerError

REQUEST_TIMEOUT_SECONDS = 30
DEFAULT_RETRY_AFTER_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 3600

Json = dict[str, Any]

holds_lease: ContextVar[Callable[[], bool]] = ContextVar("holds_lease", default=lambda: True)


class LeaseExpiredError(TrackerError):
    def __init__(self) -> None:
        super().__init__("The run's lease expired before the request was sent.", is_outcome_unknown=False)


def create_session() -> aiohttp.ClientSession:
    """Create a tracker's own connection pool. It sends no request for a run whose lease has expired."""

    async def check_lease(*_: object) -> None:
        if not holds_lease.get()():
            raise LeaseExpiredError

    trace_config = aiohttp.TraceConfig()
    trace_config.on_request_headers_sent.append(check_lease)  # Runs after connecting, before the first byte is written.
    return aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(total=REQUEST_TIMEOUT_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),  # A session cookie would hide an expired token.
        trace_configs=[trace_config],
        trust_env=True,
    )


class JsonResponse(NamedTuple):
    body: Any
    headers: Mapping[str, str]
    has_next_page: bool


class CredentialsRejectedError(TrackerError):
    def __init__(self) -> None:
        message = "The tracker rejected the credentials. Renew the token that `token_env` names, and restart."
        super().__init__(message, is_outcome_unknown=False)


class JsonClient:
    def __init__(self, session: aiohttp.ClientSession, base_url: object, headers: Mapping[str, str]) -> None:
        self.base_url = str(base_url).rstrip("/")
        self.headers = {"Accept": "application/json", **headers}
        self._session = session

    async def request(self, method: str, path: str, **options: Any) -> Any:
        """Return the response's parsed body. `options` are aiohttp's, such as `json`, `params` and `headers`."""
        return (await self.send_request(method, path, **options)).body

    async def send_request(self, method: str, path: str, **options: Any) -> JsonResponse:
        url, operation = self.base_url + path, f"{method} {path}"
        try:
            async with self._session.request(
                method, url, allow_redirects=False, middlewares=(self._send_once,), **options
            ) as response:
                text = await response.text("utf-8", "replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _convert_connection_error(error) from None
        self.check_response(response, text, operation)
        try:
            return JsonResponse(json.loads(text or "null"), response.headers, "next" in response.links)
        except ValueError:
            raise TrackerError(f"The response to {operation} is not JSON. Check the tracker's `url`.") from None

    def check_response(self, response: aiohttp.ClientResponse, text: str, operation: str) -> None:
        status, headers = response.status, response.headers
        message = f"The tracker answered {operation} with HTTP {status}."
        if status < 300:
            return
        if status == 401:
            raise CredentialsRejectedError
        if status == 429 or (status == 403 and ("Retry-After" in headers or "rate limit" in text.lower())):
            message = "The tracker's rate limit was reached."
            raise TrackerError(message, is_outcome_unknown=False, retry_after_seconds=_get_retry_delay(headers))
        if status == 403:
            raise TrackerError(f"{message} Check the account's permissions.", is_outcome_unknown=False)
        if status >= 500 or status in (408, 409):
            raise TrackerError(message, is_outcome_unknown=status != 409)
        raise RequestRejectedError(message, status, text)

    async def _send_once(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.headers.update(self.headers)  # Set here, because aiohttp refuses them beside a ~/.netrc entry.
        try:
            return await handler(request)
        except aiohttp.ClientError as error:
            # Converted here, or aiohttp would resend a PUT after a disconnect. A Zendesk comment is a PUT.
            raise _convert_connection_error(error) from None


def _convert_connection_error(error: Exception) -> TrackerError:
    if isinstance(error, aiohttp.ClientConnectorError):
        return TrackerError(f"Cannot connect to the tracker ({type(error).__name__}).", is_outcome_unknown=False)
    return TrackerError(f"The tracker did not respond ({type(error).__name__}).")


def _get_retry_delay(headers: Mapping[str, str]) -> float:
    delay_seconds: float = DEFAULT_RETRY_AFTER_SECONDS
    if headers.get("Retry-After", "").isdecimal():
        delay_seconds = int(headers["Retry-After"])
    elif headers.get("X-RateLimit-Remaining") == "0" and headers.get("X-RateLimit-Reset", "").isdecimal():
        delay_seconds = int(headers["X-RateLimit-Reset"]) - time.time()
    return min(max(delay_seconds, 1), MAX_RETRY_AFTER_SECONDS)

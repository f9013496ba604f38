"""An HTTP client that is confined to one origin, with retries and limits on size."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from multidict import CIMultiDictProxy
from yarl import URL

from bot.knowledge.sources import SourceError

USER_AGENT = "Switchboard"
TIMEOUT_SECONDS = 60
MAX_ATTEMPT_COUNT = 4
INITIAL_BACKOFF_SECONDS = 1.0
MAX_RETRY_AFTER_SECONDS = 120
MAX_REDIRECT_COUNT = 5
MAX_RESPONSE_BYTES = 50_000_000  # After decompression.
MAX_SYNC_BYTES = 2_000_000_000
MAX_SYNC_REQUEST_COUNT = 100_000  # Also ends a pagination cursor that never advances.
REDIRECT_STATUSES = (301, 302, 303, 307, 308)


class ResponseTooLargeError(SourceError):
    pass


@dataclass(frozen=True, slots=True)
class Response:
    url: URL  # After redirects.
    status: int  # A redirect status means that the redirect was not followed.
    headers: CIMultiDictProxy[str]
    body: bytes

    @property
    def is_transient_failure(self) -> bool:
        return self.status in (408, 429) or self.status >= 500

    def build_error(self, fix: str = "The next sync tries again.") -> SourceError:
        return SourceError(f"{format_url(self.url)} returned HTTP {self.status}. {fix}")

    def parse_json(self) -> Any:
        if self.status in (401, 403):
            raise self.build_error("Check that the token is current and may read this content.")
        if self.status != 200:
            raise self.build_error()
        return json.loads(self.body)


class OriginClient:
    def __init__(self, session: aiohttp.ClientSession, base_url: URL) -> None:
        self._session = session
        self._base_url = base_url
        self._request_count = self._byte_count = 0

    def is_same_origin(self, url: URL) -> bool:
        """An upgrade from http to https on the default ports counts as the same origin."""
        base = self._base_url
        allowed = {(base.scheme, base.port), *([("https", 443)] if base.port == 80 else [])}
        return url.host == base.host and (url.scheme, url.port) in allowed and url.user is None

    async def send_request(
        self,
        url: URL,
        headers: Mapping[str, str] | None = None,
        json_body: object = None,
        allows_redirect: Callable[[URL], bool] = lambda url: True,
    ) -> Response:
        """Send a GET, or a POST if `json_body` is given."""
        if not self.is_same_origin(url):
            raise SourceError(f"{format_url(url)} is not on the configured host. Put no user name in the URL.")
        for _ in range(MAX_REDIRECT_COUNT + 1):
            response = await self._send_with_retry(url, headers, json_body)
            target = resolve_url(url, response.headers.get("Location", ""))
            if not (response.status in REDIRECT_STATUSES and target):
                break
            if not (self.is_same_origin(target) and allows_redirect(target)):
                break
            url = target
        return response

    async def _send_with_retry(self, url: URL, headers: Mapping[str, str] | None, json_body: object) -> Response:
        attempt = 0
        while True:
            delay_seconds = INITIAL_BACKOFF_SECONDS * 2**attempt
            attempt += 1
            try:
                response = await self._send_once(url, headers, json_body)
            except (aiohttp.ClientError, TimeoutError) as error:
                if attempt == MAX_ATTEMPT_COUNT:
                    message = f"Cannot fetch {format_url(url)} ({type(error).__name__}). Check the URL and HTTPS_PROXY."
                    raise SourceError(message) from None
            else:
                if (retry_after := response.headers.get("Retry-After", "")).isdecimal():
                    delay_seconds = float(retry_after)
                is_last_attempt = attempt == MAX_ATTEMPT_COUNT or delay_seconds > MAX_RETRY_AFTER_SECONDS
                if is_last_attempt or not response.is_transient_failure:
                    return response
            await asyncio.sleep(delay_seconds)

    async def _send_once(self, url: URL, headers: Mapping[str, str] | None, json_body: object) -> Response:
        self._request_count += 1
        if self._request_count > MAX_SYNC_REQUEST_COUNT or self._byte_count > MAX_SYNC_BYTES:
            raise SourceError(
                f"{url.host} is over the limit of {MAX_SYNC_REQUEST_COUNT:,} requests or {MAX_SYNC_BYTES:,} bytes "
                "for one sync. Configure a smaller part of it."
            )
        # aiohttp's trust_env would also send credentials from ~/.netrc, which could expose restricted pages.
        proxy = None if proxy_bypass(url.host or "") else getproxies().get(url.scheme)
        method = "GET" if json_body is None else "POST"
        async with self._session.request(
            method, url, headers=headers, json=json_body, proxy=proxy, allow_redirects=False
        ) as response:
            body = bytearray()
            async for chunk in response.content.iter_chunked(65_536):
                body += chunk
                self._byte_count += len(chunk)
                if len(body) > MAX_RESPONSE_BYTES:
                    raise ResponseTooLargeError(
                        f"{format_url(url)} is over the limit of {MAX_RESPONSE_BYTES:,} bytes. Split it."
                    )
            return Response(url, response.status, response.headers, bytes(body))


@asynccontextmanager
async def open_client(base_url: URL, headers: Mapping[str, str] | None = None) -> AsyncIterator[OriginClient]:
    """A response of an unexpected shape, which raises a lookup error inside the block, becomes a SourceError."""
    async with aiohttp.ClientSession(
        headers={"User-Agent": USER_AGENT, **(headers or {})}, timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)
    ) as session:
        try:
            yield OriginClient(session, base_url)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            message = f"{base_url.host} sent an unexpected response ({type(error).__name__}). Check the source's URL."
            raise SourceError(message) from error


def resolve_url(base_url: URL, reference: str) -> URL | None:
    """Return the absolute URL without its fragment, or None if `reference` is empty or malformed."""
    try:
        return base_url.join(URL(reference.strip())).with_fragment(None) if reference else None
    except ValueError:
        return None


def format_url(url: URL) -> str:
    """Omit the user name, password and query, which may hold secrets."""
    return str(url.with_user(None).with_query(None)) if url.absolute else url.path

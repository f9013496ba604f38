"""Sends model requests: API selection, timeouts, retries and error classification."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

import httpx2
import openai
from pydantic_core import from_json, to_json

from handoff.models import ModelError, Reply, Request, rate_limit_callback
from handoff.openai import chat, responses
from handoff.openai.conversion import CONTENT_FILTER_REFUSAL, Json
from handoff.openai.quirks import QUIRKS, Quirk

RETRY_DELAYS_SECONDS = (0.5, 2.0)  # Short, because staff are paged within 20 s of an outage.
MAX_RETRY_DELAY_SECONDS = 5.0  # Also caps Retry-After.
CONNECT_TIMEOUT_SECONDS = 2.5
REFUSAL_CODES = {
    "content_filter",
    "content_policy_violation",
    "invalid_prompt",
    "bio_policy",
    "cyber_policy",
    "misalignment_policy_violation",
}
CONTEXT_LENGTH_ERROR_PATTERN = re.compile(
    r"context[ _](length|size|window)|prompt is too long|exceeds the maximum number of tokens"
)
HINTS_BY_STATUS = {401: ". Check the API key", 404: ". Check the model's name and the base URL"}


class AttemptError(Exception):
    """One failed attempt. `status` is 0 if there was no connection."""

    def __init__(self, status: int, body: Json, retry_after: str = "") -> None:
        self.error = body["error"] if isinstance(body.get("error"), dict) else {"message": body.get("error") or body}
        self.code = str(self.error.get("code") or self.error.get("type") or "")
        self.text = str(self.error).lower()  # May quote the conversation, so it is matched but never logged.
        # OpenRouter returns an error and its status in an HTTP 200 body.
        self.status = status if status != 200 else int(self.code) if self.code.isdecimal() else 502
        self._has_no_error_status = status == 200 and not self.code.isdecimal()
        self.retry_after_seconds = min(float(retry_after), MAX_RETRY_DELAY_SECONDS) if retry_after.isdecimal() else 0

    @property
    def is_refusal(self) -> bool:
        return self.code in REFUSAL_CODES or (self.status == 403 and bool(re.search("moderat|flagged", self.text)))

    @property
    def description(self) -> str:
        if not self.status:
            return "no connection, or it was lost"
        cause = "error in reply" if self._has_no_error_status else f"HTTP {self.status}"
        return f"{cause} {self.code}".strip()

    def raise_if_final(self, model: str, is_last_attempt: bool) -> None:
        status, text = self.status, self.text
        message = f"{model}: {self.description}{HINTS_BY_STATUS.get(status, '')}"
        if status == 413 or CONTEXT_LENGTH_ERROR_PATTERN.search(text):
            raise ModelError("too_long", f"{model}: the conversation is over its context length") from None
        if status in (401, 402, 403) or "insufficient_quota" in text:
            raise ModelError("outage", message) from None
        if 400 <= status < 500 and status not in (408, 409, 429):
            fix = ". Its tools may need `api: responses`" if self.error.get("param") == "reasoning_effort" else ""
            raise ModelError("rejected", message + fix) from None
        if is_last_attempt:
            raise ModelError("outage", message) from None


@dataclass
class OpenAIModel:
    """Uses the Responses API at OpenAI and Chat Completions at any other base URL, unless `api` says otherwise."""

    name: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    api: Literal["responses", "chat"] | None = None
    settings: Json = field(default_factory=dict)  # Added to each request's body.
    timeout: float = 60
    http_client: Any = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)  # Added to each request.

    def __post_init__(self) -> None:
        if not self.base_url:  # OPENAI_API_KEY is sent only to the server that the environment names.
            self.base_url = os.environ.get("OPENAI_BASE_URL") or None
            self.api_key = self.api_key or os.environ.get("OPENAI_API_KEY")
        if not (self.api_key or self.base_url):
            raise ValueError(f"Model {self.name!r} needs OPENAI_API_KEY, or OPENAI_BASE_URL for a local server.")
        if self.api not in ("responses", "chat", None):
            raise ValueError(f"Model {self.name!r}: api is {self.api!r}. Choose 'responses' or 'chat'.")
        self._clients: dict[asyncio.AbstractEventLoop, tuple[openai.AsyncOpenAI, AsyncIterator[None]]] = {}
        self._wire_format = chat if self.api == "chat" or (self.base_url and not self.api) else responses
        self._quirks: set[Quirk] = set()  # The permanent quirks detected on this server.

    async def step(self, request: Request) -> Reply:
        [reply] = [item async for item in self._call_with_retry(request, is_streamed=False)]
        assert isinstance(reply, Reply)
        return reply

    def stream(self, request: Request) -> AsyncIterator[str | Reply]:
        """Text deltas, and then the reply. A failure after the first delta is not retried."""
        return self._call_with_retry(request, is_streamed=True)

    async def _call_with_retry(self, request: Request, is_streamed: bool) -> AsyncIterator[str | Reply]:
        retry_delays, quirks, has_output = list(RETRY_DELAYS_SECONDS), set(self._quirks), False
        while True:
            content = self._build_content(request, quirks, is_streamed)
            try:
                if is_streamed:
                    async for item in self._send_streaming_request(content):
                        has_output = True
                        yield item
                else:
                    yield await self._send_request(content)
                return
            except AttemptError as failure:
                if failure.status == 429 and (report_rate_limit := rate_limit_callback.get()):
                    report_rate_limit()
                if failure.is_refusal:
                    yield Reply(refusal=CONTENT_FILTER_REFUSAL, model=self.name)
                    return
                matches = {quirk for quirk in QUIRKS if quirk.matches_error(failure.status, failure.text)}
                if not has_output and self._build_content(request, quirks | matches, is_streamed) != content:
                    quirks |= matches
                    self._quirks |= {quirk for quirk in matches if quirk.is_permanent}
                else:
                    failure.raise_if_final(self.name, is_last_attempt=has_output or not retry_delays)
                    await asyncio.sleep(max(retry_delays.pop(0), failure.retry_after_seconds))

    def _build_content(self, request: Request, quirks: set[Quirk], is_streamed: bool) -> bytes:
        ordered_quirks = sorted(quirks, key=QUIRKS.index)
        for quirk in ordered_quirks:
            request = quirk.rewrite_request(request) if quirk.rewrite_request else request
        body = {"model": self.name, "store": False, **self._wire_format.build_request_body(request, self.name)}
        body |= self._wire_format.STREAM_FIELDS if is_streamed else {}
        for quirk in ordered_quirks:
            body = quirk.rewrite_chat_body(body) if quirk.rewrite_chat_body and self._wire_format is chat else body
        return to_json(body | self.settings)

    async def _send_request(self, content: bytes) -> Reply:
        """The raw call costs far less CPU than the client's typed one."""
        with self._translate_errors():
            async with asyncio.timeout(self.timeout):
                raw = await self._post_content(content, cast_to=bytes)
        return self._read_reply(_parse_json_body(raw))

    async def _send_streaming_request(self, content: bytes) -> AsyncIterator[str | Reply]:
        """`timeout` applies to each chunk, so that time in the consumer does not count."""
        assembler = self._wire_format.StreamAssembler()
        with self._translate_errors():
            async with asyncio.timeout(self.timeout):
                chunks = await self._post_content(
                    content, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
                )
            async with chunks:
                while True:
                    with _reject_malformed_reply():
                        async with asyncio.timeout(self.timeout):
                            chunk = await anext(chunks, None)
                        if chunk is None:
                            break
                        text = assembler.add_chunk(chunk)
                    if text:
                        yield text
        yield self._read_reply(assembler.build_body() or {"error": {"code": "incomplete_stream"}})

    async def _post_content(self, content: bytes, **arguments: Any) -> Any:
        client = await self._get_client()
        # The client would parse a relative URL twice, and generate an idempotency key that it never sends.
        url = str(client.base_url).removesuffix("/") + self._wire_format.ENDPOINT_PATH
        return await client.post(url, content=content, options={"idempotency_key": ""}, **arguments)

    def _read_reply(self, body: Json) -> Reply:
        if body.get("error"):
            raise AttemptError(200, body)
        with _reject_malformed_reply():
            reply: Reply = self._wire_format.parse_response_body(body, self.name)
        return reply

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            response = error.response
            raise AttemptError(
                error.status_code, _parse_json_body(response.content), response.headers.get("retry-after", "")
            ) from None
        except (openai.APIConnectionError, httpx2.RequestError):
            raise AttemptError(0, {}) from None
        except openai.APIError as error:  # An error chunk in a stream.
            raise AttemptError(200, {"error": error.body}) from None
        except TimeoutError:
            raise ModelError("outage", f"{self.name}: no reply in {self.timeout:g} s") from None

    async def _get_client(self) -> openai.AsyncOpenAI:
        loop = asyncio.get_running_loop()  # A connection belongs to the event loop that opened it.
        if loop not in self._clients:
            self._clients = {old: entry for old, entry in self._clients.items() if not old.is_closed()}
            client = self._create_client()
            self._clients[loop] = client, (finalizer := _close_at_loop_shutdown(client))
            if not self.http_client:  # Otherwise the caller owns the connections.
                await anext(finalizer)
        return self._clients[loop][0]

    def _create_client(self) -> openai.AsyncOpenAI:
        url = urlsplit(self.base_url or "https://api.openai.com/v1")
        client = openai.AsyncOpenAI(
            base_url=url._replace(query="").geturl(),  # The client would append the path to the query.
            default_query=dict(parse_qsl(url.query)),
            default_headers=self.headers,
            # The client requires a key, and local servers ignore it.
            api_key=(self.api_key or "").strip() or "none",
            max_retries=0,
            timeout=openai.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
            http_client=self.http_client,
        )
        if not f".{url.hostname}".endswith(".api.openai.com"):
            client.organization = client.project = None  # Read from OPENAI_ORG_ID and OPENAI_PROJECT_ID.
        return client


async def _close_at_loop_shutdown(client: openai.AsyncOpenAI) -> AsyncIterator[None]:
    """`asyncio.run` closes each suspended generator while its loop can still close connections."""
    async with client:
        yield


@contextmanager
def _reject_malformed_reply() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise AttemptError(200, {"error": {"code": "malformed_reply"}}) from None


def _parse_json_body(raw: bytes) -> Json:
    try:
        body = from_json(raw)
    except ValueError:
        return {}
    body = body[0] if isinstance(body, list) and body else body  # Gemini wraps its errors in a list.
    return body if isinstance(body, dict) else {}

"""Deliver events and interactions to the app, over signed HTTP or Socket Mode."""

import asyncio
import hmac
import json
import time
from collections.abc import Awaitable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from typing import Any, TypeVar
from urllib.parse import urlencode
from uuid import uuid4

from aiohttp import ClientError, ClientSession, TCPConnector, WSMsgType, web

from bot.sandbox.loopback import Json
from bot.sandbox.slack.change_notifier import ChangeNotifier
from bot.sandbox.slack.directory import APP_ID, BOT_USER_ID, TEAM_ID
from bot.sandbox.slack.faults import FaultSettings
from bot.sandbox.slack.installation import Installation

T = TypeVar("T")

ACK_TIMEOUT_SECONDS = 3.0
MAX_SOCKETS = 10
MAX_CONCURRENT_EVENTS = 300  # keeps a burst of HTTP events within the default open-file limit


class NotAcknowledgedError(Exception):
    """The app did not acknowledge before the timeout. For a click, form or command, Slack shows the user an error."""

    def __init__(self, reason: str, is_retryable: bool = True) -> None:
        super().__init__(f"The app did not acknowledge ({reason}).")
        self.reason, self.is_retryable = reason, is_retryable


class EventDelivery:
    def __init__(
        self, app: Installation, faults: FaultSettings, change_notifier: ChangeNotifier, retry_delays: Sequence[float]
    ) -> None:
        self.request_url: str | list[str] | None = None
        self.ack_timeout_seconds = ACK_TIMEOUT_SECONDS
        self.ack_latencies: list[float] = []
        self.lost_events: list[Json] = []
        self.sockets: list[web.WebSocketResponse] = []
        self._app, self._faults, self._change_notifier, self._retry_delays = app, faults, change_notifier, retry_delays
        self._frozen_sockets: set[web.WebSocketResponse] = set()
        self._pending_acks: dict[str, asyncio.Future[Json]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._event_semaphore = asyncio.Semaphore(MAX_CONCURRENT_EVENTS)
        self._http: ClientSession | None = None

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._http:
            await self._http.close()

    def publish_events(self, events: dict[str, Json], shared: bool = False) -> Awaitable[object]:
        """Deliver `events`, keyed by subscription, in the background and in random order.

        The returned awaitable completes when the first attempt for every event has finished.
        """
        subscribed_events = [
            (subscription, event) for subscription, event in events.items() if self._app.is_subscribed(subscription)
        ]
        if self._faults.drop_events:
            self.lost_events += [event for _, event in subscribed_events]
            subscribed_events = []
        if self._faults.should_inject_fault():
            subscribed_events *= 2
        self._faults.random.shuffle(subscribed_events)
        attempts = [
            self._spawn_task(self._deliver_event(name, _build_envelope(event, shared)))
            for name, event in subscribed_events
        ]
        return asyncio.shield(self._spawn_task(_wait_for_attempts(attempts)))

    async def send_interaction(self, kind: str, payload: Json) -> Json:
        """Send a click, form or command, which Slack never retries, and return the body of its ack."""
        return await self._send_payload(kind, {**payload, "api_app_id": APP_ID})

    async def accept_socket(self, request: web.Request) -> web.WebSocketResponse:
        if len(self.sockets) >= MAX_SOCKETS:
            raise web.HTTPTooManyRequests(text="too_many_websockets")
        socket = web.WebSocketResponse(autoping=False, timeout=0.1)
        await socket.prepare(request)
        self.sockets.append(socket)
        try:
            await socket.send_json({"type": "hello", "num_connections": len(self.sockets)})
            self._change_notifier.notify_waiters()
            async for frame in socket:
                if socket in self._frozen_sockets:
                    continue
                if frame.type is WSMsgType.PING:
                    await socket.pong(frame.data)
                elif frame.type is WSMsgType.TEXT:
                    ack = frame.json()
                    if (pending_ack := self._pending_acks.get(ack.get("envelope_id"))) and not pending_ack.done():
                        pending_ack.set_result(ack.get("payload") or {})
        except ConnectionError:
            pass
        finally:
            self.sockets.remove(socket)
            self._frozen_sockets.discard(socket)
            self._change_notifier.notify_waiters()
        return socket

    def freeze_sockets(self) -> None:
        self._frozen_sockets.update(self.sockets)

    async def request_reconnect(self, reason: str) -> None:
        for socket in list(self.sockets):
            with suppress(ConnectionError):
                await socket.send_json({"type": "disconnect", "reason": reason})

    def _spawn_task(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _deliver_event(self, subscription: str, envelope: Json, attempt: int = 0, reason: str = "") -> None:
        if attempt:
            await asyncio.sleep(self._retry_delays[attempt - 1])
        elif self._faults.event_jitter_seconds:
            await asyncio.sleep(self._faults.random.uniform(0, self._faults.event_jitter_seconds))
        try:
            await self._send_payload("events_api", envelope, attempt, reason)
        except NotAcknowledgedError as failure:
            if failure.is_retryable and attempt < len(self._retry_delays):
                self._spawn_task(self._deliver_event(subscription, envelope, attempt + 1, failure.reason))
            else:
                self.lost_events.append(envelope["event"])
                self._change_notifier.notify_waiters()
        else:
            self._app.record_event_handled(subscription)

    async def _send_payload(self, kind: str, payload: Json, attempt: int = 0, reason: str = "") -> Json:
        send = self._send_over_http if self.request_url else self._send_over_socket
        async with self._event_semaphore if self.request_url and kind == "events_api" else nullcontext():
            started = time.monotonic()
            try:
                async with asyncio.timeout(self.ack_timeout_seconds):
                    ack = await send(kind, payload, attempt, reason)
            except TimeoutError:
                self.ack_latencies.append(max(time.monotonic() - started, self.ack_timeout_seconds))
                raise NotAcknowledgedError("http_timeout" if self.request_url else "timeout") from None
            except (ClientError, ConnectionError):
                raise NotAcknowledgedError("connection_failed") from None
        self.ack_latencies.append(time.monotonic() - started)
        self._change_notifier.notify_waiters()
        return ack

    async def _send_over_http(self, kind: str, payload: Json, attempt: int, reason: str) -> Json:
        if kind == "events_api":
            body, content_type = json.dumps(payload), "application/json"
        else:
            body = urlencode({"payload": json.dumps(payload)} if kind == "interactive" else payload)
            content_type = "application/x-www-form-urlencoded"
        now = str(int(time.time()))
        signature = hmac.digest(self._app.signing_secret.encode(), f"v0:{now}:{body}".encode(), "sha256").hex()
        headers = {
            "content-type": content_type,
            "x-slack-request-timestamp": now,
            "x-slack-signature": f"v0={signature}",
        }
        if attempt:
            headers |= {"x-slack-retry-num": str(attempt), "x-slack-retry-reason": reason}
        urls = [self.request_url] if isinstance(self.request_url, str) else self.request_url or []
        self._http = self._http or ClientSession(connector=TCPConnector(limit=0))
        async with self._http.post(self._faults.random.choice(urls), data=body, headers=headers) as response:
            text = await response.text()
        if not 200 <= response.status < 300:
            raise NotAcknowledgedError("http_error", is_retryable=response.headers.get("x-slack-no-retry") != "1")
        if text and response.content_type == "application/json":
            return dict(json.loads(text))
        return {"text": text} if text else {}

    async def _send_over_socket(self, kind: str, payload: Json, attempt: int, reason: str) -> Json:
        if not self.sockets:
            raise ConnectionError
        socket, envelope_id = self._faults.random.choice(self.sockets), str(uuid4())
        frame: Json = {"envelope_id": envelope_id, "type": kind, "payload": payload}
        frame["accepts_response_payload"] = kind != "events_api"
        if kind == "events_api":
            frame |= {"retry_attempt": attempt, "retry_reason": reason}
        self._pending_acks[envelope_id] = asyncio.get_running_loop().create_future()
        try:
            if socket not in self._frozen_sockets:
                await socket.send_json(frame)
            return await self._pending_acks[envelope_id]
        finally:
            del self._pending_acks[envelope_id]


async def _wait_for_attempts(attempts: list[asyncio.Task[None]]) -> None:
    for attempt in attempts:
        await attempt


def _build_envelope(event: Json, shared: bool) -> Json:
    return {
        "type": "event_callback",
        "event": event,
        "event_id": f"Ev{uuid4().hex[:12].upper()}",
        "event_time": int(float(event["event_ts"])),
        "team_id": TEAM_ID,
        "context_team_id": TEAM_ID,
        "api_app_id": APP_ID,
        "is_ext_shared_channel": shared,
        "authorizations": [
            {
                "team_id": TEAM_ID,
                "user_id": BOT_USER_ID,
                "is_bot": True,
                "enterprise_id": None,
                "is_enterprise_install": False,
            }
        ],
    }

"""The Socket Mode connection. slack_sdk's client is not used: after a failed handshake it reuses a single-use URL."""

import asyncio
import json
from contextlib import suppress

import aiohttp
from slack_bolt.adapter.socket_mode.async_internals import run_async_bolt_app
from slack_bolt.async_app import AsyncApp
from slack_sdk.socket_mode.request import SocketModeRequest

from bot.errors import SetupError
from bot.logs import describe_error, log
from bot.slack.client import SlackClient, SlackError
from bot.tasks import cancel_tasks

PING_INTERVAL_SECONDS = 5  # aiohttp closes the socket if no pong arrives within half of this.
HANDSHAKE_TIMEOUT_SECONDS = 10
STARTUP_TIMEOUT_SECONDS = 30
MIN_RECONNECT_DELAY_SECONDS = 0.5
MAX_RECONNECT_DELAY_SECONDS = 15
ACK_TIMEOUT_SECONDS = 3


async def fetch_socket_url(slack_client: SlackClient, app_token: str) -> str:
    """The URL is valid for one connection."""
    app_client = SlackClient(app_token, slack_client.web_client.base_url, slack_client.session)
    try:
        return str((await app_client.call_with_retry("apps.connections.open", 5))["url"])
    except SlackError as error:
        if error.is_transient:
            raise SetupError(f"Slack is unreachable ({error.code}). Check the network and HTTPS_PROXY.") from None
        fix = "It is an xapp- token with connections:write, from the app's Basic Information page."
        raise SetupError(f"Slack refused SLACK_APP_TOKEN ({error.code}). {fix}") from None


class SocketModeConnection:
    def __init__(self, app: AsyncApp, slack_client: SlackClient, app_token: str) -> None:
        self.reconnect_count = 0
        self._app, self._slack_client, self._app_token = app, slack_client, app_token
        self._session = aiohttp.ClientSession()
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._reconnect_needed = asyncio.Event()
        self._readers: set[asyncio.Task[None]] = set()
        self._handlers: set[asyncio.Task[None]] = set()

    @property
    def is_connected(self) -> bool:
        return self._socket is not None and not self._socket.closed

    async def open(self) -> None:
        try:
            async with asyncio.timeout(STARTUP_TIMEOUT_SECONDS):
                await self._connect_with_retry((aiohttp.ClientError, TimeoutError))
        except TimeoutError:
            raise SetupError(
                f"No WebSocket connection to Slack succeeded in {STARTUP_TIMEOUT_SECONDS} s. Allow wss:// in the "
                "firewall or HTTPS_PROXY, and check that the app has fewer than 10 connections."
            ) from None

    async def monitor_connection(self) -> None:
        while True:
            await self._reconnect_needed.wait()
            old_socket, is_lost = self._socket, not self.is_connected
            if is_lost:
                log.warning("socket_lost")
                await asyncio.sleep(MIN_RECONNECT_DELAY_SECONDS)
            await self._connect_with_retry((aiohttp.ClientError, TimeoutError, SetupError))
            self.reconnect_count += 1
            if is_lost:
                log.warning("socket_restored")
            await self._close_socket(old_socket)

    async def close(self) -> None:
        await self._close_socket(self._socket)
        await cancel_tasks(*self._readers, *self._handlers)
        await self._session.close()

    async def _connect_with_retry(self, retryable_errors: tuple[type[Exception], ...]) -> None:
        delay_seconds = MIN_RECONNECT_DELAY_SECONDS
        while True:
            try:
                url = await fetch_socket_url(self._slack_client, self._app_token)
                async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
                    self._socket = await self._session.ws_connect(
                        url, heartbeat=PING_INTERVAL_SECONDS, proxy=self._slack_client.web_client.proxy
                    )
                break
            except retryable_errors as error:
                # An aiohttp error's text contains the URL, which is a credential.
                reason = str(error) if isinstance(error, SetupError) else type(error).__name__
                log.warning("socket_connect_failed", error=reason)
                await asyncio.sleep(delay_seconds)
                delay_seconds = min(delay_seconds * 2, MAX_RECONNECT_DELAY_SECONDS)
        self._reconnect_needed.clear()
        self._readers.add(reader := asyncio.create_task(self._read_frames(self._socket)))
        reader.add_done_callback(self._readers.discard)

    async def _close_socket(self, socket: aiohttp.ClientWebSocketResponse | None) -> None:
        if self._handlers:  # An envelope is acknowledged on the socket that delivered it.
            await asyncio.wait(self._handlers, timeout=ACK_TIMEOUT_SECONDS)
        if socket:
            await socket.close()

    async def _read_frames(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        try:
            async for frame in socket:
                message = frame.json() if frame.type is aiohttp.WSMsgType.TEXT else {}
                if request := SocketModeRequest.from_dict(message):
                    self._handlers.add(handler := asyncio.create_task(self._handle_envelope(socket, request)))
                    handler.add_done_callback(self._handlers.discard)
                elif message.get("type") == "disconnect" and socket is self._socket:
                    self._reconnect_needed.set()  # This socket is read until its replacement is open.
        finally:
            if socket is self._socket:
                self._reconnect_needed.set()

    async def _handle_envelope(self, socket: aiohttp.ClientWebSocketResponse, request: SocketModeRequest) -> None:
        """Without an acknowledgement, Slack sends an event again."""
        try:
            response = await run_async_bolt_app(self._app, request)
        except Exception as error:
            log.error("listener_failed", error=describe_error(error))
            return
        if response.status != 200:
            return
        ack: dict[str, object] = {"envelope_id": request.envelope_id}
        if response.body:
            is_json = response.headers.get("content-type", [""])[0].startswith("application/json")
            ack["payload"] = json.loads(response.body) if is_json else {"text": response.body}
        with suppress(ConnectionError):
            await socket.send_json(ack)

"""A fake Slack on loopback that works with an unmodified Bolt app."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from typing import Self, TypeVar

from bot.sandbox.loopback import Json, start_loopback_server
from bot.sandbox.slack.faults import Fault
from bot.sandbox.slack.gateway import Gateway
from bot.sandbox.slack.rate_limiter import RateLimiter
from bot.sandbox.slack.user_actions import UserActions
from bot.sandbox.slack.web_api import WebApi
from bot.sandbox.web.routes import PageSettings, WebUi

T = TypeVar("T")


class FakeSlack(UserActions):
    """An async context manager. `Workspace` provides the query methods, and `UserActions` the actions.

    If `manifest` is passed, only its scopes are granted and only its events are delivered.
    """

    def __init__(
        self,
        manifest: Json | None = None,
        rate_limits: bool = False,
        port: int = 0,
        seed: int = 0,
        retry_delays: Sequence[float] = (0, 60, 300),
    ) -> None:
        super().__init__(manifest, seed, retry_delays)
        self.rate_limiter = RateLimiter(rate_limits, self.get_time)
        api = WebApi(self, self.rate_limiter)
        self._gateway = Gateway(self, api, self.rate_limiter)
        self._port = port
        self._stack = AsyncExitStack()

        self.bot_token, self.app_token = self.app.bot_token, self.app.app_token
        self.signing_secret = self.app.signing_secret

        # Records of the app's activity. Each collection is updated in place.
        self.calls, self.rejected_calls = self._gateway.calls, self._gateway.rejected_calls
        self.mentions, self.fetched_urls = api.mentions, api.fetched_urls
        self.scopes_used, self.events_used = self.app.scopes_used, self.app.events_used
        self.ack_latencies, self.lost_events = self.delivery.ack_latencies, self.delivery.lost_events
        self.sockets = self.delivery.sockets

        self.page = PageSettings()

    async def __aenter__(self) -> Self:
        web_ui = WebUi(self, self.page)
        self._stack.push_async_callback(self.delivery.close)
        self.url = await start_loopback_server(
            [*self._gateway.build_routes(), *web_ui.build_routes()], self._port, self._stack
        )
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    @property
    def api_url(self) -> str:
        return f"{self.url}/api/"

    @property
    def request_url(self) -> str | list[str] | None:
        """The URL for HTTP events, or a list from which each attempt picks one at random. None selects Socket Mode."""
        return self.delivery.request_url

    @request_url.setter
    def request_url(self, url: str | list[str] | None) -> None:
        self.delivery.request_url = url

    async def wait_until(self, condition: Callable[[], T | None], timeout: float = 5) -> T:
        """Wait up to `timeout` seconds for `condition` to return a truthy value, and return that value."""
        try:
            async with asyncio.timeout(timeout):
                return await self.change_notifier.wait_until(condition)
        except TimeoutError:
            recent_calls = [(call.method, call.error or "ok") for call in self.rejected_calls or self.calls][-5:]
            kind = "rejected calls" if self.rejected_calls else "calls"
            raise TimeoutError(
                f"The condition is still false after {timeout} s. The latest {kind}: {recent_calls}"
            ) from None

    def inject_fault(
        self, method: str, kind: str | int, count: float = 1, channel: str | None = None, *, seconds: float = 1
    ) -> None:
        """Make the next `count` calls of `method` ("*" for any) fail. `math.inf` lasts until `clear_faults`.

        With `method="socket_handshake"`, a WebSocket handshake hangs (`kind="hang"`) or is refused with HTTP 503.
        """
        self.faults.scheduled_faults.append(Fault(kind, seconds, count, method, channel))

    def clear_faults(self) -> None:
        """Remove scheduled faults, and disable random faults and event dropping."""
        self.faults.scheduled_faults.clear()
        self.faults.rate, self.faults.drop_events = 0, False

    def freeze_sockets(self) -> None:
        """Keep the current sockets open, but stop sending frames and answering pings on them."""
        self.delivery.freeze_sockets()

    async def request_reconnect(self, reason: str = "refresh_requested") -> None:
        """Ask every socket to reconnect, as Slack does every few hours."""
        await self.delivery.request_reconnect(reason)

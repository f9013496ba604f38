"""The Web API's HTTP layer: argument parsing, authentication, rate limits, fault injection and call recording."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from bot.sandbox.loopback import Json
from bot.sandbox.slack.faults import Fault
from bot.sandbox.slack.rate_limiter import RateLimiter
from bot.sandbox.slack.validation import SlackError
from bot.sandbox.slack.web_api import WebApi
from bot.sandbox.slack.workspace import Workspace

SOCKET_HANDSHAKE = "socket_handshake"  # Takes the place of a method name in `inject_fault`.
JSON_ARGUMENTS = ("blocks", "attachments", "metadata", "view", "files")
# Error codes that indicate a bug in the app, regardless of the workspace's state.
CLIENT_ERROR_CODES = (
    *("invalid_blocks", "invalid_blocks_format", "invalid_arguments", "invalid_metadata_schema", "no_text"),
    *("msg_too_long", "msg_blocks_too_long", "markdown_text_conflict", "missing_scope", "not_enabled"),
    "unknown_method",
)


@dataclass
class ApiCall:
    method: str
    args: Json
    received_at: float  # time.monotonic() on arrival
    error: str | None = None  # the error code or injected fault, if any


class Gateway:
    def __init__(self, workspace: Workspace, api: WebApi, rate_limiter: RateLimiter) -> None:
        self.calls: list[ApiCall] = []
        self.rejected_calls: list[ApiCall] = []
        self._workspace, self._api, self._rate_limiter, self._app = workspace, api, rate_limiter, workspace.app
        self._socket_tickets: set[str] = set()

    def build_routes(self) -> list[web.RouteDef]:
        return [
            web.route("*", "/api/{method}", self._handle_api_call),
            web.post("/respond/{key}", self._handle_response_url),
            web.post("/upload/{file}", self._handle_upload),
            web.get("/files/{file}", self._handle_download),
            web.get("/socket/{ticket}", self._handle_socket),
        ]

    async def _handle_api_call(self, request: web.Request) -> web.Response:
        method, args = request.match_info["method"], await _parse_arguments(request)
        token = args.pop("token", None) or _get_bearer_token(request)
        if token != (self._app.app_token if method == "apps.connections.open" else self._app.bot_token):
            return web.json_response(SlackError("invalid_auth" if token else "not_authed").body)
        handlers = {**self._api.methods, "apps.connections.open": self._open_connection}
        response = await self._process_call(request, method, args, handlers.get(method, _reject_unknown_method))
        response.headers["x-oauth-scopes"] = ",".join(sorted(self._app.scopes))
        return response

    async def _handle_socket(self, request: web.Request) -> web.WebSocketResponse:
        """Any handshake invalidates the URL, including one that fails."""
        if (ticket := request.match_info["ticket"]) not in self._socket_tickets:
            raise web.HTTPUnauthorized
        self._socket_tickets.remove(ticket)
        match self._workspace.faults.take_scheduled_fault(SOCKET_HANDSHAKE):
            case Fault(kind="hang"):
                await asyncio.Future()
            case Fault():
                raise web.HTTPServiceUnavailable
        return await self._workspace.delivery.accept_socket(request)

    def _open_connection(self, args: Json) -> Json:
        self._socket_tickets.add(ticket := secrets.token_hex(12))
        return {"url": f"{self._workspace.url.replace('http', 'ws', 1)}/socket/{ticket}"}

    async def _handle_response_url(self, request: web.Request) -> web.Response:
        if not (url := self._workspace.response_urls.get(request.match_info["key"])):
            raise web.HTTPNotFound
        return await self._process_call(
            request, "response_url", await request.json(), partial(self._api.post_to_response_url, url), 404
        )

    async def _handle_upload(self, request: web.Request) -> web.Response:
        file = self._workspace.files.get(request.match_info["file"])
        if not file or file.content:
            raise web.HTTPNotFound
        file.content = await request.read()
        return web.Response(text=f"OK - {len(file.content)}")

    async def _handle_download(self, request: web.Request) -> web.Response:
        if _get_bearer_token(request) != self._app.bot_token or not self._app.use_scope_if_granted("files:read"):
            # Slack returns its sign-in page with HTTP 200, which a client can mistake for the file.
            return web.Response(text="<!DOCTYPE html><title>Sign in</title>", content_type="text/html")
        if not (file := self._workspace.files.get(request.match_info["file"])):
            raise web.HTTPNotFound
        return web.Response(body=file.content, content_type=file.info["mimetype"])

    async def _process_call(
        self, request: web.Request, method: str, args: Json, handler: Callable[[Json], Json], error_status: int = 200
    ) -> web.Response:
        call = ApiCall(method, args, time.monotonic())
        self.calls.append(call)
        self._workspace.change_notifier.notify_waiters()
        fault = self._workspace.faults.take_next_fault(method, args.get("channel"))
        if not fault and (retry_after_seconds := self._rate_limiter.reserve_call(method, args.get("channel"))):
            fault = Fault(429, retry_after_seconds)
        call.error = str(fault.kind) if fault else None
        match fault:
            case Fault(kind=429 | "ratelimited", seconds=seconds):
                headers = {"Retry-After": f"{seconds:g}"}
                return web.json_response(SlackError("ratelimited").body, status=429, headers=headers)
            case Fault(kind=int(status)):
                return web.Response(status=status, text="<h1>Server error</h1>", content_type="text/html")
            case Fault(kind="hang"):
                await asyncio.Future()
            case Fault(kind="slow", seconds=seconds):
                await asyncio.sleep(seconds)
            case Fault(kind="lost") if request.transport:
                request.transport.abort()
            case Fault(kind=str(code)) if code != "lost":
                return web.json_response(SlackError(code).body, status=error_status)
        try:
            return web.json_response({"ok": True, **_invoke_handler(handler, args)})
        except SlackError as error:
            call.error = str(error)
            if error.code in CLIENT_ERROR_CODES:
                self.rejected_calls.append(call)
            return web.json_response(error.body, status=error_status)
        finally:
            self._workspace.change_notifier.notify_waiters()


def _invoke_handler(handler: Callable[[Json], Json], args: Json) -> Json:
    try:
        for name in JSON_ARGUMENTS:
            if isinstance(args.get(name), str):
                args[name] = json.loads(args[name])
        return handler(args)
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise SlackError("invalid_arguments", f"a missing or malformed argument: {error!r}") from error


def _reject_unknown_method(args: Json) -> Json:
    raise SlackError("unknown_method")


async def _parse_arguments(request: web.Request) -> Json:
    is_json = request.content_type == "application/json" and request.body_exists
    arguments = {**request.query, **(await request.json() if is_json else await request.post())}
    return {name: value for name, value in arguments.items() if value is not None}


def _get_bearer_token(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")

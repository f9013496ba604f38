"""The HTTP endpoints: Slack events, health and metrics."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.async_app import AsyncApp

from bot.service.listener import HttpListener
from bot.service.metrics import MetricsEndpoint
from bot.service.state import Service
from bot.settings import Settings
from bot.slack.event_parser import is_own_message_event


@asynccontextmanager
async def serve_http(
    service: Service, app: AsyncApp, settings: Settings, metrics: MetricsEndpoint, listener: HttpListener | None = None
) -> AsyncIterator[None]:
    """Serve the endpoints on `listener` if the port is already open, and otherwise open it."""

    async def handle_slack_event(request: web.Request) -> web.Response:
        if is_own_message_event(await request.read(), service.listeners.workspace):
            return web.Response()  # These are half of all events, and Bolt is slow to discard one.
        return await to_aiohttp_response(await app.async_dispatch(await to_bolt_request(request)))

    async def handle_health_check(request: web.Request) -> web.Response:
        error = service.get_health_error()
        return web.Response(text=error or "ok", status=503 if error else 200)

    application = web.Application()
    application.router.add_get("/healthz", handle_health_check)
    application.router.add_get("/metrics", metrics.handle_request)
    if not service.socket:
        application.router.add_post("/slack/events", handle_slack_event)
    async with AsyncExitStack() as stack:
        if not listener:
            listener = await stack.enter_async_context(HttpListener(settings.host, settings.http_port, "HOST or PORT"))
        await stack.enter_async_context(listener.serve_application(application))
        service.port = listener.port
        yield


@asynccontextmanager
async def serve_site(application: web.Application, host: str, port: int, variable_names: str) -> AsyncIterator[int]:
    """Serve `application` while the block runs, and yield the bound port."""
    async with HttpListener(host, port, variable_names) as listener, listener.serve_application(application):
        yield listener.port

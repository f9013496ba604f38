"""The loopback HTTP server shared by the fakes."""

from contextlib import AsyncExitStack
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

Json = dict[str, Any]

MAX_REQUEST_BYTES = 32 * 1024 * 1024


@web.middleware
async def reject_cross_origin_requests(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Reject requests that another website makes to loopback, directly or through DNS rebinding."""
    own_origin = f"http://{request.host}"
    is_local = request.host.rsplit(":", 1)[0] in ("127.0.0.1", "localhost")
    is_embedded = (
        request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        and request.headers.get("Sec-Fetch-Dest") != "document"
    )
    if not is_local or is_embedded or request.headers.get("Origin", own_origin) != own_origin:
        raise web.HTTPForbidden(text="The sandbox answers only its own page. Open it at 127.0.0.1 or localhost.")
    return await handler(request)


async def start_loopback_server(routes: list[web.RouteDef], port: int, stack: AsyncExitStack) -> str:
    """Serve `routes` until `stack` closes, and return their base URL."""
    app = web.Application(middlewares=[reject_cross_origin_requests], client_max_size=MAX_REQUEST_BYTES)
    app.add_routes(routes)
    # Injected hangs and event streams keep connections open, so shutdown does not wait for them.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"

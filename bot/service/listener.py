"""Listening on a TCP port. This module imports little, so that `serve` can open its port before it loads the rest."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from bot.errors import SetupError

LISTEN_BACKLOG = 2048


class HttpListener:
    """Holds a port open from startup, and answers 503 until `serve_application` replaces that response."""

    def __init__(self, host: str, port: int, variable_names: str) -> None:
        """`variable_names` are the settings to name if the port cannot be bound."""
        self._host, self.port, self._variable_names = host, port, variable_names
        self._startup_stack = AsyncExitStack()
        self._sockets: list[socket.socket] = []

    async def __aenter__(self) -> "HttpListener":
        async with AsyncExitStack() as stack:
            try:
                addresses = socket.getaddrinfo(self._host, self.port, type=socket.SOCK_STREAM)
                for family, address in dict.fromkeys((family, address) for family, *_, address in addresses):
                    self._sockets.append(stack.enter_context(socket.create_server(address, family=family)))
            except OSError as error:
                message = f"Cannot listen on {self._host}:{self.port} ({error.strerror})."
                raise SetupError(f"{message} Change {self._variable_names}.") from None
            self.port = self._sockets[0].getsockname()[1]
            application = web.Application()
            application.router.add_route("*", "/{path:.*}", _respond_not_ready)
            await stack.enter_async_context(self._run_application(application))
            self._startup_stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._startup_stack.aclose()

    @asynccontextmanager
    async def serve_application(self, application: web.Application) -> AsyncIterator[None]:
        """Take over the port with no refused connection. The port closes when the block ends."""
        async with self._run_application(application):
            await self._startup_stack.aclose()
            yield

    @asynccontextmanager
    async def _run_application(self, application: web.Application) -> AsyncIterator[None]:
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=3)
        await runner.setup()
        try:
            for listening_socket in self._sockets:
                await web.SockSite(runner, listening_socket.dup(), backlog=LISTEN_BACKLOG).start()
            yield
        finally:
            await runner.cleanup()


async def _respond_not_ready(request: web.Request) -> web.Response:
    response = web.Response(status=503, text="The worker is starting")
    response.force_close()
    return response

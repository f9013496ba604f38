"""The base class of the fakes: a loopback server with a request log and fault injection."""

from abc import ABC, abstractmethod
from contextlib import AsyncExitStack
from typing import Self

from aiohttp import web

from bot.sandbox.loopback import start_loopback_server


class FakeServer(ABC):
    def __init__(self) -> None:
        self.url = ""
        self.requests: list[tuple[str, int]] = []  # The path and response status of each request.
        self.faults: dict[str, list[int]] = {}  # Maps a path suffix to the statuses of its next responses.
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.url = await start_loopback_server([web.route("*", "/{path:.*}", self._dispatch_request)], 0, self._stack)
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self._stack.aclose()

    @abstractmethod
    async def handle_request(self, request: web.Request) -> web.Response: ...

    async def _dispatch_request(self, request: web.Request) -> web.Response:
        statuses = next((value for suffix, value in self.faults.items() if request.path.endswith(suffix)), None)
        if statuses:
            response = web.Response(status=statuses.pop(0), headers={"Retry-After": "0"})
        else:
            response = await self.handle_request(request)
        self.requests.append((request.path, response.status))
        return response

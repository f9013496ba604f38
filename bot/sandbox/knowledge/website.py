"""A fake website with conditional requests."""

import hashlib
from dataclasses import dataclass, field

from aiohttp import web

from bot.sandbox.knowledge.server import FakeServer


@dataclass
class WebResource:
    body: str | bytes = ""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class FakeWebsite(FakeServer):
    def __init__(self) -> None:
        super().__init__()
        self.resources: dict[str, WebResource | str] = {}  # By path. A str is an HTML page.

    async def handle_request(self, request: web.Request) -> web.Response:
        resource = self.resources.get(request.path, WebResource(status=404))
        if isinstance(resource, str):
            resource = WebResource(resource, headers={"Content-Type": "text/html; charset=utf-8"})
        body = resource.body.encode() if isinstance(resource.body, str) else resource.body
        headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"', **resource.headers}
        if resource.status == 200 and request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, status=resource.status, headers=headers)

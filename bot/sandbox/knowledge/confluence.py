"""A fake Confluence Cloud site with one space."""

from base64 import b64encode
from dataclasses import dataclass
from urllib.parse import quote_plus

from aiohttp import web

from bot.sandbox.knowledge.server import FakeServer
from bot.sandbox.loopback import Json

USER = "bot@example.com"
TOKEN = "confluence-token"
SPACE_KEY = "IT"
SPACE_ID = "98"
GATEWAY_PREFIX = "/ex/confluence/cloud-id"
MAX_RESULT_COUNT = 2  # The real service may also return fewer results than `limit`.


@dataclass
class ConfluenceContent:
    title: str
    html: str = ""
    parent_id: str | None = None
    type: str = "page"
    status: str = "current"
    version: int = 1
    restricted_to: str | None = None  # "user" or "group".
    is_readable: bool = True


class FakeConfluence(FakeServer):
    def __init__(self) -> None:
        super().__init__()
        self.contents: dict[str, ConfluenceContent] = {}

    async def handle_request(self, request: web.Request) -> web.Response:
        # Invalid credentials are treated as an anonymous user, who sees nothing.
        is_member = request.headers.get("Authorization") == f"Basic {b64encode(f'{USER}:{TOKEN}'.encode()).decode()}"
        contents = {key: content for key, content in self.contents.items() if is_member and content.is_readable}
        match request.path.removeprefix(GATEWAY_PREFIX).split("/")[1:]:
            case ["wiki", "api", "v2", "spaces"]:
                is_visible = is_member and request.query.get("keys") == SPACE_KEY
                return web.json_response({"results": [{"id": SPACE_ID, "key": SPACE_KEY}] if is_visible else []})
            case ["wiki", "api", "v2", "spaces", space_id, "pages"] if space_id == SPACE_ID:
                return self._list_pages(request, contents)
            case ["wiki", "api", "v2", "pages", key] if key in contents:
                is_export = request.query.get("body-format") == "export_view"
                body = {"export_view": {"value": contents[key].html}} if is_export else {}
                return web.json_response({**self._serialize_page(key), "body": body})
            case ["wiki", "api", "v2", "pages", key, "ancestors"] if key in contents:
                ancestors: list[Json] = []
                while parent_id := self.contents[key].parent_id:
                    key = parent_id
                    ancestors.insert(0, {"id": key, "type": self.contents[key].type})
                return web.json_response({"results": ancestors})
            case ["wiki", "rest", "api", "content", key, "restriction", "byOperation", "read"] if key in contents:
                restrictions = {
                    kind: {"results": [{"type": kind}] if contents[key].restricted_to == kind else []}
                    for kind in ("user", "group")
                }
                return web.json_response({"restrictions": restrictions})
        return web.json_response({"errors": [{"status": 404, "code": "NOT_FOUND", "title": "Not Found"}]}, status=404)

    def _list_pages(self, request: web.Request, contents: dict[str, ConfluenceContent]) -> web.Response:
        if int(request.query.get("limit", 25)) > 250:
            return web.json_response({"errors": [{"status": 400, "code": "INVALID_REQUEST_PARAMETER"}]}, status=400)
        statuses = request.query.getall("status", ["current", "archived"])
        keys = [key for key, content in contents.items() if content.type == "page" and content.status in statuses]
        start = int(request.query.get("cursor", 0))
        end = start + MAX_RESULT_COUNT
        links = {"base": f"{self.url}/wiki"}
        if end <= len(keys):  # The last link can lead to no results.
            links["next"] = f"/wiki/api/v2/spaces/{SPACE_ID}/pages?cursor={end}"
        return web.json_response({"results": list(map(self._serialize_page, keys[start:end])), "_links": links})

    def _serialize_page(self, key: str) -> Json:
        content = self.contents[key]
        return {
            "id": key,
            "title": content.title,
            "parentId": content.parent_id,
            "version": {"number": content.version},
            "_links": {"webui": f"/spaces/{SPACE_KEY}/pages/{key}/{quote_plus(content.title)}"},
        }

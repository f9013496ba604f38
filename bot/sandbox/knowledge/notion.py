"""A fake Notion API."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from bot.sandbox.knowledge.server import FakeServer
from bot.sandbox.loopback import Json

TOKEN = "notion-token"
API_VERSION = "2026-03-11"
MAX_RESULT_COUNT = 2


@dataclass
class NotionBlock:
    title: str = ""
    markdown: str = ""
    parent_id: str | None = None
    type: str = "child_page"  # Or child_database, toggle, synced_block.
    edited_at: datetime = datetime(2026, 1, 1, tzinfo=UTC)
    in_trash: bool = False
    is_shared: bool = True
    truncated_block_ids: list[str] = field(default_factory=list)
    properties: Json = field(default_factory=dict)


class FakeNotion(FakeServer):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: dict[str, NotionBlock] = {}
        self.max_query_row_count = 10_000

    async def handle_request(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return _build_error(401, "unauthorized")
        if request.headers.get("Notion-Version") != API_VERSION:
            return _build_error(400, "missing_version")
        _, _, collection, key, *action = request.path.split("/")
        key = key.removeprefix("source-") if collection == "data_sources" else key
        block = self.blocks.get(key)
        if not (block and block.is_shared):
            return _build_error(404, "object_not_found")
        children = {child_id: child for child_id, child in self.blocks.items() if child.parent_id == key}
        match request.method, collection, action:
            case "GET", "pages", [] if block.type == "child_page":
                return web.json_response(self._serialize_page(key))
            case "GET", "pages", ["markdown"]:
                is_v2 = request.query.get("markdown_version") == "v2"
                markdown = block.markdown if is_v2 else block.markdown.replace("\n\n", ' {color="gray"}\n')
                block_ids = block.truncated_block_ids
                return web.json_response(
                    {"markdown": markdown, "truncated": bool(block_ids), "unknown_block_ids": block_ids}
                )
            case "GET", "blocks", ["children"]:
                parent_ids = {other.parent_id for other in self.blocks.values()}
                results = [{"id": k, "type": v.type, "has_children": k in parent_ids} for k, v in children.items()]
                return _paginate_results(results, request.query)
            case "GET", "databases", [] if block.type == "child_database":
                return web.json_response({"id": key, "data_sources": [{"id": f"source-{key}"}]})
            case "POST", "data_sources", ["query"]:
                rows = [self._serialize_page(child_id) for child_id, child in children.items() if child.is_shared]
                is_complete = len(rows) <= self.max_query_row_count
                return _paginate_results(rows[: self.max_query_row_count], await request.json(), is_complete)
        return _build_error(400, "validation_error")

    def _serialize_page(self, key: str) -> Json:
        block = self.blocks[key]
        return {
            "object": "page",
            "id": key,
            "url": f"https://app.notion.com/p/{key}",
            "last_edited_time": block.edited_at.strftime("%Y-%m-%dT%H:%M:00.000Z"),
            "in_trash": block.in_trash,
            "is_archived": False,
            "properties": {"Topic": {"type": "title", "title": [{"plain_text": block.title}]}, **block.properties},
        }


def _paginate_results(results: list[Json], parameters: Mapping[str, Any], is_complete: bool = True) -> web.Response:
    if int(parameters.get("page_size", 100)) > 100:
        return _build_error(400, "validation_error")
    start = int(parameters.get("start_cursor", 0))
    end = start + MAX_RESULT_COUNT
    has_more = end < len(results)
    return web.json_response(
        {
            "results": results[start:end],
            "has_more": has_more,
            "next_cursor": str(end) if has_more else None,
            "request_status": {"type": "complete" if is_complete or has_more else "incomplete"},
        }
    )


def _build_error(status: int, code: str) -> web.Response:
    return web.json_response({"object": "error", "status": status, "code": code, "message": code}, status=status)

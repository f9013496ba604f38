"""Documents from Notion pages and all pages beneath them.

The API exposes no access list. Every page that is shared with the connection and lies under a root is indexed.
"""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from yarl import URL

from bot.knowledge.connectors.http import OriginClient, open_client
from bot.knowledge.connectors.notion_markdown import convert_notion_markdown
from bot.knowledge.documents import Document
from bot.knowledge.parsers import ParseError
from bot.knowledge.sources import FetchedDocument, SourceEntry, SourceError, UnchangedDocument, build_unreadable_entry

API_URL = "https://api.notion.com/v1"
API_VERSION = "2026-03-11"
PAGE_SIZE = 100
MAX_PAGE_COUNT = 10_000
MAX_DEPTH = 50
TIMESTAMP_RESOLUTION = timedelta(minutes=2)  # last_edited_time is rounded down to the minute; clocks may differ.


class NotionSource:
    """Walks down from `root_ids`, which are page or database ids, because Notion's search is incomplete."""

    def __init__(self, root_ids: Sequence[str], token: str, api_url: str = API_URL) -> None:
        self._root_ids = root_ids
        self._api_url = URL(api_url)
        self._headers = {"Authorization": f"Bearer {token}", "Notion-Version": API_VERSION}

    async def fetch_documents(self, known_versions: Mapping[str, str]) -> AsyncGenerator[SourceEntry, None]:
        async with open_client(self._api_url, self._headers) as client:
            api = _NotionApi(client, self._api_url)
            pending = [(page, 0) for root_id in self._root_ids for page in await api.fetch_root_pages(root_id)]
            visited_ids = set()
            while pending:
                page, depth = pending.pop()
                if page["id"] in visited_ids or page.get("in_trash") or page.get("is_archived"):
                    continue
                visited_ids.add(page["id"])
                if len(visited_ids) > MAX_PAGE_COUNT or depth > MAX_DEPTH:
                    raise SourceError(
                        f"Notion is over the limit of {MAX_PAGE_COUNT:,} pages or {MAX_DEPTH} levels. Set lower roots."
                    )
                children, has_synced_block = await api.fetch_child_pages(page["id"])
                pending += [(child, depth + 1) for child in children]
                # An edit within the same minute, or to a synced block's original, may leave the timestamp unchanged.
                is_recent = datetime.now(UTC) - datetime.fromisoformat(page["last_edited_time"]) < TIMESTAMP_RESOLUTION
                version = "" if is_recent or has_synced_block else page["last_edited_time"]
                document_id = f"notion/{page['id']}"
                if version and known_versions.get(document_id) == version:
                    yield UnchangedDocument(document_id)
                elif (markdown := await api.fetch_markdown(page["id"])) is not None:
                    yield await asyncio.to_thread(_convert_page, document_id, page, markdown, version)


class _NotionApi:
    def __init__(self, client: OriginClient, api_url: URL) -> None:
        self._client = client
        self._api_url = api_url

    async def fetch_root_pages(self, root_id: str) -> list[Any]:
        if page := await self._fetch_object(f"pages/{root_id}"):
            return [page]
        if (rows := await self._fetch_database_rows(root_id)) is None:
            raise SourceError(f"Notion root {root_id!r} is not visible. Share it with the connection, or remove it.")
        return rows

    async def fetch_child_pages(self, page_id: str) -> tuple[list[Any], bool]:
        """Return the pages directly beneath `page_id`, and whether it has a synced block."""
        pages = []
        has_synced_block = False
        block_ids = [page_id]
        for block_id in block_ids:  # Columns and toggles append to this list, since they can contain pages.
            for block in await self._list_results(f"blocks/{block_id}/children"):
                has_synced_block |= block["type"] == "synced_block"
                if block["type"] == "child_page":
                    pages.append(await self._fetch_object(f"pages/{block['id']}"))
                elif block["type"] == "child_database":
                    pages += await self._fetch_database_rows(block["id"]) or []
                elif block.get("has_children") and block["type"] != "table" and block["id"] not in block_ids:
                    block_ids.append(block["id"])
        return list(filter(None, pages)), has_synced_block

    async def fetch_markdown(self, page_id: str) -> str | None:
        parts = []
        block_ids = [page_id]
        for block_id in block_ids:
            if result := await self._fetch_object(f"pages/{block_id}/markdown", {"markdown_version": "v2"}, (404,)):
                parts.append(result["markdown"])
                if result["truncated"]:
                    block_ids += [key for key in result["unknown_block_ids"] if key not in block_ids]
        return "\n\n".join(parts) if parts else None

    async def _fetch_database_rows(self, database_id: str) -> list[Any] | None:
        if not (database := await self._fetch_object(f"databases/{database_id}")):
            return None
        rows = []
        for data_source in [] if database.get("in_trash") else database["data_sources"]:
            rows += await self._list_results(f"data_sources/{data_source['id']}/query", is_post=True)
        return [row for row in rows if row["object"] == "page"]

    async def _fetch_object(
        self, path: str, query: Mapping[str, str] | None = None, missing_statuses: Sequence[int] = (400, 404)
    ) -> Any:
        """Notion returns 404 for a deleted or unshared object, and 400 for an id of another type."""
        response = await self._client.send_request((self._api_url / path).with_query(query))
        return None if response.status in missing_statuses else response.parse_json()

    async def _list_results(self, path: str, is_post: bool = False) -> list[Any]:
        results = []
        parameters: dict[str, str | int] = {"page_size": PAGE_SIZE}
        while True:
            url = (self._api_url / path).with_query(None if is_post else parameters)
            response = await self._client.send_request(url, json_body=parameters if is_post else None)
            if response.status == 404 and "start_cursor" not in parameters:
                return []
            listing = response.parse_json()
            if (listing.get("request_status") or {}).get("type") == "incomplete":
                raise SourceError(f"Notion returned an incomplete result for {path}. Split it, or set lower roots.")
            results += listing["results"]
            if not listing["has_more"]:
                return results
            parameters["start_cursor"] = listing["next_cursor"]


def _convert_page(document_id: str, page: Any, markdown: str, version: str) -> FetchedDocument:
    """A database row often has its content in properties, so those of a textual type are included."""
    title, lines = "Untitled", []
    for name, field in page["properties"].items():
        value = field.get(field["type"])
        items = value if isinstance(value, list) else [value]
        if field["type"] == "title":
            title = "".join(item["plain_text"] for item in items) or title
        elif field["type"] == "rich_text" and value:
            lines.append(f"{name}: {''.join(item['plain_text'] for item in items)}")
        elif field["type"] in ("select", "multi_select", "status") and value:
            lines.append(f"{name}: {', '.join(item['name'] for item in items)}")
        elif field["type"] in ("number", "url") and value is not None:
            lines.append(f"{name}: {value}")
    try:
        text = "\n\n".join([*lines, convert_notion_markdown(markdown)])
    except ParseError as error:
        return build_unreadable_entry(document_id, f"{page['url']} {error}", version)
    return FetchedDocument(Document(document_id, title, page["url"], text), version)

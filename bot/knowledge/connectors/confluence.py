"""Documents from the unrestricted pages of Confluence Cloud spaces."""

import asyncio
from base64 import b64encode
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from yarl import URL

from bot.knowledge.connectors.http import OriginClient, open_client
from bot.knowledge.documents import Document
from bot.knowledge.parsers import ParseError, parse_file
from bot.knowledge.sources import FetchedDocument, SourceEntry, SourceError, UnchangedDocument, build_unreadable_entry

PAGE_SIZE = 100  # The maximum is 250, at which large spaces time out.
MAX_PAGE_COUNT = 20_000
MAX_FAILED_CHECK_COUNT = 10  # More than this is an outage, which must not empty the index.


class ConfluenceSource:
    """`url` is https://SITE.atlassian.net, or https://api.atlassian.com/ex/confluence/CLOUD_ID for a scoped token."""

    def __init__(self, url: str, spaces: Sequence[str], user: str, token: str) -> None:
        self._wiki_url = URL(url.rstrip("/").removesuffix("/wiki")) / "wiki"
        self._spaces = list(dict.fromkeys(spaces))
        self._headers = {"Authorization": f"Basic {b64encode(f'{user}:{token}'.encode()).decode()}"}

    async def fetch_documents(self, known_versions: Mapping[str, str]) -> AsyncGenerator[SourceEntry, None]:
        async with open_client(self._wiki_url, self._headers) as client:
            api = _ConfluenceApi(client, self._wiki_url)
            failed_check_count = 0
            for page_id, (page, url) in (await api.list_pages(self._spaces)).items():
                document_id = f"confluence/{page_id}"
                try:
                    # A restriction can change without a new version, so it is checked on every sync.
                    if await api.check_restricted(page):
                        continue
                except SourceError as error:
                    failed_check_count += 1
                    if failed_check_count > MAX_FAILED_CHECK_COUNT:
                        raise
                    yield build_unreadable_entry(
                        document_id, f"Page {page_id} is omitted, as its restrictions are unknown: {error}"
                    )
                    continue
                version = f"{page['version']['number']} {url}"
                if known_versions.get(document_id) == version:
                    yield UnchangedDocument(document_id)
                elif content := await api.fetch_json(f"api/v2/pages/{page_id}", {"body-format": "export_view"}):
                    html = content["body"]["export_view"]["value"]
                    yield await asyncio.to_thread(_convert_page, document_id, page["title"], url, html, version)


class _ConfluenceApi:
    def __init__(self, client: OriginClient, wiki_url: URL) -> None:
        self._client = client
        self._wiki_url = wiki_url
        self._restriction_cache: dict[str, bool] = {}
        self._ancestor_cache: dict[str, list[str]] = {}

    async def fetch_json(self, path: str, query: Mapping[str, str | int] | None = None) -> Any:
        """Return None if the resource is deleted or this account may not read it."""
        response = await self._client.send_request((self._wiki_url / path).with_query(query))
        return None if response.status in (403, 404) else response.parse_json()

    async def list_pages(self, space_keys: Sequence[str]) -> dict[str, tuple[Any, str]]:
        """Map each page's id to the page and its URL."""
        pages: dict[str, tuple[Any, str]] = {}
        for key in space_keys:
            spaces = await self.fetch_json("api/v2/spaces", {"keys": key})
            if not (spaces and spaces["results"]):
                raise SourceError(f"Confluence space {key!r} is not visible. Check spaces, user_env and token_env.")
            space_url = self._wiki_url / f"api/v2/spaces/{spaces['results'][0]['id']}/pages"
            query: dict[str, str | int] = {"status": "current", "limit": PAGE_SIZE}
            previous_count = len(pages)
            while True:
                listing = (await self._client.send_request(space_url.with_query(query))).parse_json()
                for page in listing["results"]:
                    pages[page["id"]] = page, listing["_links"]["base"] + page["_links"]["webui"]
                if len(pages) > MAX_PAGE_COUNT:
                    raise SourceError(f"The spaces are over the limit of {MAX_PAGE_COUNT:,} pages. List fewer.")
                if not (next_link := listing["_links"].get("next")):
                    break
                query["cursor"] = URL(next_link).query["cursor"]  # The link itself lacks the gateway's prefix.
            if len(pages) == previous_count:
                raise SourceError(f"Confluence space {key!r} lists no pages. Check the account's access to it.")
        return pages

    async def check_restricted(self, page: Any) -> bool:
        """Read restrictions are inherited, but the API reports only those set on the item itself."""
        ancestor_ids = self._ancestor_cache.get(page["parentId"]) if page.get("parentId") else []
        if ancestor_ids is None:
            ancestors = await self.fetch_json(f"api/v2/pages/{page['id']}/ancestors", {"limit": 250})
            if ancestors is None:
                return True
            ancestor_ids = [*(ancestor["id"] for ancestor in ancestors["results"]), page["parentId"]]
            self._ancestor_cache[page["parentId"]] = ancestor_ids
        for content_id in [*ancestor_ids, page["id"]]:
            if content_id not in self._restriction_cache:
                result = await self.fetch_json(f"rest/api/content/{content_id}/restriction/byOperation/read")
                self._restriction_cache[content_id] = result is None or any(
                    result["restrictions"][kind]["results"] for kind in ("user", "group")
                )
            if self._restriction_cache[content_id]:
                return True
        return False


def _convert_page(document_id: str, title: str, url: str, html: str, version: str) -> FetchedDocument:
    try:
        # The wrapper keeps an <article> inside the page from being taken for the whole content.
        data = f"<main>{html}</main>".encode(errors="ignore")
        text = parse_file(data, "", "text/html; charset=utf-8", url).text if html.strip() else ""
    except ParseError as error:
        return build_unreadable_entry(document_id, f"{url} {error}", version)
    return FetchedDocument(Document(document_id, title, url, text), version)

"""Documents from the pages of a website."""

import asyncio
import mimetypes
from collections.abc import AsyncGenerator, Iterable, Mapping

from protego import Protego
from yarl import URL

from bot.knowledge.connectors.http import USER_AGENT, OriginClient, ResponseTooLargeError, format_url, open_client
from bot.knowledge.connectors.sitemaps import fetch_robots, fetch_sitemap_urls
from bot.knowledge.connectors.web_page import PageState, read_page
from bot.knowledge.parsers import detect_format
from bot.knowledge.sources import SourceEntry, SourceError, UnchangedDocument, build_unreadable_entry

MAX_PAGE_COUNT = 10_000
MAX_LINK_DEPTH = 50
MAX_CONCURRENT_REQUESTS = 4


class WebsiteSource:
    """Crawls the sitemaps' entries and the links under the directory of `url`, as far as robots.txt allows."""

    def __init__(self, url: str) -> None:
        start_url = URL(url)
        self._start_url = start_url.with_path(start_url.raw_path, encoded=True, keep_query=True)

    async def fetch_documents(self, known_versions: Mapping[str, str]) -> AsyncGenerator[SourceEntry, None]:
        async with open_client(self._start_url) as client:
            robots = await fetch_robots(client, self._start_url)
            crawl = _Crawl(client, robots, self._start_url, known_versions)
            urls = crawl.register_urls([self._start_url])
            if not urls:
                raise SourceError(f"robots.txt disallows {format_url(self._start_url)}. Allow {USER_AGENT} in it.")
            urls += crawl.register_urls(await fetch_sitemap_urls(client, self._start_url, robots))
            for _ in range(MAX_LINK_DEPTH + 1):
                next_urls = []
                for start in range(0, len(urls), MAX_CONCURRENT_REQUESTS):
                    for entry, state in await crawl.fetch_pages(urls[start : start + MAX_CONCURRENT_REQUESTS]):
                        next_urls += crawl.register_urls(map(URL, state.links))
                        if entry and crawl.register_entry(entry, state):
                            yield entry
                urls = next_urls
            if urls:
                raise SourceError(
                    f"{format_url(urls[0])} is over the limit of {MAX_LINK_DEPTH} links from the start page. "
                    "List it in a sitemap, or disallow it in robots.txt."
                )
            if not crawl.text_hashes and any(
                PageState.model_validate_json(v or "{}").text_hash for v in known_versions.values()
            ):
                raise SourceError(f"{format_url(self._start_url)} no longer has a readable page. Check its access.")


class _Crawl:
    def __init__(self, client: OriginClient, robots: Protego, start_url: URL, versions: Mapping[str, str]) -> None:
        self._client = client
        self._robots = robots
        self._start_url = start_url
        self._versions = versions
        directory = start_url.parent if start_url.suffix and detect_format(start_url.name) else start_url
        self._scope = start_url.with_path(directory.path.rstrip("/") + "/")
        self._urls: set[URL] = set()
        self._document_ids: set[str] = set()
        self.text_hashes: set[str] = set()

    def register_urls(self, urls: Iterable[URL]) -> list[URL]:
        """Return the members of `urls` that are new and may be fetched."""
        new_urls = [url for url in dict.fromkeys(urls) if url not in self._urls and self._is_crawlable(url)]
        self._urls.update(new_urls)
        if len(self._urls) > MAX_PAGE_COUNT:
            raise SourceError(
                f"{format_url(self._start_url)} is over the limit of {MAX_PAGE_COUNT:,} pages. Set a longer path."
            )
        return new_urls

    def register_entry(self, entry: SourceEntry, state: PageState) -> bool:
        """Return False for a page that was already reached under another URL."""
        document_id = entry.id if isinstance(entry, UnchangedDocument) else entry.document.id
        if document_id in self._document_ids or state.text_hash in self.text_hashes:
            return False
        self._document_ids.add(document_id)
        if state.text_hash:
            self.text_hashes.add(state.text_hash)
        return True

    async def fetch_pages(self, urls: Iterable[URL]) -> list[tuple[SourceEntry | None, PageState]]:
        tasks = [asyncio.create_task(self._fetch_page(url)) for url in urls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def _is_crawlable(self, url: URL) -> bool:
        media_type = mimetypes.guess_type(url.name)[0] or ""
        return (
            self._client.is_same_origin(url)
            and f"{url.path}/".startswith(self._scope.path)
            and not media_type.startswith(
                ("image/", "audio/", "video/", "font/", "application/zip", "application/x-tar")
            )
            and self._robots.can_fetch(str(url), USER_AGENT)
        )

    async def _fetch_page(self, url: URL) -> tuple[SourceEntry | None, PageState]:
        version = self._versions.get(str(url))
        state = PageState.model_validate_json(version or "{}")
        try:
            response = await self._client.send_request(
                url, state.build_conditional_headers(), allows_redirect=self._is_crawlable
            )
        except ResponseTooLargeError as error:
            return build_unreadable_entry(str(url), str(error)), PageState()
        if response.status == 304 and response.url == url and version:
            return UnchangedDocument(str(url)), state
        if response.status == 304:  # The page now redirects, and the validators were not the target's.
            response = await self._client.send_request(response.url, allows_redirect=self._is_crawlable)
        if response.status == 200:
            return await asyncio.to_thread(read_page, response, self._scope)
        if url == self._start_url:
            raise response.build_error("Set website to the final URL of a page that needs no sign-in.")
        if not response.is_transient_failure:
            return None, PageState()
        if version or self._versions.get(str(response.url)):
            raise response.build_error()
        # A page that has never been readable must not block the rest of the site.
        return build_unreadable_entry(str(url), str(response.build_error())), PageState()

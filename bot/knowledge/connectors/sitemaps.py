"""Reads a site's robots.txt and sitemaps."""

import gzip
from io import BytesIO
from xml.etree.ElementTree import ParseError

from defusedxml.ElementTree import fromstring
from protego import Protego
from yarl import URL

from bot.knowledge.connectors.http import MAX_RESPONSE_BYTES, OriginClient, format_url, resolve_url
from bot.knowledge.sources import SourceError

MAX_SITEMAP_COUNT = 500


async def fetch_robots(client: OriginClient, start_url: URL) -> Protego:
    """RFC 9309: a 4xx status allows every path, and a 5xx status allows none."""
    response = await client.send_request(start_url.with_path("/robots.txt"))
    if response.is_transient_failure:
        raise response.build_error()
    return Protego.parse(response.body.decode("utf-8-sig", errors="replace") if response.status == 200 else "")


async def fetch_sitemap_urls(client: OriginClient, start_url: URL, robots: Protego) -> list[URL]:
    page_urls: list[URL] = []
    sitemap_urls = [resolve_url(start_url, location) for location in list(robots.sitemaps) or ["/sitemap.xml"]]
    for url in sitemap_urls:  # A sitemap index appends to this list.
        if not (url and client.is_same_origin(url)):
            continue
        if len(sitemap_urls) > MAX_SITEMAP_COUNT:
            raise SourceError(f"{url.host} is over the limit of {MAX_SITEMAP_COUNT} sitemaps. Use a source function.")
        response = await client.send_request(url)
        if response.is_transient_failure:
            raise response.build_error()
        if response.status == 200:
            is_index, locations = _parse_sitemap(response.body, url)
            urls = [target for location in locations if (target := resolve_url(url, location))]
            if is_index:
                sitemap_urls += [target for target in urls if target not in sitemap_urls]
            else:
                page_urls += urls
    return page_urls


def _parse_sitemap(data: bytes, url: URL) -> tuple[bool, list[str]]:
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=BytesIO(data)).read(MAX_RESPONSE_BYTES)
        if b"<urlset" not in data and b"<sitemapindex" not in data:  # Many sites return a page for any path.
            return False, []
        root = fromstring(data)
    except (ParseError, ValueError, OSError, EOFError):
        raise SourceError(f"{format_url(url)} is not a valid sitemap of at most 50 MB. Regenerate it.") from None
    return root.tag.endswith("sitemapindex"), [element.text or "" for element in root.findall("*/{*}loc")]

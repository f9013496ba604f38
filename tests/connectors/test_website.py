import gzip

import pytest

from bot.knowledge.connectors import http, website
from bot.knowledge.connectors.website import WebsiteSource
from bot.knowledge.sources import SourceError
from bot.sandbox.knowledge.website import FakeWebsite, WebResource


def create_page(title, *links, head=""):
    anchors = "".join(f'<a href="{link}">link</a>' for link in links)
    return f"<head><title>{title}</title>{head}</head><nav>{anchors}</nav><main>About {title}</main>"


@pytest.fixture
async def site():
    async with FakeWebsite() as site:
        site.resources |= {
            "/docs/": create_page("Home", "a", "index.html", "a?sort=1", "/blog", "http://["),
            "/docs/index.html": create_page("Home"),
            "/docs/a": create_page("A", "b#top"),
            "/docs/b": create_page("B", "/docs/"),
            "/blog": create_page("Blog"),
        }
        yield site


@pytest.fixture
def source(site):
    return WebsiteSource(f"{site.url}/docs/")


async def test_crawl_follows_edits_and_deletions_behind_an_unchanged_page(runner, site, source):
    assert await runner.fetch_texts(source) == {"Home": "About Home", "A": "About A", "B": "About B"}
    assert len(runner.documents) == 3
    assert runner.documents[f"{site.url}/docs/b"].passages[0].url == f"{site.url}/docs/b"
    site.resources["/docs/b"] = create_page("Edited")
    assert set(await runner.fetch_texts(source)) == {"Home", "A", "Edited"}
    assert ("/docs/a", 304) in site.requests
    del site.resources["/docs/b"]
    assert set(await runner.fetch_texts(source)) == {"Home", "A"}


@pytest.mark.parametrize(
    "resource",
    [
        WebResource(status=401),
        WebResource(status=403),
        WebResource(status=302, headers={"Location": "/blog"}),
        WebResource(create_page("B2"), headers={"Content-Type": "text/html", "X-Robots-Tag": "noindex"}),
        create_page("B", head='<meta name="ROBOTS" content="follow, NOINDEX">'),
        "<h1>Sign in</h1><form><input type=password></form>",
    ],
)
async def test_page_that_becomes_restricted_is_removed(runner, site, source, resource):
    await runner.fetch_texts(source)
    site.resources["/docs/b"] = resource
    assert set(await runner.fetch_texts(source)) == {"Home", "A"}


async def test_robots_rules_and_nested_sitemaps_are_applied(runner, site, source):
    namespace = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'
    pages = f"<urlset {namespace}><url><loc>{site.url}/docs/orphan</loc></url></urlset>"
    site.resources |= {
        "/robots.txt": f"User-agent: *\nDisallow: /*/b$\nSitemap: {site.url}/map.xml",
        "/map.xml": f"<sitemapindex {namespace}><sitemap><loc>{site.url}/1.gz</loc></sitemap></sitemapindex>",
        "/1.gz": WebResource(gzip.compress(pages.encode())),
        "/docs/orphan": create_page("Orphan"),
    }
    assert set(await runner.fetch_texts(source)) == {"Home", "A", "Orphan"}


async def test_links_redirects_and_sitemaps_never_leave_the_origin(runner, site, source):
    async with FakeWebsite() as other_site:
        site.resources |= {
            "/robots.txt": f"Sitemap: {other_site.url}/map.xml",
            "/docs/a": create_page("A", "b", f"{other_site.url}/docs/"),
            "/docs/b": WebResource(status=302, headers={"Location": f"{other_site.url}/docs/"}),
        }
        assert set(await runner.fetch_texts(source)) == {"Home", "A"}
        assert other_site.requests == []


@pytest.mark.parametrize(
    ("path", "status"), [("/robots.txt", 503), ("/sitemap.xml", 500), ("/docs/a", 429), ("/docs/", 403)]
)
async def test_partial_crawl_fails_the_sync(runner, site, source, path, status):
    await runner.fetch_texts(source)
    site.faults[path] = [status] * http.MAX_ATTEMPT_COUNT
    with pytest.raises(SourceError, match=f"HTTP {status}"):
        await runner.fetch_texts(source)


async def test_transient_failure_is_retried(runner, site, source):
    site.faults["/docs/a"] = [429, 503]
    assert set(await runner.fetch_texts(source)) == {"Home", "A", "B"}


@pytest.mark.parametrize(
    ("module", "limit"), [(website, "MAX_PAGE_COUNT"), (website, "MAX_LINK_DEPTH"), (http, "MAX_SYNC_BYTES")]
)
async def test_crawl_over_a_limit_fails_the_sync(runner, source, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    with pytest.raises(SourceError, match="over the limit"):
        await runner.fetch_texts(source)


async def test_oversized_and_script_only_pages_are_reported(runner, site, source, monkeypatch):
    monkeypatch.setattr(http, "MAX_RESPONSE_BYTES", 10_000)
    site.resources["/docs/a"] = '<nav><a href="b">B</a></nav><script>render()</script>'
    site.resources["/docs/b"] = WebResource(gzip.compress(b"x" * 20_000), headers={"Content-Encoding": "gzip"})
    assert set(await runner.fetch_texts(source)) == {"Home"}
    assert "/docs/a has no text" in runner.warnings[0]
    assert "/docs/b is over the limit" in runner.warnings[1]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_requests_use_the_proxy_in_the_environment(runner, site, monkeypatch, scheme):
    async with FakeWebsite() as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv(f"{scheme}_proxy", raising=False)
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url)
        with pytest.raises(SourceError, match="HTTP 404" if scheme == "http" else "ClientHttpProxyError"):
            await runner.fetch_texts(WebsiteSource(site.url.replace("http", scheme) + "/docs/"))
    assert site.requests == []

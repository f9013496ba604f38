"""Converts the main content of an HTML page to Markdown."""

import re
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

from bot.knowledge.parsers.common import ParsedFile
from bot.knowledge.parsers.html_tables import normalize_tables

NON_CONTENT = "title, script, style, template, noscript, nav, svg, [role=navigation], a.headerlink, a.hash-link"
PAGE_LAYOUT = "body > header, body > footer, body > aside, [role=banner], [role=contentinfo]"
HEADING = re.compile("^h[1-6]$")


def parse_html(html: str, base_url: str = "") -> ParsedFile:
    page = BeautifulSoup(html, "html.parser")
    page_title = page.title.get_text() if page.title else ""
    articles = page("article")
    content = page.select_one("main, [role=main]") or (articles[0] if len(articles) == 1 else page)
    heading = content.h1 or page.h1
    for element in content.select(f"{NON_CONTENT}, {PAGE_LAYOUT}"):
        element.extract()
    for link in content("a"):
        _resolve_link(link, base_url)
    title = " ".join((heading.get_text() if heading else page_title).split())
    normalize_tables(content)
    converter = MarkdownConverter(heading_style="atx", escape_underscores=False, escape_asterisks=False, strip=["img"])
    return ParsedFile(converter.convert_soup(content).strip(), title)


def _resolve_link(link: Tag, base_url: str) -> None:
    """Keep a link that a requester can open. Cross-references to a fragment are numerous and only cost characters."""
    target = str(link.get("href", ""))
    try:
        url = urljoin(base_url, target)
    except ValueError:
        url = ""
    is_cross_reference = "#" in target and "://" not in target
    is_usable = target and url.startswith(("https://", "http://", "mailto:")) and not is_cross_reference
    link.attrs = {"href": url} if is_usable and not link.find_parent(HEADING) else {}

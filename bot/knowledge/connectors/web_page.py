"""Converts one HTTP response to a document, and to the state that the next crawl needs."""

import hashlib
import re
from contextlib import suppress

from bs4 import BeautifulSoup, ParserRejectedMarkup
from bs4.filter import SoupStrainer
from pydantic import BaseModel
from yarl import URL

from bot.knowledge.connectors.http import Response, format_url, resolve_url
from bot.knowledge.documents import Document
from bot.knowledge.parsers import ParseError, detect_format, parse_file
from bot.knowledge.sources import FetchedDocument, build_unreadable_entry

MAX_SIGN_IN_TEXT_LENGTH = 1_000  # A longer page with a password field is content with a sign-in form beside it.


class PageState(BaseModel):
    """Stored as the document's version. A 304 response has no body, so the links are stored too."""

    etag: str = ""
    last_modified: str = ""
    text_hash: str = ""
    links: list[str] = []

    def build_conditional_headers(self) -> dict[str, str]:
        headers = {"If-None-Match": self.etag, "If-Modified-Since": self.last_modified}
        return {name: value for name, value in headers.items() if value}


def read_page(response: Response, scope: URL) -> tuple[FetchedDocument | None, PageState]:
    """The document is None for a page that must not be indexed."""
    url, media_type = response.url, response.headers.get("Content-Type", "")
    file_format = detect_format(url.name, media_type)
    page = BeautifulSoup("", "html.parser")
    if file_format == "html":
        with suppress(ParserRejectedMarkup):  # parse_file reports it.
            page = BeautifulSoup(
                response.body, "html.parser", parse_only=SoupStrainer(["a", "base", "input", "link", "meta"])
            )
    directives = _read_robots_directives(response, page)
    state = PageState(
        etag=response.headers.get("ETag", ""),
        last_modified=response.headers.get("Last-Modified", ""),
        links=[] if directives & {"nofollow", "none"} else _extract_links(page, url),
    )
    if file_format is None or directives & {"noindex", "none"}:
        return None, state
    try:
        parsed = parse_file(response.body, url.name, media_type, str(url))
    except ParseError as error:
        return build_unreadable_entry(str(url), f"{format_url(url)} {error}", state.model_dump_json()), state
    if page.select_one("input[type=password]") and len(parsed.text) < MAX_SIGN_IN_TEXT_LENGTH:
        return None, PageState()
    state.text_hash = hashlib.sha256(f"{parsed.title}\n{parsed.text}".encode(errors="ignore")).hexdigest()
    document = Document(str(url), parsed.title or url.path, str(_get_canonical_url(page, url, scope)), parsed.text)
    warnings = tuple(f"{format_url(url)} {warning}" for warning in parsed.warnings)
    return FetchedDocument(document, state.model_dump_json(), warnings), state


def _read_robots_directives(response: Response, page: BeautifulSoup) -> set[str]:
    values = [str(tag.get("content", "")) for tag in page.select("meta[name=robots i]")]
    return set(re.split(r"[,\s]+", ",".join([*values, *response.headers.getall("X-Robots-Tag", [])]).lower()))


def _extract_links(page: BeautifulSoup, url: URL) -> list[str]:
    """Links with a query are omitted, because filters and calendars generate them without end."""
    base_url = (resolve_url(url, str(page.base.get("href", ""))) if page.base else None) or url
    references = dict.fromkeys(str(a["href"]).partition("#")[0] for a in page.select("a[href]:not([rel~=nofollow])"))
    targets = (resolve_url(base_url, reference) for reference in references)
    return sorted({str(target) for target in targets if target and target.host == url.host and not target.query})


def _get_canonical_url(page: BeautifulSoup, url: URL, scope: URL) -> URL:
    """Some sites declare their home page as the canonical URL of every page."""
    link = page.select_one("link[rel~=canonical][href]")
    target = resolve_url(url, str(link["href"])) if link else None
    return target if target and target != scope and str(target).startswith(str(scope)) else url

"""The sources line under an answer. Titles and URLs come from documents, so neither may become markup."""

import re
from urllib.parse import quote

from bot.desk.desk import Desk
from bot.runs.outbox import Answer
from bot.slack.views.blocks import (
    MAX_SECTION_LENGTH,
    Block,
    Markup,
    build_mrkdwn_text,
    build_plain_text,
    escape_mrkdwn,
    format_mrkdwn_phrase,
)
from bot.text.truncation import truncate_text
from handoff import Source

MAX_TITLE_LENGTH = 100
MAX_URL_LENGTH = 1_000
MAX_LINE_LENGTH = MAX_SECTION_LENGTH - 500  # Leaves room for the phrase around the links.
PAIRED_MARKER_PATTERN = re.compile(r"([*_~`])(?=.*\1)")


def render_citations(answer: Answer, desk: Desk) -> list[Block]:
    """Return the context elements for the answer's sources: one, or none."""
    sources = answer.citations or [Source(name=name) for name in answer.sources]
    if not any(map(_has_link, sources)):
        titles = ", ".join(dict.fromkeys(map(_get_title, sources)))
        return [build_plain_text(desk.format_phrase("sources", sources=titles))] if sources else []
    links = list(dict.fromkeys(map(_format_link, sources)))
    while len(", ".join(links)) > MAX_LINE_LENGTH:
        links.pop()
    return [build_mrkdwn_text(format_mrkdwn_phrase(desk, "sources", sources=Markup(", ".join(links))))]


def _has_link(source: Source) -> bool:
    return source.url.startswith(("https://", "http://")) and len(source.url) <= MAX_URL_LENGTH


def _get_title(source: Source) -> str:
    return truncate_text(" ".join(source.title.split()) or source.name, MAX_TITLE_LENGTH)


def _format_link(source: Source) -> str:
    # mrkdwn has no escape for emphasis markers, but a marker between soft hyphens opens no span.
    title = PAIRED_MARKER_PATTERN.sub("\N{SOFT HYPHEN}\\1\N{SOFT HYPHEN}", escape_mrkdwn(_get_title(source)))
    return f"<{escape_mrkdwn(quote(source.url, safe=':/?#@!$&()*+,;=%'))}|{title}>" if _has_link(source) else title

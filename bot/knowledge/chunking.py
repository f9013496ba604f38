"""Splits a document into passages: at its headings, then to a length that the embedding model reads whole."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

from bot.knowledge.documents import Document, Passage

MAX_PASSAGE_LENGTH = 700
MAX_HEADING_LENGTH = 200
MAX_TABLE_HEADER_LENGTH = 2_000
SEPARATORS = ("\n\n", ".\n", ". ", "。", "\n", " ")  # In order of preference.

INVISIBLE_CONTENT = re.compile(r"<!--.{0,5000}?-->|data:[\w/+.-]+;base64,[\w+/=]+", re.DOTALL)
HEADING_ANCHOR = re.compile(r"\{:? ?#[\w-]+ ?\}$")
CELL_PADDING = re.compile(r"(?<= ) +|(?<=---)-+")

# With html_block enabled, a heading directly below a tag such as <details> would be parsed as HTML.
_parser = MarkdownIt().enable("table").disable(["inline", "html_block"])


class Section(NamedTuple):
    headings: tuple[str, ...]  # Outermost first.
    text: str


def chunk_document(document: Document) -> list[Passage]:
    passages = []
    title = " ".join(document.title.split())[:MAX_HEADING_LENGTH]
    for headings, text in split_sections(document.text):
        starts_with_title = headings and headings[0].replace("`", "") == title.replace("`", "")
        heading = " > ".join(headings[1:] if starts_with_title else headings)
        for chunk in chunk_section(text.strip() or "".join(headings[-1:])):
            passages.append(Passage(document.id, title, document.url, heading, chunk))
    return passages


def find_title(markdown: str) -> str:
    """Return the level-1 heading that opens `markdown`, or "" if there is none."""
    tokens = _parser.parse(INVISIBLE_CONTENT.sub("", markdown[:10_000]).lstrip("\r\n")[: 3 * MAX_HEADING_LENGTH])
    if tokens and tokens[0].tag == "h1" and len(tokens[1].content) <= MAX_HEADING_LENGTH:
        return _normalize_heading(tokens[1].content)
    return ""


def split_sections(markdown: str) -> Iterator[Section]:
    markdown = INVISIBLE_CONTENT.sub("", "\n".join(line.rstrip() for line in re.split(r"\r\n?|\n", markdown)))
    lines = markdown.split("\n")
    headings: dict[int, str] = {}
    start = 0
    for token, inline in pairwise(_parser.parse(markdown)):
        if token.type != "heading_open" or not token.map:
            continue
        level, text = int(token.tag[1]), "\n".join(lines[start : token.map[0]])
        # A heading with neither text nor a subheading would otherwise appear in no section.
        if text.strip() or level <= max(headings, default=0):
            yield Section(tuple(headings.values()), text)
        headings = {outer_level: heading for outer_level, heading in headings.items() if outer_level < level}
        start = token.map[1]
        if len(inline.content) > MAX_HEADING_LENGTH:  # A paragraph followed by a horizontal rule.
            start = token.map[0]
        else:
            headings[level] = _normalize_heading(inline.content)
    yield Section(tuple(headings.values()), "\n".join(lines[start:]))


def chunk_section(text: str) -> Iterator[str]:
    """Like `chunk_text`, but a table is split between rows and each of its chunks repeats the header."""
    lines = text.split("\n")
    start = 0
    if len(text) > MAX_PASSAGE_LENGTH and "|" in text:
        for token in _parser.parse(text):
            if token.type == "table_open" and token.map:
                yield from chunk_text("\n".join(lines[start : token.map[0]]))
                yield from _chunk_table(lines[token.map[0] : token.map[1]])
                start = token.map[1]
    yield from chunk_text("\n".join(lines[start:]))


def chunk_text(text: str, max_length: int = MAX_PASSAGE_LENGTH) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = start + max_length
        if end < len(text):
            min_end = start + max_length // 3
            end = next(
                (index + len(mark) for mark in SEPARATORS if (index := text.rfind(mark, min_end, end)) >= 0), end
            )
        if chunk := text[start:end].strip():
            yield chunk
        start = end


def _chunk_table(lines: list[str]) -> Iterator[str]:
    lines = [CELL_PADDING.sub("", line.strip()) for line in lines]
    header, rows = "\n".join(lines[:2]), lines[2:]
    if not rows or len(header) > MAX_TABLE_HEADER_LENGTH:
        yield from chunk_text("\n".join(lines))
        return
    chunk = header
    for row in rows:
        for row_part in chunk_text(row, 2 * MAX_PASSAGE_LENGTH):
            if chunk != header and len(chunk) + len(row_part) >= MAX_PASSAGE_LENGTH:
                yield chunk
                chunk = header
            chunk += f"\n{row_part}"
    yield chunk


def _normalize_heading(heading: str) -> str:
    return " ".join(HEADING_ANCHOR.sub("", heading).split())

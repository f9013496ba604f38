"""Escapes Markdown so that Slack parses no mention or other token in it."""

import re

from markdown_it import MarkdownIt

ZERO_WIDTH_SPACE = "\u200b"
CODE_SPAN_PATTERN = re.compile(r"((?<![`\\])(`{1,3})(?!`)[^\n]{1,2000}?(?<!`)\2(?!`))")
MENTION_PATTERN = re.compile(
    r"<(?=@[UW]|#[CG]|!(?:here|channel|everyone|group|subteam|date))|(?<!\w)@(?=(?:here|channel|everyone)\b)"
)
_parser = MarkdownIt("commonmark", {"html": False}).disable("inline")


def escape_markdown(text: str) -> str:
    """Nothing in the result is a Slack token. Code stays as written, unless it holds a token that would notify."""
    if "<" not in text and "@" not in text:
        return text
    line_ranges = (token.map for token in _parser.parse(text) if token.type in ("fence", "code_block") and token.map)
    code_line_indexes = {index for start, end in line_ranges for index in range(start, end)}
    lines = re.split(r"\r\n?|\n", text)
    lines = [line if index in code_line_indexes else _escape_prose(line) for index, line in enumerate(lines)]
    # This covers code too, in case Slack's parser and markdown-it disagree about what is code.
    return MENTION_PATTERN.sub(lambda match: match[0] + ZERO_WIDTH_SPACE, "\n".join(lines))


def _escape_prose(line: str) -> str:
    segments = CODE_SPAN_PATTERN.split(line)
    prose = [re.sub(r"<(https?://[^\s<>|]+)>", r"\1", segment).replace("<", "&lt;") for segment in segments[::3]]
    return "".join(text + code for text, code in zip(prose, [*segments[1::3], ""], strict=True))

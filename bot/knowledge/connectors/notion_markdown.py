"""Converts Notion's Markdown dialect to plain Markdown."""

import re

from bot.knowledge.parsers.html import parse_html
from bot.knowledge.parsers.markdown import CODE

TABLE = re.compile(r"<table\b.*?</table>", re.DOTALL)
# A child's title is dropped with its tag: the child is indexed by itself, unless it is not shared.
CHILD_REFERENCE = re.compile(r"<(page|database)\b[^<>]*>[^<>]*</\1>")
TAG = re.compile(r"(?<!\\)</?[a-z][\w-]*(?:\s[^<>]*)?/?>")
BLOCK_ATTRIBUTES = re.compile(r' ?\{(?:[\w-]+="[^"\n]*" ?)+\}')
SIGNED_URL = re.compile(r"\(https://[^\s()]*[?&](?:X-Amz-Signature|signature)=[^\s()]*\)")  # Differs on each fetch.
INDENTATION = re.compile(r"(?<=\n)\t+")


def convert_notion_markdown(markdown: str) -> str:
    markdown = TABLE.sub(lambda table: f"\n\n{parse_html(table[0]).text}\n\n", markdown)
    return "".join(part if index % 2 else _remove_markup(part) for index, part in enumerate(CODE.split(markdown)))


def _remove_markup(text: str) -> str:
    for pattern in (CHILD_REFERENCE, BLOCK_ATTRIBUTES, SIGNED_URL, INDENTATION):
        text = pattern.sub("", text)
    return re.sub(r"\n\s*\n", "\n\n", TAG.sub(lambda tag: " " if tag[0].startswith("<br") else "", text))

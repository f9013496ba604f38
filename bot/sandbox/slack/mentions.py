"""Find the users that a message would notify, and the URLs that Slack's servers would fetch for it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bot.sandbox.loopback import Json
from bot.sandbox.slack.blocks import iterate_nodes

MENTION_PATTERN = re.compile(r"<(?:@|!subteam\^|!(?=here|channel|everyone))(\w+)(?:\|[^<>]*)?>")
BARE_MENTION_PATTERN = re.compile(r"(?<![\w<])@(here|channel|everyone)\b")
LINK_PATTERN = re.compile(r"<(https?://[^\s|<>]+)")
BARE_LINK_PATTERN = re.compile(r"(https?://[^\s|<>()]+)")


class Mention(NamedTuple):
    target: str  # a user id, a user group's id, "here", "channel" or "everyone"
    message: Json


def find_mentions(message: Json, link_names: bool = False) -> list[str]:
    """Return the mention targets. Unconfirmed cases (in code, in threads, bare words in Markdown) count as mentions."""
    matches = BARE_MENTION_PATTERN.findall(message.get("text", "")) if link_names else []
    matches += MENTION_PATTERN.findall(message.get("text", ""))
    for text, is_parsed in _iterate_formatted_texts(message):
        matches += MENTION_PATTERN.findall(text) + (BARE_MENTION_PATTERN.findall(text) if is_parsed else [])
    for node in iterate_nodes(message.get("blocks")):
        if node.get("type") in ("user", "usergroup", "broadcast"):
            matches.append(node.get("user_id") or node.get("usergroup_id") or node["range"])
    return list(dict.fromkeys(matches))


def find_links(message: Json) -> list[str]:
    matches = BARE_LINK_PATTERN.findall(message.get("text", ""))
    for text, is_parsed in _iterate_formatted_texts(message):
        matches += (BARE_LINK_PATTERN if is_parsed else LINK_PATTERN).findall(text)
    matches += [node["url"] for node in iterate_nodes(message.get("blocks")) if node.get("type") == "link"]
    return list(dict.fromkeys(matches))


def find_image_urls(surface: Json) -> list[str]:
    """Return the image URLs, which Slack fetches on every surface regardless of the unfurl flags."""
    nodes = [surface.get("blocks"), surface.get("attachments"), surface.get("icons")]
    return [node["image_url"] for node in iterate_nodes(nodes) if "image_url" in node]


def _iterate_formatted_texts(message: Json) -> Iterator[tuple[str, bool]]:
    """Yield each text in which Slack parses tokens, and whether it also parses bare mentions and URLs."""
    for node in iterate_nodes([message.get("blocks"), message.get("attachments")]):
        if node.get("type") in ("mrkdwn", "markdown"):
            yield node["text"], not node.get("verbatim")
    for attachment in message.get("attachments", ()):
        yield from ((attachment[key], True) for key in ("pretext", "text") if key in attachment)

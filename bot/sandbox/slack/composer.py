"""Convert typed text to a message payload, as Slack's composer does."""

import re
from xml.sax.saxutils import escape

from bot.sandbox.loopback import Json
from bot.sandbox.slack.workspace import Workspace

ENTITY_PATTERN = re.compile(
    r"<@(?P<user>[UW][A-Z0-9]+)>"
    r"|(?P<url>https?://[^\s<>|]*[^\s<>|.,;:!?)'\"`])"
    r"|(?<![\w.+-])(?P<email>[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
    r"|(?<!\w)@(?P<everyone>here|channel|everyone)\b"
    r"|(?<!\w)#(?P<channel>[\w-]+)"
    r"|(?<!\w)@"
)


def compose_message(workspace: Workspace, input_text: str) -> Json:
    """Return the message's `text` and the equivalent rich_text block."""
    segments: list[tuple[str, Json]] = []
    offset = 0
    for match in ENTITY_PATTERN.finditer(input_text):
        if match.start() >= offset and (entity := _parse_entity(workspace, match)):
            token, span, end = entity
            segments += [_build_text_span(input_text[offset : match.start()]), (token, span)]
            offset = end
    segments.append(_build_text_span(input_text[offset:]))
    section = {"type": "rich_text_section", "elements": [span for text, span in segments if text]}
    blocks = {"blocks": [{"type": "rich_text", "block_id": "typed", "elements": [section]}]} if input_text else {}
    return {"text": "".join(text for text, _ in segments), **blocks}


def _build_text_span(text: str) -> tuple[str, Json]:
    return escape(text), {"type": "text", "text": text}


def _parse_entity(workspace: Workspace, match: re.Match[str]) -> tuple[str, Json, int] | None:
    """Return the match's token, rich-text span and end offset, or None if no user or channel has that name."""
    value, end = match[match.lastgroup or 0], match.end()
    match match.lastgroup:
        case "user":
            return f"<@{value}>", {"type": "user", "user_id": value}, end
        case "url":
            return f"<{escape(value)}>", {"type": "link", "url": value}, end
        case "email":
            return f"<mailto:{value}|{value}>", {"type": "link", "url": f"mailto:{value}", "text": value}, end
        case "everyone":
            return f"<!{value}>", {"type": "broadcast", "range": value}, end
        case "channel":
            for channel in workspace.channels.values():
                if channel.name == value and channel.kind != "im":
                    return f"<#{channel.id}|{value}>", {"type": "channel", "channel_id": channel.id}, end
        case _:
            for user in workspace.users.values():
                after = end + len(user.name)
                if (
                    match.string[end:after].lower() == user.name.lower()
                    and not match.string[after : after + 1].isalnum()
                ):
                    return f"<@{user.id}>", {"type": "user", "user_id": user.id}, after
    return None

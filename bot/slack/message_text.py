"""The visible content of a Slack message as mrkdwn: its text, blocks, tables and attachments."""

from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import escape

from bot.slack.client import Json

TEXT_KEYS = ("pretext", "author_name", "title", "title_link", "text", "value", "alt_text", "footer")
SPAN_FORMATS = {
    "user": ("<@{}>", "user_id"),
    "channel": ("<#{}>", "channel_id"),
    "usergroup": ("<!subteam^{}>", "usergroup_id"),
    "broadcast": ("<!{}>", "range"),
    "emoji": (":{}:", "name"),
}


def extract_text(message: Json) -> str:
    text = message.get("text") or ""
    blocks = message.get("blocks") or ()
    if text and not (message.get("bot_id") or message.get("app_id")):
        # Slack's composer derives `text` from its rich_text blocks. An app's `text` may be only a fallback.
        blocks = [block for block in blocks if block.get("type") != "rich_text"]
    parts = [text, *(part for part in _iterate_text(blocks) if part not in text)]
    for attachment in message.get("attachments") or ():
        if attachment.get("is_share") or attachment.get("is_msg_unfurl"):
            parts += _quote_forwarded_message(attachment)
        elif message.get("bot_id") or not _is_link_preview(attachment):
            parts += list(_iterate_text(attachment)) or [attachment.get("fallback") or ""]
    return "\n".join(filter(None, parts))


def _is_link_preview(attachment: Json) -> bool:
    """Slack adds a preview after the message, as an edit. Its text is the linked site's, not the author's."""
    return any(attachment.get(key) for key in ("from_url", "original_url", "is_app_unfurl"))


def _quote_forwarded_message(attachment: Json) -> list[str]:
    messages = [item.get("message", {}) for item in attachment.get("message_blocks") or ()]
    blocks = [block for message in messages for block in message.get("blocks", ())]
    text = extract_text({"text": attachment.get("text"), "blocks": [*blocks, *(attachment.get("blocks") or ())]})
    lines = [f"Forwarded from {attachment.get('author_name') or 'someone'}:", *text.splitlines()]
    return [f"&gt; {line}" for line in lines]


def _iterate_text(node: Any) -> Iterator[str]:
    """Yield each paragraph, list item and table row under `node`."""
    match node:
        case list():
            for item in node:
                yield from _iterate_text(item)
        case {"type": "actions"}:
            pass
        case {"type": "table", "rows": rows}:
            yield "\n".join(f"| {' | '.join(map(_render_cell, row))} |" for row in rows)
        case {"type": "rich_text_list", "elements": items}:
            for number, item in enumerate(items, node.get("offset", 0) + 1):
                marker = f"{number}." if node.get("style") == "ordered" else "•"
                yield f"{'    ' * node.get('indent', 0)}{marker} {' '.join(_iterate_text(item))}"
        case {"type": "rich_text_section" | "rich_text_quote" | "rich_text_preformatted", "elements": spans}:
            yield "".join(map(_render_span, spans))
        case {"type": "raw_text" | "raw_number"}:
            yield escape(str(node.get("text") or node.get("value", "")))
        case dict():
            for key, value in node.items():
                is_text = key in TEXT_KEYS and isinstance(value, str | int | float)
                yield from [str(value)] if is_text else _iterate_text(value)


def _render_cell(cell: Any) -> str:
    text = escape(str(cell)) if isinstance(cell, str | int | float) else " ".join(_iterate_text(cell))
    return " ".join(text.split()).replace(" | ", r" \| ")


def _render_span(span: Json) -> str:
    if span_format := SPAN_FORMATS.get(span.get("type", "")):
        template, key = span_format
        return template.format(span.get(key, ""))
    text = escape(span.get("text") or span.get("fallback") or "")
    if url := span.get("url"):
        return f"<{escape(url)}|{text}>" if text else f"<{escape(url)}>"
    return text

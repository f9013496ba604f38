"""Block Kit builders. Untrusted text must pass through `build_plain_text` or `escape_mrkdwn`."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any

from bot.desk.desk import Desk
from bot.text.truncation import truncate_text

Block = dict[str, Any]
MAX_SECTION_LENGTH = 3_000


class Markup(str):
    """mrkdwn that the product wrote, such as a mention, and that must not be escaped."""


def escape_mrkdwn(text: str) -> str:
    return text if isinstance(text, Markup) else text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def format_mrkdwn_phrase(desk: Desk, phrase_key: str, /, **values: object) -> Markup:
    """Format a phrase as mrkdwn. Each of `values` is escaped, unless it is `Markup`."""
    escaped_values = {
        name: value if isinstance(value, Markup) else escape_mrkdwn(str(value)) for name, value in values.items()
    }
    return Markup(escape_mrkdwn(desk.phrases[phrase_key]).format(**escaped_values))


def format_mention(target: str) -> Markup:
    if target in ("here", "channel"):
        return Markup(f"<!{target}>")
    return Markup(f"<!subteam^{target}>" if target.startswith("S") else f"<@{target}>")


def format_timestamp(timestamp: float, time_zone: tzinfo = UTC) -> Markup:
    """A date token, which Slack displays in each reader's time zone. `time_zone` applies to its fallback text."""
    return Markup(
        f"<!date^{int(timestamp)}^{{date_short_pretty}} {{time}}|"
        f"{datetime.fromtimestamp(timestamp, time_zone):%A %H:%M %Z}>"
    )


def build_plain_text(text: str, max_length: int = MAX_SECTION_LENGTH) -> Block:
    return {"type": "plain_text", "text": truncate_text(text, max_length).strip() or "…", "emoji": True}


def build_mrkdwn_text(markup: str) -> Block:
    """Without `verbatim`, Slack would parse a bare @here as a mention."""
    return {"type": "mrkdwn", "text": markup[:MAX_SECTION_LENGTH], "verbatim": True}


def build_section(text: Block, accessory: Block | None = None) -> Block:
    return {"type": "section", "text": text} | ({"accessory": accessory} if accessory else {})


def split_section_text(text: str) -> list[str]:
    return [text[offset : offset + MAX_SECTION_LENGTH] for offset in range(0, len(text), MAX_SECTION_LENGTH)]


def build_verbatim_sections(text: str) -> list[Block]:
    """As many sections as `text` needs, with no truncation and no emoji conversion."""
    chunks = split_section_text(text)
    return [build_section({"type": "plain_text", "text": chunk, "emoji": False}) for chunk in chunks if chunk.strip()]


def build_context(*texts: Block) -> Block:
    return {"type": "context", "elements": list(texts)}


def build_header(text: str) -> Block:
    return {"type": "header", "text": build_plain_text(text, 150)}


def build_actions(elements: Iterable[Block], block_id: str | None = None) -> Block:
    return {"type": "actions", "elements": list(elements)} | ({"block_id": block_id} if block_id else {})


def build_button(label: str, action_id: str, value: str, style: str | None = None) -> Block:
    block = {"type": "button", "text": build_plain_text(label, 75), "action_id": action_id, "value": value}
    return block | ({"style": style} if style else {})


def build_link_button(label: str, url: str, action_id: str = "open_link") -> Block:
    """A link that Slack never unfurls, even in an update. `action_id` must start with open_link."""
    return {"type": "button", "text": build_plain_text(label, 75), "action_id": action_id, "url": url}


def build_options(labels_by_value: Mapping[str, str]) -> list[Block]:
    return [{"text": build_plain_text(label, 75), "value": value} for value, label in labels_by_value.items()]


def build_select_menu(placeholder: str, action_id: str, options: dict[str, str]) -> Block:
    """`options` maps each value to its label."""
    return {
        "type": "static_select",
        "placeholder": build_plain_text(placeholder, 150),
        "action_id": action_id,
        "options": build_options(options),
    }

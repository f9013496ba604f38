"""Extract the visible text and controls from a Block Kit message or view."""

from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import unescape

from bot.sandbox.loopback import Json

MENU_TYPES = ("static_select", "users_select", "overflow")
INPUT_ONLY_TYPES = ("plain_text_input", "file_input")
CONTROL_TYPES = ("button", "checkboxes", "radio_buttons", "datetimepicker", *INPUT_ONLY_TYPES, *MENU_TYPES)
INITIALLY_HIDDEN_KEYS = ("options", "option_groups", "confirm")


def iterate_nodes(node: Any, skip: tuple[str, ...] = ()) -> Iterator[Json]:
    """Yield every dict inside `node` in document order, without descending into the keys in `skip`."""
    if isinstance(node, list):
        for child in node:
            yield from iterate_nodes(child, skip)
    elif isinstance(node, dict):
        yield node
        for key, child in node.items():
            if key not in skip and not isinstance(child, str):
                yield from iterate_nodes(child, skip)


def iterate_controls(surface: Json) -> Iterator[tuple[Json, Json]]:
    """Yield (block, control) for each button, menu and input field."""
    for block in surface.get("blocks", ()):
        yield from ((block, node) for node in iterate_nodes(block) if node.get("type") in CONTROL_TYPES)


def get_menu_options(menu: Json) -> list[Json]:
    return [option for group in menu.get("option_groups", [menu]) for option in group.get("options", ())]


def get_initial_values(view: Json) -> dict[str, Any]:
    """Return the initial value of each input by block id, in the form that `submit_form` accepts."""
    values = {}
    for block in view["blocks"]:
        if element := block.get("element"):
            values[block["block_id"]] = (
                element.get("initial_value")
                or element.get("initial_user")
                or element.get("initial_date_time")
                or element.get("initial_option", {}).get("value")
                or [option["value"] for option in element.get("initial_options", ())]
                or None
            )
    return values


def get_button_labels(surface: Json) -> list[str]:
    return [control["text"]["text"] for _, control in iterate_controls(surface) if control["type"] == "button"]


def get_visible_text(surface: Json) -> str:
    """Return all visible text, one line per text object. Markup and tokens such as <@U0STAFFA> are unchanged.

    If a message has blocks, its `text` is only the notification fallback and is omitted.
    """
    if "client_msg_id" in surface or not surface.get("blocks"):
        return unescape(surface.get("text", ""))
    lines = []
    for node in iterate_nodes([surface.get("title"), surface["blocks"]], skip=INITIALLY_HIDDEN_KEYS):
        match node.get("type"):
            case "mrkdwn" | "markdown" | "plain_text":
                lines.append(unescape(node["text"]))
            case "rich_text_section" | "rich_text_quote" | "rich_text_preformatted":
                lines.append("".join(map(_get_span_text, node["elements"])))
    return "\n".join(lines)


def _get_span_text(span: Json) -> str:
    return f"<@{span['user_id']}>" if span["type"] == "user" else span.get("text") or span.get("url", "")

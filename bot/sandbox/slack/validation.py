"""Validate messages and views against Slack's format and size limits."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from markdown_it import MarkdownIt

from bot.sandbox.loopback import Json
from bot.sandbox.slack.blocks import CONTROL_TYPES, INPUT_ONLY_TYPES, get_menu_options, iterate_controls, iterate_nodes

MAX_TEXT_LENGTH = 4_000
MAX_SPLIT_TEXT_LENGTH = 40_000
MAX_MARKDOWN_LENGTH = 12_000
MAX_BLOCKS_TEXT_LENGTH = 13_000

MARKDOWN_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])

# The maximum length of each field, by object type. A trailing ! marks a required field.
# No field may be empty.
MAX_FIELD_LENGTHS: dict[str, dict[str, int]] = {
    "section": {"text": 3_000, "fields": 10},
    "header": {"text!": 150},
    "context": {"elements!": 10},
    "actions": {"elements!": 25},
    "markdown": {"text!": MAX_MARKDOWN_LENGTH},
    "image": {"alt_text!": 2_000, "image_url": 3_000, "title": 2_000},
    "input": {"label!": 2_000, "hint": 2_000},
    "button": {"text!": 75, "value": 2_000, "url": 3_000},
    "static_select": {"placeholder": 150, "options": 100, "option_groups": 100},
    "users_select": {"placeholder": 150},
    "overflow": {"options!": 5},
    "plain_text_input": {"placeholder": 150},
    "checkboxes": {"options!": 10, "initial_options": 10},
    "radio_buttons": {"options!": 10},
    "file_input": {"filetypes": 100},
    "mrkdwn": {"text!": 3_000},
    "plain_text": {"text!": 3_000},
    "option": {"text!": 75, "value!": 150, "description": 75},
    "option_group": {"label!": 75, "options!": 100},
    "modal": {"title!": 24, "submit": 24, "close": 24},
}
MAX_ID_LENGTHS = {"block_id": 255, "action_id": 255}
BLOCK_TYPES = {"section", "header", "context", "actions", "divider", "image", "input", "rich_text", "markdown"}
ELEMENT_TYPES_BY_BLOCK = {
    "context": {"mrkdwn", "plain_text", "image"},
    "actions": set(CONTROL_TYPES) - set(INPUT_ONLY_TYPES),
}
INPUT_ELEMENT_TYPES = set(CONTROL_TYPES) - {"button", "overflow"}
MAX_FILE_INPUT_COUNT = 10


class SlackError(Exception):
    """A call that Slack answers with `ok: false`."""

    def __init__(self, code: str, detail: str = "", **extra: Any) -> None:
        super().__init__(f"{code}: {detail}" if detail else code)
        self.code = code
        self.body = {"ok": False, "error": code, **extra}
        if detail:
            self.body["response_metadata"] = {"messages": [detail]}


def validate_message(text: str, blocks: Any) -> None:
    if not text and not blocks:
        raise SlackError("no_text")
    _validate_blocks(blocks, 50, "invalid_blocks", "message")
    markdown = [block["text"] for block in blocks if block["type"] == "markdown"]
    total = sum(len(node["text"]) for node in iterate_nodes(blocks) if isinstance(node.get("text"), str))
    if total > MAX_BLOCKS_TEXT_LENGTH or sum(map(len, markdown)) > MAX_MARKDOWN_LENGTH:
        raise SlackError("msg_blocks_too_long", f"the blocks contain {total} characters")
    if len(blocks) + sum(_count_expanded_blocks(text) - 1 for text in markdown) > 50:
        raise SlackError("invalid_blocks", "more than 50 blocks once headings, rules and tables are expanded")


def validate_view(view: Json, kind: str) -> None:
    code = "invalid_arguments"
    _validate_blocks(view.get("blocks"), 100, code, kind)
    kinds = {block["type"] for block in view["blocks"]}
    _require_condition(view.get("type") == kind, code, f"the view's type must be {kind}")
    _require_condition("markdown" not in kinds, code, "markdown blocks work only in messages")
    _require_condition(
        kind == "home" or "input" not in kinds or "submit" in view, code, "a form with inputs needs `submit`"
    )
    _require_condition(len(view.get("private_metadata", "")) <= 3_000, code, "private_metadata is over 3000 characters")
    _require_condition(len(view.get("callback_id", "")) <= 255, code, "callback_id is over 255 characters")
    _validate_field_lengths(view, kind, code)


def _validate_blocks(blocks: Any, max_count: int, code: str, surface_type: str) -> None:
    is_list = isinstance(blocks, list) and all(isinstance(block, dict) for block in blocks)
    _require_condition(is_list, "invalid_blocks_format", "blocks must be a list of objects")
    _require_condition(len(blocks) <= max_count, code, f"{len(blocks)} blocks, but at most {max_count} are allowed")
    _require_unique((block.get("block_id") for block in blocks), code, "block_id")
    for block in blocks:
        kind = block.get("type")
        _require_condition(kind in BLOCK_TYPES, code, f"unsupported block type {kind!r}")
        _require_condition(
            kind != "section" or "text" in block or "fields" in block, code, "a section needs text or fields"
        )
        _require_unique((node.get("action_id") for _, node in iterate_controls({"blocks": [block]})), code, "action_id")
        for node in iterate_nodes(block):
            implicit_type = "option" if "value" in node else "option_group" if "options" in node else ""
            _validate_field_lengths(node, node.get("type", implicit_type), code)
        for _, control in iterate_controls({"blocks": [block]}):
            _validate_control(control, surface_type, code)
        if kind == "input":
            element_type = block.get("element", {}).get("type")
            _require_condition(element_type in INPUT_ELEMENT_TYPES, code, f"input cannot contain {element_type!r}")
        for text in block.get("fields", ()):
            _require_condition(len(text["text"]) <= 2_000, code, "a section's field is over 2000 characters")
        for element in block["elements"] if kind in ELEMENT_TYPES_BY_BLOCK else ():
            _require_condition(
                element.get("type") in ELEMENT_TYPES_BY_BLOCK[kind],
                code,
                f"{kind} cannot contain {element.get('type')!r}",
            )


def _validate_control(control: Json, surface_type: str, code: str) -> None:
    kind, options = control["type"], get_menu_options(control)
    _require_condition(kind != "file_input" or surface_type == "modal", code, "file_input works only in modals")
    _require_condition(kind != "datetimepicker" or surface_type != "home", code, "datetimepicker does not work in Home")
    _require_condition(kind != "static_select" or bool(options), code, "static_select needs options or option_groups")
    _require_condition(not {"options", "option_groups"} <= control.keys(), code, "both options and option_groups")
    _require_condition(1 <= control.get("max_files", 1) <= MAX_FILE_INPUT_COUNT, code, "max_files must be 1 to 10")
    _require_condition(isinstance(control.get("initial_date_time", 0), int), code, "initial_date_time is no integer")
    _require_condition(len(control.get("initial_value", "")) <= 3_000, code, "initial_value is over 3000 characters")
    _require_unique((option["value"] for option in options), code, "option value")
    for option in filter(None, [control.get("initial_option"), *control.get("initial_options", ())]):
        _require_condition(option in options, code, "an initial option must exactly match one of the options")


def _validate_field_lengths(node: Json, kind: str, code: str) -> None:
    _require_condition(None not in node.values(), code, f"a field of {kind} is null")
    for spec, max_length in (MAX_FIELD_LENGTHS.get(kind, {}) | MAX_ID_LENGTHS).items():
        name = spec.rstrip("!")
        if name == spec and name not in node:
            continue
        value = node.get(name, "")
        if isinstance(value, dict):
            allowed = ("plain_text", "mrkdwn") if kind == "section" else ("plain_text",)
            _require_condition(value.get("type") in allowed, code, f"{kind}.{name} must be {' or '.join(allowed)}")
            value = value.get("text", "")
        elif name == "text" and kind not in ("markdown", "mrkdwn", "plain_text"):
            raise SlackError(code, f"{kind}.text must be a text object")
        is_within_limit = isinstance(value, str | list) and 1 <= len(value) <= max_length
        _require_condition(is_within_limit, code, f"{kind}.{name} must have a length of 1 to {max_length}")


def _count_expanded_blocks(markdown: str) -> int:
    """Count the blocks that Slack makes of `markdown`: one per heading, rule, table and text run between them."""
    if not any(mark in markdown for mark in ("#", "|", "--", "==", "***", "___")):
        return 1
    starts = [token.type for token in MARKDOWN_PARSER.parse(markdown) if token.level == 0 and token.nesting >= 0]
    groups = groupby(starts, lambda kind: kind in ("heading_open", "hr", "table_open"))
    return sum(len(list(kinds)) if is_separate_block else 1 for is_separate_block, kinds in groups)


def _require_unique(values: Iterable[str | None], code: str, name: str) -> None:
    present_values = [value for value in values if value]
    _require_condition(len(present_values) == len(set(present_values)), code, f"repeated {name} among {present_values}")


def _require_condition(condition: bool, code: str, detail: str) -> None:
    if not condition:
        raise SlackError(code, detail)

"""Renders the forms behind a card's controls. A form's `callback_id` is the action that submitting it performs."""

from collections.abc import Callable, Mapping
from typing import Any

from bot.desk.desk import Desk
from bot.runs.inbox import Action, ControlPayload
from bot.runs.state import Run
from bot.runs.visibility import can_show_text
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.views.card_controls import serialize_payload
from bot.slack.views.phrase_keys import FORM_TITLE_PHRASE_KEYS, PRIORITY_PHRASE_KEYS, SHARED_CONTENT_PHRASE_KEYS

# Each input has a `block_id` that names the Interaction field it fills. Text inputs are concatenated.
INPUT_ACTION_ID = "text"
MAX_REPLY_INPUTS = 90  # A view holds at most 100 blocks.
MAX_REPLY_FILES = 10
MAX_NOTE_LENGTH = 1_000


def render_form(action: Action, payload: ControlPayload, run: Run, desk: Desk) -> Block:
    return _build_modal(action, payload, desk, INPUT_RENDERERS[action](run, desk))


def render_draft_placeholder(desk: Desk) -> Block:
    """It has no input, because replacing the view with the draft would discard what the user had typed."""
    title = b.build_plain_text(desk.format_phrase(FORM_TITLE_PHRASE_KEYS[Action.REPLY]), 24)
    message = b.build_section(b.build_plain_text(desk.format_phrase("draft_pending")))
    return {"type": "modal", "title": title, "blocks": [message]}


def render_drafted_reply_form(payload: ControlPayload, desk: Desk, draft: str | None) -> Block:
    notice = b.build_context(b.build_plain_text(desk.format_phrase("draft_ready" if draft else "draft_failed")))
    inputs = [*_render_text_inputs(desk, draft or ""), _render_file_input(desk)]
    return _build_modal(Action.REPLY, payload, desk, [notice, *inputs])


def _render_reply_inputs(run: Run, desk: Desk) -> list[Block]:
    return [*_render_text_inputs(desk, ""), _render_file_input(desk)]


def _render_edit_inputs(run: Run, desk: Desk) -> list[Block]:
    card = run.open_card
    return _render_text_inputs(desk, card.draft if card and can_show_text(run, card) else "")


def _render_pass_inputs(run: Run, desk: Desk) -> list[Block]:
    colleague = _build_input("choice", desk.format_phrase("form_colleague"), {"type": "users_select"})
    return [colleague, _render_note_input(desk)]


def _render_snooze_inputs(run: Run, desk: Desk) -> list[Block]:
    until = _build_input("until", desk.format_phrase("form_until"), {"type": "datetimepicker"}, is_optional=True)
    return [until | {"hint": b.build_plain_text(desk.format_phrase("form_until_hint"), 2_000)}]


def _render_priority_inputs(run: Run, desk: Desk) -> list[Block]:
    element = _build_radio_buttons(desk, PRIORITY_PHRASE_KEYS)
    element["initial_option"] = next(option for option in element["options"] if option["value"] == run.queue.priority)
    return [_build_input("choice", desk.format_phrase("form_priority"), element)]


def _render_move_inputs(run: Run, desk: Desk) -> list[Block]:
    queues = {name: desk.get_queue_display_name(name) for name in desk.queues if name != run.queue.name}
    menu = {"type": "static_select", "options": b.build_options(queues)}
    inputs = [_build_input("choice", desk.format_phrase("form_queue"), menu)]
    if run.queue.is_private:  # No option is preselected, so sharing private text is always a deliberate choice.
        choices = _build_radio_buttons(desk, SHARED_CONTENT_PHRASE_KEYS)
        inputs.append(_build_input("shared_content", desk.format_phrase("form_shared_content"), choices))
    return [*inputs, _render_note_input(desk)]


def _render_denial_inputs(run: Run, desk: Desk) -> list[Block]:
    return [_build_input("reason", desk.format_phrase("form_reason"), _build_text_element(max_length=MAX_NOTE_LENGTH))]


def _render_text_inputs(desk: Desk, draft: str) -> list[Block]:
    """A long `draft` fills several inputs, because one holds only 3,000 characters."""
    label = desk.format_phrase("form_label")
    elements = [_build_text_element(initial_value=chunk) for chunk in b.split_section_text(draft)[:MAX_REPLY_INPUTS]]
    return [
        _build_input(f"reply_{index}" if index else "reply", label, element, is_optional=True)
        for index, element in enumerate(elements or [_build_text_element()])
    ]


def _render_file_input(desk: Desk) -> Block:
    element = {"type": "file_input", "max_files": MAX_REPLY_FILES}
    return _build_input("files", desk.format_phrase("form_files"), element, is_optional=True)


def _render_note_input(desk: Desk) -> Block:
    element = _build_text_element(max_length=MAX_NOTE_LENGTH)
    return _build_input("note", desk.format_phrase("form_note"), element, is_optional=True)


def _build_text_element(**fields: object) -> Block:
    return {"type": "plain_text_input", "multiline": True, **fields}


def _build_radio_buttons(desk: Desk, phrase_keys: Mapping[Any, str]) -> Block:
    labels = {value: desk.format_phrase(phrase_key) for value, phrase_key in phrase_keys.items()}
    return {"type": "radio_buttons", "options": b.build_options(labels)}


def _build_input(block_id: str, label: str, element: Block, is_optional: bool = False) -> Block:
    return {
        "type": "input",
        "block_id": block_id,
        "optional": is_optional,
        "label": b.build_plain_text(label, 2_000),
        "element": element | {"action_id": INPUT_ACTION_ID},
    }


def _build_modal(action: Action, payload: ControlPayload, desk: Desk, blocks: list[Block]) -> Block:
    submit_key = "form_submit" if action in REPLY_ACTIONS else "form_confirm"
    return {
        "type": "modal",
        "callback_id": action,
        "private_metadata": serialize_payload(payload),
        "title": b.build_plain_text(desk.format_phrase(FORM_TITLE_PHRASE_KEYS[action]), 24),
        "submit": b.build_plain_text(desk.format_phrase(submit_key), 24),
        "blocks": blocks,
    }


REPLY_ACTIONS = (Action.REPLY, Action.EDIT)
INPUT_RENDERERS: dict[Action, Callable[[Run, Desk], list[Block]]] = {
    Action.REPLY: _render_reply_inputs,
    Action.EDIT: _render_edit_inputs,
    Action.PASS: _render_pass_inputs,
    Action.SNOOZE: _render_snooze_inputs,
    Action.SET_PRIORITY: _render_priority_inputs,
    Action.MOVE: _render_move_inputs,
    Action.DENY: _render_denial_inputs,
}

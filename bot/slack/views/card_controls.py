"""Renders a card's controls: buttons for the common actions, and one menu for the rest."""

from collections.abc import Iterable

from bot.desk.desk import Desk
from bot.runs.inbox import Action, ControlPayload
from bot.runs.ownership import Owner
from bot.runs.state import Card, Run
from bot.runs.visibility import can_show_text
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.views.phrase_keys import BUTTON_PHRASE_KEYS, MENU_PHRASE_KEYS

MENU_ACTION_ID = "card_menu"
MENU_ITEM_PREFIX = "item:"  # An option value without this prefix is the key of an agent.
DRAFT_REPLY_ITEM = "draft_reply"  # It opens the Reply form, so it has no Action of its own.
MAX_MENU_OPTIONS = 100
BUTTON_STYLES = {Action.APPROVE: "primary", Action.SEND: "primary", Action.DENY: "danger"}


def build_card_payload(run: Run, card: Card) -> ControlPayload:
    return ControlPayload(
        run_id=run.id,
        card_number=card.number,
        revision=card.revision,
        assignee_id=run.ownership.assignee_id,
        message_revision=run.request.message_revision,
        queue_name=card.queue_name,
    )


def serialize_payload(payload: ControlPayload) -> str:
    """Defaults are omitted, because a `block_id` holds only 255 characters."""
    return payload.model_dump_json(exclude_defaults=True)


def render_buttons(actions: Iterable[Action], payload: ControlPayload, desk: Desk) -> list[Block]:
    value = serialize_payload(payload)
    return [
        b.build_button(desk.format_phrase(BUTTON_PHRASE_KEYS[action]), action, value, BUTTON_STYLES.get(action))
        for action in actions
    ]


def render_card_controls(run: Run, card: Card, desk: Desk, extra_buttons: list[Block]) -> Block:
    payload, actions = build_card_payload(run, card), _list_button_actions(run, card)
    buttons = render_buttons([*actions, Action.RESOLVE], payload, desk)
    if run.is_with_staff:
        buttons[0]["style"] = "primary"
    menu = _render_menu(run, card, desk, actions)
    return b.build_actions([*buttons, *extra_buttons, menu], serialize_payload(payload))  # A menu has no value.


def _list_button_actions(run: Run, card: Card) -> list[Action]:
    if run.is_waiting_for("approval") and can_show_text(run, card):
        return [Action.APPROVE, Action.DENY, Action.TAKE_OVER]
    if run.is_waiting_for("suggestion") and can_show_text(run, card):
        return [Action.SEND, Action.EDIT, Action.DROP, Action.TAKE_OVER]
    if run.ownership.owner is Owner.WAITING or run.is_claimed_in_ticket:
        return [Action.TAKE_OVER, Action.REPLY, Action.HAND_BACK]
    return [Action.REPLY, Action.HAND_BACK] if run.ownership.owner is Owner.HUMAN else [Action.TAKE_OVER]


def _render_menu(run: Run, card: Card, desk: Desk, button_actions: list[Action]) -> Block:
    has_text, can_reply = can_show_text(run, card), Action.REPLY in button_actions
    availability = {
        Action.DENY: Action.DENY in button_actions,
        DRAFT_REPLY_ITEM: can_reply and has_text,
        Action.SNOOZE: can_reply,
        Action.PASS: can_reply,
        Action.SET_PRIORITY: True,
        Action.MOVE: has_text and len(desk.queues) > 1,
    }
    labels = {item: desk.format_phrase(MENU_PHRASE_KEYS[item]) for item in availability if availability[item]}
    groups = {"card_menu_group": {MENU_ITEM_PREFIX + item: label for item, label in labels.items()}}
    if can_reply and has_text:
        agent_names = desk.assignable_agents[:MAX_MENU_OPTIONS]
        groups["hand_to_menu"] = {name: desk.get_display_name(name) for name in agent_names}
    return {
        "type": "static_select",
        "action_id": MENU_ACTION_ID,
        "placeholder": b.build_plain_text(desk.format_phrase("card_menu"), 150),
        "option_groups": [
            {"label": b.build_plain_text(desk.format_phrase(phrase_key), 75), "options": b.build_options(options)}
            for phrase_key, options in groups.items()
        ],
    }

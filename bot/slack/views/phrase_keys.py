"""The phrase key of each enum value. Phrase keys are documented, so they must not follow a renamed value."""

from bot.desk.config.queues import Priority, SlaTarget
from bot.desk.users import Audience
from bot.runs.inbox import Action, SharedContent
from bot.runs.outbox import ApprovalOutcome
from bot.runs.phrase_keys import CAUSE_PHRASE_KEYS as CAUSE_PHRASE_KEYS
from bot.runs.phrase_keys import OWNER_PHRASE_KEYS as OWNER_PHRASE_KEYS

AUDIENCE_PHRASE_KEYS: dict[Audience, str] = {
    "members": "card_from",
    "guests": "card_from_guests",
    "external": "card_from_external",
}
BUTTON_PHRASE_KEYS: dict[Action, str] = {
    Action.TAKE_OVER: "take_over_button",
    Action.HAND_BACK: "hand_back_button",
    Action.RESOLVE: "resolve_button",
    Action.REPLY: "reply_button",
    Action.APPROVE: "approve_button",
    Action.DENY: "deny_button",
    Action.SEND: "send_button",
    Action.EDIT: "edit_button",
    Action.DROP: "drop_button",
    Action.HELPED: "helped_button",
    Action.NOT_HELPED: "not_helped_button",
    Action.PERSON: "person_button",
    Action.SPLIT: "split_button",
}
MENU_PHRASE_KEYS: dict[str, str] = {
    "draft_reply": "draft_reply_menu",
    Action.DENY: "deny_menu",
    Action.SNOOZE: "snooze_menu",
    Action.PASS: "pass_menu",
    Action.SET_PRIORITY: "priority_menu",
    Action.MOVE: "move_menu",
}
FORM_TITLE_PHRASE_KEYS: dict[str, str] = {**MENU_PHRASE_KEYS, Action.REPLY: "form_title", Action.EDIT: "form_title"}
PRIORITY_PHRASE_KEYS: dict[Priority, str] = {
    "urgent": "priority_urgent",
    "high": "priority_high",
    "normal": "priority_normal",
    "low": "priority_low",
}
DUE_PHRASE_KEYS: dict[SlaTarget, str] = {
    "first_response": "card_due_first_response",
    "resolution": "card_due_resolution",
}
SHARED_CONTENT_PHRASE_KEYS: dict[SharedContent, str] = {
    "nothing": "share_nothing",
    "request": "share_request",
    "conversation": "share_conversation",
}
APPROVAL_OUTCOME_PHRASE_KEYS: dict[ApprovalOutcome, str] = {
    "approved": "approval_approved",
    "denied": "approval_denied",
    "withdrawn": "approval_withdrawn",
}

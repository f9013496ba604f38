"""The phrase keys that cards, the feed and the trace share."""

from bot.runs.events import EscalationCause
from bot.runs.ownership import Owner

OWNER_PHRASE_KEYS: dict[Owner, str] = {
    Owner.BOT: "state_bot",
    Owner.WAITING: "state_waiting",
    Owner.HUMAN: "state_human",
    Owner.RESOLVED: "state_resolved",
}
CAUSE_PHRASE_KEYS: dict[EscalationCause, str] = {
    "escalated": "cause_escalated",
    "asked": "cause_asked",
    "promised": "cause_promised",
    "declined": "cause_declined",
    "transfer_refused": "cause_transfer_refused",
    "dead_end": "cause_dead_end",
    "guard": "cause_guard",
    "outcome_unknown": "cause_outcome_unknown",
    "outage": "cause_outage",
    "failing": "cause_failing",
    "undeliverable": "cause_undeliverable",
    "audience": "cause_audience",
    "paused": "cause_paused",
    "approval": "cause_approval",
    "suggestion": "cause_suggestion",
    "claimed": "cause_claimed",
    "lapsed": "cause_lapsed",
    "holder_left": "cause_holder_left",
    "recovered": "cause_recovered",
    "moved": "cause_moved",
    "no_approver": "cause_no_approver",
    "approval_timeout": "cause_approval_timeout",
}

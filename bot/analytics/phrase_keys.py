"""The phrase keys that the feed and the trace use for enum values."""

from bot.desk.users import Audience
from bot.runs.events import AuthorRole
from bot.runs.ownership import Transition

TRANSITION_PHRASE_KEYS = {
    Transition.PAGE: "trace_moved_page",
    Transition.CLAIM: "trace_moved_claim",
    Transition.PASS: "trace_moved_pass",
    Transition.HAND_BACK: "trace_moved_hand_back",
    Transition.RECOVER: "trace_moved_recover",
    Transition.EXPIRE_CLAIM: "trace_moved_lapse",
    Transition.MOVE: "trace_moved_move",
    Transition.RESOLVE: "trace_moved_resolve",
    Transition.REOPEN: "trace_moved_reopen",
}
AUTHOR_PHRASE_KEYS: dict[AuthorRole, str] = {
    "asker": "trace_heard_asker",
    "staff": "trace_heard_staff",
    "colleague": "trace_heard_colleague",
}
# By `Transferred.by`.
DECIDER_PHRASE_KEYS = {
    "router": "by_router",
    "model": "by_model",
    "wrong_team": "by_wrong_team",
    "application": "by_application",
}
# A stop code that is not listed is shown as it is: the library documents its own codes.
STOP_PHRASE_KEYS = {
    "ESCALATED": "stop_escalated",
    "AUDIENCE": "stop_audience",
    "PAUSED": "stop_paused",
    "CLAIMED": "stop_claimed",
    "RESOLVED": "stop_resolved",
    "NO_REPLY": "stop_no_reply",
    "HANDED_BACK": "stop_handed_back",
    "CONTINUED_IN_DM": "stop_continued",
}
AUDIENCE_PHRASE_KEYS: dict[Audience, str] = {
    "members": "audience_members",
    "guests": "audience_guests",
    "external": "audience_external",
}
REQUESTER_AUDIENCE_PHRASE_KEYS: dict[Audience, str] = {
    "members": "audience_one_member",
    "guests": "audience_one_guest",
    "external": "audience_one_external",
}
COVERAGE_PHRASE_KEYS = {
    "covered": "trace_coverage_covered",
    "uncertain": "trace_coverage_uncertain",
    "uncovered": "trace_coverage_uncovered",
}

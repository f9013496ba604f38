"""The rules that refuse a transfer. Each is a pure function, whose advice tells the agent what to do instead."""

import re
from typing import NamedTuple

from handoff.errors import redact_secrets
from handoff.state import Turn

MAX_REFUSALS = 3
REFUSAL_INSTRUCTIONS = "Answer the requester, or ask them a question."
REFUSAL_INSTRUCTIONS_WITH_ESCALATION = "Answer the requester, ask them a question, or escalate."


class RuleViolation(NamedTuple):
    rule: str
    advice: str


SAME_QUESTION_VIOLATION = RuleViolation(
    "same_question", "This question was already transferred once. Ask the requester a clarifying question."
)
NO_HANDOFF_VIOLATION = RuleViolation("no_handoff", "You cannot transfer to that agent.")


def build_veto_violation(error: Exception) -> RuleViolation:
    return RuleViolation("vetoed", f"The transfer was refused: {redact_secrets(repr(error))}.")


def check_transfer(turn: Turn, target: str) -> RuleViolation | None:
    agent = turn.path[-1]
    if target == agent:
        return RuleViolation("self", f"You are {target}.")
    # Only the start agent may choose the agent that called wrong_team.
    if target in turn.path or (target == turn.sent_back_by and turn.depth):
        return RuleViolation("visited", f"{target} already had this request.")
    if agent == turn.sent_back_by:
        return RuleViolation("routed_back", "This request was routed to you again, so it is yours.")
    return None


def check_wrong_team(turn: Turn) -> RuleViolation | None:
    if turn.is_first_recipient and not turn.sent_back_by:
        return None
    return RuleViolation("already_routed", "This request was routed to you and cannot go back.")


def compute_word_overlap(first: str, second: str) -> float:
    """The Jaccard index of the two texts' words."""
    first_words, second_words = (set(re.findall(r"\w+", text.casefold())) for text in (first, second))
    return len(first_words & second_words) / (len(first_words | second_words) or 1)

"""The ownership state machine. A transition that is missing from the table is not allowed."""

from enum import StrEnum


class Owner(StrEnum):
    BOT = "bot"
    WAITING = "waiting"
    HUMAN = "human"
    RESOLVED = "resolved"


class Transition(StrEnum):
    PAGE = "page"
    CLAIM = "claim"
    PASS = "pass"  # The actor makes a colleague the assignee.
    HAND_BACK = "hand_back"
    RECOVER = "recover"  # The model outage that caused the page is over.
    EXPIRE_CLAIM = "lapse"  # The assignee ignored a reminder, or left the staff.
    MOVE = "move"  # To another queue.
    RESOLVE = "resolve"
    REOPEN = "reopen"


OWNERSHIP_TRANSITIONS: dict[Owner, dict[Transition, Owner]] = {
    Owner.BOT: {
        Transition.PAGE: Owner.WAITING,
        Transition.CLAIM: Owner.HUMAN,
        Transition.PASS: Owner.HUMAN,
        Transition.RESOLVE: Owner.RESOLVED,
    },
    Owner.WAITING: {
        Transition.CLAIM: Owner.HUMAN,
        Transition.PASS: Owner.HUMAN,
        Transition.HAND_BACK: Owner.BOT,
        Transition.RECOVER: Owner.BOT,
        Transition.MOVE: Owner.WAITING,
        Transition.RESOLVE: Owner.RESOLVED,
    },
    Owner.HUMAN: {
        Transition.PASS: Owner.HUMAN,
        Transition.HAND_BACK: Owner.BOT,
        Transition.EXPIRE_CLAIM: Owner.WAITING,
        Transition.MOVE: Owner.WAITING,
        Transition.RESOLVE: Owner.RESOLVED,
    },
    Owner.RESOLVED: {Transition.REOPEN: Owner.BOT},
}

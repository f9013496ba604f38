"""The ownership table. tests/properties/test_promise.py checks it under random action sequences."""

from bot.runs.ownership import OWNERSHIP_TRANSITIONS, Owner, Transition


def test_only_hand_back_recovery_or_new_request_transitions_to_bot():
    to_the_bot = {
        (owner, transition)
        for owner, transitions in OWNERSHIP_TRANSITIONS.items()
        for transition, target_owner in transitions.items()
        if target_owner is Owner.BOT
    }

    assert to_the_bot == {
        (Owner.WAITING, Transition.HAND_BACK),
        (Owner.WAITING, Transition.RECOVER),
        (Owner.HUMAN, Transition.HAND_BACK),
        (Owner.RESOLVED, Transition.REOPEN),
    }


def test_claimed_thread_cannot_be_claimed_and_open_thread_can_always_be_resolved():
    assert Transition.CLAIM not in OWNERSHIP_TRANSITIONS[Owner.HUMAN]
    assert [owner for owner in Owner if Transition.RESOLVE not in OWNERSHIP_TRANSITIONS[owner]] == [Owner.RESOLVED]

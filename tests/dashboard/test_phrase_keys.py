from typing import get_args

import pytest

from bot.analytics import phrase_keys
from bot.desk.phrases import load_default_phrases
from bot.desk.users import Audience
from bot.runs.events import AuthorRole, EscalationCause
from bot.runs.ownership import Owner, Transition
from bot.runs.phrase_keys import CAUSE_PHRASE_KEYS, OWNER_PHRASE_KEYS
from handoff import Retrieval
from handoff.events import Transferred


@pytest.mark.parametrize(
    ("table", "values"),
    [
        (CAUSE_PHRASE_KEYS, get_args(EscalationCause)),
        (OWNER_PHRASE_KEYS, Owner),
        (phrase_keys.COVERAGE_PHRASE_KEYS, get_args(Retrieval.model_fields["coverage"].annotation)),
        (phrase_keys.TRANSITION_PHRASE_KEYS, Transition),
        (phrase_keys.AUTHOR_PHRASE_KEYS, get_args(AuthorRole)),
        (phrase_keys.DECIDER_PHRASE_KEYS, get_args(Transferred.model_fields["by"].annotation)),
        (phrase_keys.AUDIENCE_PHRASE_KEYS, get_args(Audience)),
        (phrase_keys.REQUESTER_AUDIENCE_PHRASE_KEYS, get_args(Audience)),
    ],
)
def test_every_enum_value_has_an_existing_phrase(table, values):
    assert set(table) == set(values)
    assert set(table.values()) <= set(load_default_phrases())

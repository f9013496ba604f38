from typing import get_args

import pytest

from bot.desk.config.queues import Priority, SlaTarget
from bot.desk.phrases import load_default_phrases
from bot.desk.users import Audience
from bot.runs.events import EscalationCause
from bot.runs.inbox import SharedContent
from bot.runs.outbox import ApprovalOutcome
from bot.runs.ownership import Owner
from bot.slack.views import phrase_keys


@pytest.mark.parametrize(
    ("table", "values"),
    [
        (phrase_keys.OWNER_PHRASE_KEYS, Owner),
        (phrase_keys.AUDIENCE_PHRASE_KEYS, get_args(Audience)),
        (phrase_keys.CAUSE_PHRASE_KEYS, get_args(EscalationCause)),
        (phrase_keys.PRIORITY_PHRASE_KEYS, get_args(Priority)),
        (phrase_keys.DUE_PHRASE_KEYS, get_args(SlaTarget)),
        (phrase_keys.SHARED_CONTENT_PHRASE_KEYS, get_args(SharedContent)),
        (phrase_keys.APPROVAL_OUTCOME_PHRASE_KEYS, set(get_args(ApprovalOutcome)) - {"pending"}),
    ],
)
def test_every_enum_value_has_a_phrase_key(table, values):
    assert set(table) == set(values)


def test_every_phrase_key_has_a_default_phrase():
    tables = [table for name, table in vars(phrase_keys).items() if name.endswith("_PHRASE_KEYS")]
    assert {key for table in tables for key in table.values()} - load_default_phrases().keys() == set()

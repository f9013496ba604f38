"""Each audit count increases when the corresponding violation is staged in the fake Slack."""

import time
from random import Random

import pytest

from bot.sandbox import HELP_CHANNEL_ID
from bot.sandbox.slack.gateway import ApiCall
from bot.sandbox.slack.web_api import APP_AUTHOR_FIELDS
from tests.crash.audit import audit_conversations
from tests.crash.conversations import Conversation, simulate_claim_during_model_call
from tests.crash.recording_slack import RecordingSlack


class AuditScenario:
    """A two-message conversation in which the test posts the bot's messages."""

    def __init__(self, slack):
        self.slack, self.effects, self.decided_at = slack, [], [0]
        self.conversation = Conversation(
            "c0", simulate_claim_during_model_call, Random(0), slack, None, [HELP_CHANNEL_ID]
        )
        self.conversation.finished = True

    def add_post(self, text, post_id=None):
        thread, metadata = self.conversation.threads[0], {"event_payload": {"id": post_id or self.slack.generate_ts()}}
        self.slack.calls.append(ApiCall("chat.postMessage", {"thread_ts": thread, "text": text}, time.monotonic()))
        return self.slack.add_message(
            self.slack.channels[HELP_CHANNEL_ID], APP_AUTHOR_FIELDS | {"text": text, "metadata": metadata}, thread
        )

    def add_answer(self, messages, line="1 of 1", post_id=None, decision=0):
        return self.add_post(f"Answer {decision} to c0-m{messages}, line {line}", post_id)

    @property
    def run_audit(self):
        return audit_conversations(self.slack, [self.conversation], self.effects, self.decided_at, lease_seconds=60)

    @property
    def count_violations(self):
        return {name: len(cases) for name, cases in self.run_audit.violations.items() if cases}


@pytest.fixture
async def scenario():
    async with RecordingSlack(seed=0) as slack:
        scenario = AuditScenario(slack)
        for _ in range(2):
            await scenario.conversation.send_message("more")
            slack.acknowledged_at[scenario.conversation.messages[-1]["ts"]] = time.monotonic()
        yield scenario


@pytest.mark.parametrize(
    ("answers", "counts"),
    [
        ([("0",), ("1",)], {}),
        ([("0+1", "1 of 2"), ("0+1", "2 of 2")], {}),
        ([("0",)], {"lost": 1}),
        ([("0",), ("1", "1 of 2")], {"lost": 1}),
        ([("0",), ("0+1",)], {"doubled": 1}),
        ([("0+1", "1 of 1", "same id")] * 2, {"doubled": 1}),
        ([("1",), ("0",)], {"out of order": 1}),
        ([("0+1", "2 of 2"), ("0+1", "1 of 2")], {"out of order": 1}),
    ],
)
async def test_audit_counts_lost_duplicated_and_out_of_order_answers(scenario, answers, counts):
    for answer in answers:
        scenario.add_answer(*answer)

    assert scenario.count_violations == counts


async def test_deleted_duplicate_is_counted_separately_and_deleting_both_copies_counts_as_lost(scenario):
    first, duplicate = scenario.add_answer("0+1", post_id="same"), scenario.add_answer("0+1", post_id="same")

    scenario.slack.delete_message(duplicate)
    assert (scenario.count_violations, len(scenario.run_audit.deleted_duplicates)) == ({}, 1)
    scenario.slack.delete_message(first)
    assert scenario.count_violations == {"lost": 2}


async def test_audit_counts_repeated_side_effect_and_notice_sent_before_its_page(scenario):
    scenario.add_answer("0+1")
    scenario.add_post("I've called a person.")
    scenario.effects += [("c0", 0)] * 2

    assert scenario.count_violations == {"repeated side effects": 1, "out of order": 1}


@pytest.mark.parametrize(("decisions", "after_claim"), [((0,), 0), ((1,), 1), ((0, 0), 1)])
async def test_audit_allows_only_one_in_flight_post_after_claim(scenario, decisions, after_claim):
    scenario.conversation.took_over_at = time.monotonic()
    scenario.decided_at.append(time.monotonic())

    for message, decision in enumerate(decisions):
        scenario.add_answer(message, decision=decision)

    assert (len(scenario.run_audit.after_claim), len(scenario.run_audit.in_flight_delays)) == (
        after_claim,
        len(decisions) - after_claim,
    )

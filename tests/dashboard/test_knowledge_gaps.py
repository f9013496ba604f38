import pytest

from bot.analytics.gap_detection import is_person_request
from bot.analytics.gap_grouping import group_questions
from bot.analytics.knowledge_gaps import Question, load_questions
from bot.analytics.periods import get_day_index
from bot.sandbox import COLLEAGUE_USER_ID, HELP_CHANNEL_ID
from handoff import Retrieval, RetrievedText, Source
from tests.dashboard.helpers import read_total_counters
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING


async def load_question_texts(harness):
    today = get_day_index(harness.store.clock())
    questions = await load_questions(harness.store, harness.services[0].desk, range(today - 1, today + 1))
    return [question.text for question in reversed(questions)]


def set_retrieval(harness, retrieval):
    harness.services[0].desk.team.agents["billing"].recall = lambda question, ctx: RetrievedText("...", retrieval)


async def test_unanswered_and_unroutable_questions_are_gaps_and_person_request_is_not(harness):
    set_retrieval(harness, Retrieval(coverage="uncovered"))
    harness.queue_model_replies(TRANSFER_TO_BILLING, "I do not know.", "Nor that.", *[ESCALATE_TO_HUMAN] * 2)
    thread = await harness.start_thread("Can I pay in gold?")
    await harness.send_reply(thread, "Is there a student discount?")
    await harness.send_reply(thread, "I want to talk to a person")
    await harness.start_thread("Where do I park?", user_id=COLLEAGUE_USER_ID)

    assert await load_question_texts(harness) == [
        "Can I pay in gold?",
        "Is there a student discount?",
        "Where do I park?",
    ]
    counters = await read_total_counters(harness)
    assert (counters["uncovered", "billing"], counters["uncovered", "triage"]) == (2, 1)


async def test_uncertain_search_is_gap_only_if_answer_cites_nothing(harness):
    set_retrieval(harness, Retrieval(coverage="uncertain", sources=(Source(name="plans.md"),)))
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Yes. [source: plans.md]", "I do not know.")
    thread = await harness.start_thread("Is there a yearly plan?")
    await harness.send_reply(thread, "Can I pay in gold?")

    assert await load_question_texts(harness) == ["Can I pay in gold?"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I want to talk to a person", True),
        ("That didn't help. Can I speak with a real human, please?", True),
        ("agent!!", True),
        ("I need a person to fix my VPN", False),
        ("Can someone tell me the parking rules?", False),
        ("Can you help me?", False),
    ],
)
def test_person_request_is_told_apart_from_question(text, expected):
    assert is_person_request(text) is expected


def test_gaps_are_grouped_by_meaning_and_ranked_by_people():
    texts_and_authors = [
        *[("Where do I park my car?", "U1")] * 4,
        ("Can I pay by bank transfer?", "U2"),
        ("Hi team, do you accept payment by wire transfer?", "U3"),
        ("is paying with a bank transfer possible", "U4"),
        ("パスワードを忘れました", "U5"),
        ("駐車場はどこですか", "U6"),
    ]
    questions = [Question(0, text, author_id, "triage", "C1:1", "C1", "1") for text, author_id in texts_and_authors]

    groups = group_questions(questions)

    assert [(group.person_count, group.question_count) for group in groups] == [(3, 3), (1, 4), (1, 1), (1, 1)]
    assert "transfer" in groups[0].representative.text


@pytest.mark.parametrize("evidence", ["notice", "lookup"])
async def test_gap_is_not_listed_after_its_channel_is_made_private(harness, evidence):
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.start_thread("Where do I park?")
    assert await load_question_texts(harness) == ["Where do I park?"]

    harness.slack.make_private(HELP_CHANNEL_ID)
    directory = harness.services[0].listeners.directory
    if evidence == "notice":
        await directory.record_channel_visibility({"channel": HELP_CHANNEL_ID, "subtype": "channel_convert_to_private"})
    else:
        await directory.is_private_channel(HELP_CHANNEL_ID, max_age_seconds=0)

    assert await load_question_texts(harness) == []

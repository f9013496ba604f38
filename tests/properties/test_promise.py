"""In any order of actions, each request ends in an answer or in front of a person, once."""

import pytest

from bot.runs.unit_of_work import replay_log
from bot.sandbox import SUPPORT_CHANNEL_ID, get_visible_text
from tests.properties.simulation import Simulation
from tests.properties.support import get_seeds, report_history

ACTION_COUNT = 50
MAX_REMINDER_INTERVAL_SECONDS = 64 * 15 * 60
MAX_SNOOZE_SECONDS = 7 * 86400  # For a snooze with no end time, while a reply is owed.
RELEASING_ACTIONS = ("Hand back", "Resolve", "Give to", "Pass to", "advance_clock", "backfill", "leave_support")
STAFF_OUTCOMES = ("support staff", "has closed this request", "handed it back")


def is_reply_owed(simulation):
    """Whether the last question or press of Talk to a person has no later outcome in the thread."""
    posts = simulation.desk.get_bot_messages(simulation.root)
    outcome_timestamps = [
        post["ts"] for post in posts if any(phrase in get_visible_text(post) for phrase in STAFF_OUTCOMES)
    ]
    outcome_timestamps += [answer["ts"] for answer in simulation.get_answers()]
    outcome_timestamps += [*simulation.staff_reply_timestamps, simulation.confirmed_ts]
    return max([simulation.questions[-1]["ts"], *simulation.person_request_timestamps]) > max(outcome_timestamps)


def assert_request_is_not_dropped(simulation):
    card_text = "".join(map(get_visible_text, simulation.get_open_cards()))
    is_with_staff = "Waiting for a person" in card_text or simulation.get_assignee_id()
    assert is_with_staff or not is_reply_owed(simulation), "A request has no outcome and no card that waits for staff"


def assert_nothing_is_answered_twice(simulation):
    generations = [
        generation
        for answer in simulation.get_answers()
        for text, generation in simulation.answer_generations.items()
        if text in get_visible_text(answer)
    ]
    assert len(generations) == len(set(generations)), "Two answers with no new question or reassignment between them"


def assert_refunds_are_approved(simulation):
    invoice_ids = [line.split()[0] for line in simulation.desk.get_refunds()]
    assert len(invoice_ids) == len(set(invoice_ids)), "An approved call ran twice"
    assert set(invoice_ids) <= simulation.valid_approvals, "A call ran without approval on an up-to-date card"


def assert_invariants(simulation):
    assert len(simulation.get_open_cards()) <= 1
    assert_nothing_is_answered_twice(simulation)
    assert_refunds_are_approved(simulation)
    if simulation.is_idle:
        assert_request_is_not_dropped(simulation)


async def assert_timer_is_live(simulation):
    """An owed reply must cause a new post in the support channel within the longest reminder interval or snooze."""
    harness = simulation.desk
    if is_reply_owed(simulation):
        simulation.history.append("wait for a reminder")
        post_count = len(harness.slack.channels[SUPPORT_CHANNEL_ID].messages)
        is_snoozed = any("Snoozed" in get_visible_text(card) for card in simulation.get_open_cards())
        await harness.advance_clock((MAX_SNOOZE_SECONDS if is_snoozed else MAX_REMINDER_INTERVAL_SECONDS) + 1)
        assert len(harness.slack.channels[SUPPORT_CHANNEL_ID].messages) > post_count, (
            "A reply is owed and no reminder fired"
        )


@pytest.mark.parametrize("seed", get_seeds(*range(6)))
async def test_each_request_is_answered_once_or_closed_with_a_notice_or_waits_on_a_card(unstarted_harness, seed):
    simulation = Simulation(unstarted_harness, seed)
    with report_history(seed, simulation.history):
        await simulation.start()
        for _ in range(ACTION_COUNT):
            assignee_id, answer_count = simulation.get_assignee_id(), len(simulation.get_answers())
            action = await simulation.run_random_action()
            if assignee_id and not any(name in action for name in RELEASING_ACTIONS):
                assert simulation.get_assignee_id() == assignee_id
            if assignee_id or simulation.get_assignee_id():
                assert len(simulation.get_answers()) == answer_count
            assert_invariants(simulation)

        simulation.history.append("the model answers from now on")
        unstarted_harness.model.respond = lambda request: simulation.create_reply("answer")
        await simulation.release_model("answer")
        await unstarted_harness.advance_clock(400)
        assert_invariants(simulation)
        await assert_timer_is_live(simulation)

        run = await unstarted_harness.load_run(simulation.root)
        assert not run.is_reply_owed or (run.is_with_staff and run.open_card.ts)
        *_, last = replay_log(run.id, await unstarted_harness.store.read_log(run.id))
        assert last.after == run

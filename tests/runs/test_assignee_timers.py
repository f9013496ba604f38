"""What happens over time to a run that a staff member holds."""

import pytest

from bot.runs.inbox import Action
from bot.runs.ownership import Owner
from bot.runs.timers import get_expiry_time
from tests.runs.support import DAY, HOUR, MINUTE, STAFF, RunDriver


def create_answered_run(config=None, reply="Try another charger."):
    driver = RunDriver(config)
    driver.open_escalated_run()
    driver.reply_as_staff(reply)
    return driver


def test_silent_requester_is_nudged_once_and_then_told_of_the_close():
    driver = create_answered_run()

    driver.advance_clock(30 * DAY)

    assert driver.get_send_times("nudge") == [3 * DAY]
    assert driver.get_send_times("closed_silent") == [7 * DAY]
    assert driver.run.ownership.owner is Owner.RESOLVED


def test_reply_to_nudge_prevents_the_close():
    driver = create_answered_run()
    driver.advance_clock(4 * DAY)

    driver.send_message("Yes, it still does not start.")
    driver.advance_clock(30 * DAY)

    assert driver.get_send_times("closed_silent") == []
    assert driver.run.is_with_staff


def test_nudge_can_be_disabled():
    driver = create_answered_run({"nudge_after": "never"})

    driver.advance_clock(30 * DAY)

    assert driver.get_send_times("nudge") == []
    assert driver.run.ownership.assignee_id == STAFF.id


@pytest.mark.parametrize(
    ("reply", "text", "keeps_assignee"),
    [
        ("I will bring one on Tuesday.", "Great, see you Tuesday", True),
        ("Does Tuesday work?", "Great, see you Tuesday!", True),
        ("It is fixed.", "Thanks, have a good weekend", True),
        ("Shall I order a new one?", "ok", False),
        ("I will bring one on Tuesday.", "See you Tuesday. Also my badge is broken", False),
        ("I will bring one on Tuesday.", "I cannot wait until Tuesday", False),
    ],
)
def test_closing_remark_does_not_expire_the_claim(reply, text, keeps_assignee):
    driver = create_answered_run(reply=reply)

    driver.send_message(text)
    driver.advance_clock(DAY)

    assert (driver.run.ownership.assignee_id == STAFF.id) is keeps_assignee


def test_snooze_suspends_reminders_until_its_time():
    driver = RunDriver()
    driver.open_escalated_run()

    driver.click_card(Action.SNOOZE, until=driver.now + 2 * DAY)
    driver.advance_clock(2 * DAY + HOUR)

    assert driver.get_send_times("snooze_over") == [2 * DAY]
    assert driver.get_send_times("holder_reminder") == [2 * DAY + 15 * MINUTE]


def test_requester_message_ends_snooze():
    driver = create_answered_run()
    driver.click_card(Action.SNOOZE, until=driver.now + 20 * DAY)
    driver.advance_clock(DAY)

    driver.send_message("Now there is smoke.")
    driver.advance_clock(20 * MINUTE)

    assert driver.get_send_times("holder_reminder") == [DAY + 15 * MINUTE]


def test_open_ended_snooze_cannot_hide_an_unanswered_request():
    driver = RunDriver()
    driver.open_escalated_run()

    driver.click_card(Action.SNOOZE)
    driver.advance_clock(8 * DAY)

    assert driver.get_send_times("snooze_over") == [7 * DAY]
    assert driver.run.ownership.owner is Owner.WAITING


def test_retention_does_not_erase_a_run_before_its_snooze_ends():
    driver = create_answered_run({"retention": "1d"})

    driver.click_card(Action.SNOOZE, until=driver.now + 5 * DAY)

    assert get_expiry_time(driver.run, driver.unit_of_work.desk) is None

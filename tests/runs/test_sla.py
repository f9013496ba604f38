"""An SLA counts the working time in which the requester waits for staff."""

from random import Random

import pytest

from bot.runs.inbox import Action
from tests.runs.support import DAY, HOUR, MINUTE, RunDriver

SLA = {"first_response": {"urgent": "15m", "normal": "4h"}, "resolution": "10h"}


@pytest.mark.parametrize(
    ("priority", "limit"), [("urgent", 15 * MINUTE), ("high", 4 * HOUR), ("normal", 4 * HOUR)], ids=str
)
def test_breach_is_announced_once_after_one_warning(priority, limit):
    driver = RunDriver({"sla": SLA})
    driver.open_escalated_run(priority)

    driver.advance_clock(limit - 1)
    assert not driver.run.is_overdue
    driver.advance_clock(3 * DAY)

    assert driver.get_send_times("sla_warning_first_response") == [limit * 0.8]
    assert driver.get_send_times("sla_breach_first_response") == [limit]
    assert driver.run.is_overdue


def test_priority_below_every_listed_one_has_no_limit():
    driver = RunDriver({"sla": SLA})
    driver.open_escalated_run("low")

    driver.advance_clock(DAY)

    assert driver.get_send_times("sla_breach_first_response") == []
    assert driver.get_send_times("sla_breach_resolution") == [10 * HOUR]


def test_claim_without_reply_is_not_a_first_response():
    driver = RunDriver({"sla": SLA})
    driver.open_escalated_run()

    driver.click_card(Action.TAKE_OVER)
    driver.advance_clock(5 * HOUR)

    assert driver.get_send_times("sla_breach_first_response") == [4 * HOUR]


def test_clock_counts_only_working_hours():
    driver = RunDriver({"sla": SLA, "hours": {"time_zone": "UTC"}})
    driver.open_escalated_run()  # Monday 12:00, so five working hours remain that day.

    driver.advance_clock(2 * DAY)

    assert driver.get_send_times("sla_breach_resolution") == [DAY + 2 * HOUR]  # Tuesday 14:00.


def test_raising_priority_past_its_limit_breaches_at_once():
    driver = RunDriver({"sla": SLA})
    driver.open_escalated_run()
    driver.advance_clock(HOUR)

    driver.click_card(Action.SET_PRIORITY, selected_value="urgent")

    assert driver.get_send_times("sla_breach_first_response") == [HOUR]
    assert driver.get_send_times("sla_warning_first_response") == []


@pytest.mark.parametrize("seed", range(20))
def test_resolution_is_breached_when_requester_has_waited_for_the_limit_in_total(seed):
    random, driver = Random(seed), RunDriver({"sla": SLA, "remind_after": "30d"})
    driver.open_escalated_run()
    elapsed_seconds, remaining_seconds = 0, 10 * HOUR

    while (wait_seconds := random.randrange(MINUTE, 4 * HOUR)) < remaining_seconds:
        driver.advance_clock(wait_seconds)
        driver.reply_as_staff()
        driver.advance_clock(pause_seconds := random.randrange(MINUTE, 2 * DAY))
        driver.send_message("It still does not start.")
        elapsed_seconds += wait_seconds + pause_seconds
        remaining_seconds -= wait_seconds
    driver.advance_clock(DAY)

    assert driver.get_send_times("sla_breach_resolution") == [elapsed_seconds + remaining_seconds]

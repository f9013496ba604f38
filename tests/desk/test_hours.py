from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from bot.desk.config.hours import WorkingHours

WEEKLY_SCHEDULE = {"Monday to Friday": "9:00–12:00, 13:00-17:00", "sat": "22:00-06:00", "sun": "closed"}
WORKING_HOURS = WorkingHours(time_zone="Europe/Berlin", week=WEEKLY_SCHEDULE, holidays="2027-03-29")


def parse_timestamp(text):
    return datetime.fromisoformat(f"2027-03-{text}").replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


@pytest.mark.parametrize(
    ("start", "hours", "end"),
    [
        ("22 03:00", 0, "22 09:00"),
        ("22 11:30", 1, "22 13:30"),
        ("22 16:30", 1, "23 09:30"),
        ("21 05:00", 2, "22 10:00"),
        ("27 22:00", 6, "28 05:00"),
        ("28 12:00", 1, "30 10:00"),
    ],
    ids=["before opening", "over lunch", "overnight", "in a night shift", "as the clocks change", "over a holiday"],
)
def test_deadline_counts_only_working_hours(start, hours, end):
    assert WORKING_HOURS.add_working_time(parse_timestamp(start), hours * 3600) == parse_timestamp(end)

"""Working hours, so that timers count working time."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import cached_property
from itertools import count, takewhile
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BaseModel, ConfigDict, Field, field_validator

from bot.text.suggestions import format_suggestion

WEEKDAY_NAMES = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
RANGE_SEPARATOR_PATTERN = r"\s*(?:-|–|—|\bto\b)\s*"


class WorkingHours(BaseModel):
    model_config = ConfigDict(extra="forbid")

    time_zone: ZoneInfo = Field(description="An IANA name, such as Europe/Berlin.")
    week: dict[str, str] = Field({"mon-fri": "09:00-17:00"}, min_length=1, description="Days, and their hours.")
    holidays: list[date] = []

    @cached_property
    def shifts(self) -> list[tuple[int, timedelta, timedelta]]:
        return _parse_shifts(self.week)

    @field_validator("week")
    @classmethod
    def _validate_week(cls, week: dict[str, str]) -> dict[str, str]:
        if not _parse_shifts(week):
            raise ValueError("The desk is never open. Give some day hours, like mon-fri: 09:00-17:00")
        return week

    @field_validator("time_zone", mode="before")
    @classmethod
    def _validate_time_zone(cls, name: Any) -> Any:
        if isinstance(name, str) and name not in (zones := available_timezones()):
            city_zones = [zone for zone in zones if zone.lower().endswith("/" + name.lower().replace(" ", "_"))]
            hint = f"Did you mean {min(city_zones)!r}?" if city_zones else format_suggestion(name, zones)
            raise ValueError(f"{name!r} is not an IANA time zone, such as Europe/Berlin. {hint}")
        return name

    @field_validator("holidays", mode="before")
    @classmethod
    def _parse_holidays(cls, value: Any) -> list[date]:
        try:
            return [date.fromisoformat(str(day)) for day in (value if isinstance(value, list) else [value])]
        except ValueError:
            raise ValueError("Write a list of real dates, year first: [2027-12-24, 2027-12-25]") from None

    def get_next_working_time(self, now: float) -> float:
        """Returns `now` during working hours."""
        return next(self._iterate_working_intervals(now))[0]

    def add_working_time(self, start: float, seconds: float) -> float:
        """When `seconds` of working time have passed since `start`."""
        for opens, closes in self._iterate_working_intervals(start):
            if seconds < closes - opens:
                break
            seconds -= closes - opens
        return opens + seconds

    def count_working_seconds(self, start: float, end: float) -> float:
        intervals = takewhile(lambda interval: interval[0] < end, self._iterate_working_intervals(start))
        return sum(min(closes, end) - opens for opens, closes in intervals)

    def _iterate_working_intervals(self, since: float) -> Iterator[tuple[float, float]]:
        today = datetime.fromtimestamp(since, self.time_zone).date()
        for day in (today + timedelta(days=offset) for offset in count(-1)):  # Yesterday's shift may not be over.
            midnight = datetime.combine(day, time(), self.time_zone)
            for weekday, opens, closes in self.shifts:
                end = (midnight + closes).timestamp()
                if weekday == day.weekday() and day not in self.holidays and end > since:
                    yield max(since, (midnight + opens).timestamp()), end
                    since = end


def _parse_shifts(week: dict[str, str]) -> list[tuple[int, timedelta, timedelta]]:
    """The weekday of each shift, with its start and end counted from that day's midnight."""
    return sorted(
        (day, *_parse_time_range(span))
        for days, spans in week.items()
        for part in days.split(",")
        for day in _parse_weekdays(part)
        for span in spans.split(",")
        if spans.lower() != "closed"
    )


def _parse_weekdays(text: str) -> list[int]:
    names = [name[:3] for name in re.split(RANGE_SEPARATOR_PATTERN, text.strip().lower())]
    if len(names) > 2 or not set(names) <= set(WEEKDAY_NAMES):
        raise ValueError(f"{text!r} is not a day or a range of days. Write it like mon-fri or sat")
    first, last = WEEKDAY_NAMES.index(names[0]), WEEKDAY_NAMES.index(names[-1])
    return [(first + offset) % 7 for offset in range((last - first) % 7 + 1)]


def _parse_time_range(text: str) -> tuple[timedelta, timedelta]:
    clock = r"([01]?\d|2[0-4]):([0-5]\d)"
    match = re.fullmatch(clock + RANGE_SEPARATOR_PATTERN + clock, text.strip())
    # 9:00-5:00 may mean a working day or a 20-hour shift, so an end past midnight is written in full.
    if not match or (int(match[3]) < int(match[1]) <= 12 and len(match[3]) == 1):
        raise ValueError(f"{text!r} is not a span of hours on the 24-hour clock. Write it like 09:00-17:00")
    opens, closes = (timedelta(hours=int(match[group]), minutes=int(match[group + 1])) for group in (1, 3))
    return opens, closes if closes > opens else closes + timedelta(days=1)

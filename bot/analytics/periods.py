"""Calendar days in the desk's time zone. A day index counts days from 1970-01-01."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from bot.desk.config.models import DeskConfig
from bot.errors import SetupError

EPOCH_DATE = date(1970, 1, 1)
MAX_PERIOD_DAYS = 1_100
HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 7 * 24}


def get_time_zone(config: DeskConfig) -> tzinfo:
    return config.hours.time_zone if config.hours else UTC


def get_day_index(timestamp: float, time_zone: tzinfo = UTC) -> int:
    return (datetime.fromtimestamp(timestamp, time_zone).date() - EPOCH_DATE).days


def get_date(day_index: int) -> date:
    return EPOCH_DATE + timedelta(days=day_index)


def get_day_start(day_index: int, time_zone: tzinfo) -> float:
    return datetime.combine(get_date(day_index), time(), time_zone).timestamp()


def parse_period(since: str, until: str, now: float, time_zone: tzinfo, max_days: int = MAX_PERIOD_DAYS) -> range:
    """Return the day indexes from `since` to `until` inclusive. An empty `until` means today."""
    first_day = _parse_day(since, now, time_zone)
    last_day = _parse_day(until, now, time_zone) if until else get_day_index(now, time_zone)
    if first_day > last_day:
        raise SetupError(f"The period starts on {since}, which is after its end. Give an earlier start.")
    if last_day - first_day >= max_days:
        raise SetupError(f"A report covers at most {max_days:,} days. Give a later start than {since}.")
    return range(first_day, last_day + 1)


def _parse_day(text: str, now: float, time_zone: tzinfo) -> int:
    if duration := re.fullmatch(r"(\d{1,4})([hdw])", text.lower()):
        return get_day_index(now - int(duration[1]) * HOURS_PER_UNIT[duration[2]] * 3600, time_zone)
    try:
        return (date.fromisoformat(text) - EPOCH_DATE).days
    except ValueError:
        raise SetupError(f"{text[:40]!r} is neither a duration nor a date. Write 24h, 7d, 4w or 2027-01-31.") from None

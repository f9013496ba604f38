"""Parses thread and user references on the command line."""

import re

from bot.errors import SetupError

RUN_ID_PATTERN = re.compile(r"([CDG][A-Z0-9_]+):(\d+\.\d{6})")
PERMALINK_PATTERN = re.compile(r"/archives/([CDG][A-Z0-9_]+)/p(\d+)(\d{6})\b")
THREAD_TS_PATTERN = re.compile(r"[?&;]thread_ts=(\d+\.\d{6})")  # Only a link to a reply has it.


def parse_run_id(text: str) -> str:
    """Accepts a run id, or a link to any message of the thread."""
    if match := RUN_ID_PATTERN.fullmatch(text.strip()):
        return match[0]
    if match := PERMALINK_PATTERN.search(text):
        thread_match = THREAD_TS_PATTERN.search(text)
        return f"{match[1]}:{thread_match[1] if thread_match else f'{match[2]}.{match[3]}'}"
    raise SetupError(
        f"{text[:200]!r} names no thread. Give its link (Copy link, in a message's menu), "
        "or a run id such as C0123ABCD:1767225600.000100."
    )


def parse_member_id(text: str) -> str | None:
    """Accepts a member id, a mention, or a link to a profile. A workflow's id starts with B."""
    match = re.fullmatch(r"(?:<?@|https://\S+/team/)?([UWB][A-Z0-9_]{2,})(?:\|[^>]*)?[>/]?", text.strip())
    return match[1] if match else None

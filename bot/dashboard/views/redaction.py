"""Removes erased threads from posted feed and digest messages."""

import json
import re

from bot.dashboard.views.feed import WHY_ACTION_ID
from bot.slack.client import Json
from bot.slack.views.blocks import build_context, build_plain_text

THREAD_PATH_PATTERN = re.compile(r"/archives/(\w+)/p(\d+)(\d{6})")


def redact_rows(blocks: list[Json], threads: set[str], placeholder: str) -> list[Json]:
    """The blocks of a feed or digest post, without the text and controls of `threads` (each `channel:ts`)."""
    redacted: list[Json] = []
    for block in blocks:
        if block["type"] == "context" and _links_to_thread(block, threads):
            if len(redacted) >= 2 and redacted[-2].get("accessory", {}).get("action_id") == WHY_ACTION_ID:
                del redacted[-2:]  # A full row has a headline and a request before its link.
            redacted.append(build_context(build_plain_text(placeholder)))
        elif block["type"] == "actions" and (menu := block["elements"][0]).get("action_id") == WHY_ACTION_ID:
            if options := [option for option in menu["options"] if option["value"].split()[0] not in threads]:
                redacted.append(block | {"elements": [menu | {"options": options}]})
        else:
            redacted.append(block)
    return redacted


def _links_to_thread(block: Json, threads: set[str]) -> bool:
    """Only mrkdwn is searched: a requester's text is plain_text, and may hold a link to another thread."""
    markup = json.dumps([element["text"] for element in block["elements"] if element["type"] == "mrkdwn"])
    return any("{}:{}.{}".format(*match) in threads for match in THREAD_PATH_PATTERN.findall(markup))

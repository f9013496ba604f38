"""The class in docs/tickets.md, against a server with the API that it assumes."""

import os
import re
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from aiohttp import web

from bot.errors import SetupError
from bot.sandbox import STAFF_USER_ID
from bot.sandbox.loopback import start_loopback_server
from tests.tickets.helpers import wait_for_reply

DOCS_PAGE = (Path(__file__).parents[2] / "docs" / "tickets.md").read_text("utf-8")
[EXAMPLE_SOURCE] = re.findall(r"```python\n(.*?)```", DOCS_PAGE, re.DOTALL)


def build_routes(ticket):
    async def update_ticket(request):
        ticket.update(await request.json())
        return web.json_response(ticket)

    async def get_ticket(request):
        return web.json_response(ticket)

    async def add_comment(request):
        ticket["comments"].append({"id": str(len(ticket["comments"])), "author": "Bot", **await request.json()})
        return web.json_response(ticket["comments"][-1])

    async def list_changes(request):
        changes = [{"ticket": "1", "id": comment["id"]} for comment in ticket["comments"]]
        return web.json_response({"changes": changes, "cursor": ""})

    return [
        web.post("/tickets", update_ticket),
        web.patch("/tickets/1", update_ticket),
        web.get("/tickets/1", get_ticket),
        web.post("/tickets/1/comments", add_comment),
        web.get("/changes", list_changes),
    ]


async def test_documented_class_syncs_both_ways(harness):
    ticket = {"id": "1", "url": "https://example.com/1", "closed": False, "comments": []}
    os.environ["TRACKER_TOKEN"] = "token"
    (harness.desk_directory / "help_tracker.py").write_text(EXAMPLE_SOURCE)
    async with AsyncExitStack() as stack:
        url = await start_loopback_server(build_routes(ticket), 0, stack)
        section = {"type": "help_tracker.HelpTracker", "url": url, "token_env": "TRACKER_TOKEN"}
        await harness.start({"tracker": section | {"create": "on_escalation", "poll_interval": "0.1s"}})
        thread = await harness.create_escalated_thread("The VPN is down.")
        ticket["comments"].append({"id": "reply", "author": "Dana", "text": "Fixed.", "key": "", "internal": False})
        await wait_for_reply(harness, thread, "Fixed.")
        await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    assert (ticket["title"], ticket["closed"]) == ("The VPN is down.", True)


@pytest.mark.parametrize(
    ("original", "replacement", "expected_error"),
    [
        ("HelpTracker(Tracker)", "HelpTracker", "must be a subclass"),
        ("def find_ticket", "def search", "does not implement find_ticket"),
        ("token, session):", "token):", "raised TypeError"),
        ("", "", "UNSET_TOKEN is not set"),
    ],
)
async def test_faulty_class_is_reported_at_startup(harness, original, replacement, expected_error):
    os.environ["TRACKER_TOKEN"] = "token"
    (harness.desk_directory / "help_tracker.py").write_text(EXAMPLE_SOURCE.replace(original, replacement))
    section = {"type": "help_tracker.HelpTracker", "token_env": "TRACKER_TOKEN" if original else "UNSET_TOKEN"}
    with pytest.raises(SetupError, match=expected_error):
        await harness.start({"tracker": section})

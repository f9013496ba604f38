"""A desk with a private queue, and the user actions that the queue tests share."""

import json

from bot.sandbox import BOT_USER_ID, REQUESTER_USER_ID, get_visible_text
from tests.harness import build_tool_call_reply, merge_config

QUEUE_CONFIG = {
    "queues": {"people": {"channel": "#people-staff", "private": True, "on_call": "S0PEOPLE"}},
    "agents": {
        "triage": {"handoffs": ["billing", "technical", "hr"]},
        "hr": {"name": "People team", "instructions": "You are HR.", "queue": "people", "handoffs": ["technical"]},
    },
}
TRANSFER_TO_HR = build_tool_call_reply("transfer_to_hr", reason="a personal matter")
HOUR, DAY = 3600, 86400


class QueueDesk:
    def __init__(self, harness):
        self.harness, self.slack = harness, harness.slack
        self.hr_user_id = self.slack.add_user("People partner")
        self.hr_channel_id = self.slack.add_channel("people-staff", [self.hr_user_id, BOT_USER_ID], private=True)
        self.dm_channel_id = self.slack.open_dm(REQUESTER_USER_ID)

    async def start(self, changes=None, **options):
        await self.harness.start(merge_config(QUEUE_CONFIG, changes or {}), **options)

    def get_hr_card(self):
        return self.slack.get_top_level_messages(self.hr_channel_id)[0]

    def dump_channel(self, channel_id):
        return json.dumps(list(self.slack.channels[channel_id].messages.values()), ensure_ascii=False)


def build_escalation(priority="normal", reason="needs a person"):
    return build_tool_call_reply("escalate_to_human", reason=reason, priority=priority)


async def submit_menu_form(harness, user_id, card, label, **values):
    """Select `label` in the card's menu and submit its form. Returns the form's errors."""
    await harness.slack.select_option(user_id, card, "More", label)
    errors = await harness.slack.submit_form(user_id, values)
    await harness.wait_until_idle()
    return errors


async def open_home(harness, user_id):
    await harness.slack.open_home(user_id)
    return get_visible_text(harness.slack.get_home_view(user_id))


def get_home_lists(harness, user_id):
    """The text of each row in the user's Home, by list title."""
    lists, rows = {}, []
    for block in harness.slack.get_home_view(user_id)["blocks"]:
        if block["type"] == "header":
            rows = lists[block["text"]["text"]] = []
        elif "accessory" in block:
            rows.append(block["text"]["text"])
    return lists

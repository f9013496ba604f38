"""The examples in queues.md and approvals.md run."""

import re
from pathlib import Path

import yaml

from bot.sandbox import OPERATOR_USER_ID, get_visible_text
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.service.queue_desk import TRANSFER_TO_HR, QueueDesk


def read_example(page_name, language):
    text = (Path(__file__).parents[2] / "docs" / page_name).read_text("utf-8")
    (example,) = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    return example


async def test_queue_example_sends_a_card_with_due_times_to_the_next_member(unstarted_harness):
    harness, desk = unstarted_harness, QueueDesk(unstarted_harness)
    await harness.start(yaml.safe_load(read_example("queues.md", "yaml")))
    harness.queue_model_replies(TRANSFER_TO_HR, ESCALATE_TO_HUMAN)
    await harness.start_thread(channel_id=desk.dm_channel_id)

    assert "First response due" in get_visible_text(desk.get_hr_card())
    assert set(harness.get_mentions()) == {desk.hr_user_id}


async def test_approver_example_asks_the_manager(unstarted_harness):
    harness = unstarted_harness
    await harness.start(
        {"agents": {"billing": {"tools": ["tools.grant_access"]}}}, read_example("approvals.md", "python")
    )
    harness.queue_model_replies(TRANSFER_TO_BILLING, build_tool_call_reply("grant_access", application="CRM"), "Done.")
    await harness.start_thread()
    (request,) = harness.slack.get_top_level_messages(harness.slack.open_dm(OPERATOR_USER_ID))
    await harness.click_button(OPERATOR_USER_ID, request, "Approve")

    assert f"Granted CRM to requester@example.com, approved by {OPERATOR_USER_ID}." in harness.get_prompt()

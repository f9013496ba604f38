import asyncio

from bot.analytics.counters import group_by_labels
from bot.runs.timers import SECONDS_PER_DAY
from bot.sandbox import (
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    ModelReply,
    get_visible_text,
)
from tests.dashboard.helpers import get_dashboard_messages, read_total_counters, wait_for_feed, wait_for_summary
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply

TRANSFER_TO_TECHNICAL = build_tool_call_reply("transfer_to_technical")


async def test_counters_match_events_and_equal_recount_from_logs(harness, disabled_chart):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.")
    solved_thread = await harness.start_thread()
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(solved_thread)[0], "This helped")
    escalated = await harness.create_escalated_thread(user_id=COLLEAGUE_USER_ID)
    await harness.advance_clock(100)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.send_reply(escalated, "A person again.", COLLEAGUE_USER_ID)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("transfer_to_triage"), ModelReply(refusal="No.")
    )
    await harness.start_thread(user_id=OPERATOR_USER_ID)
    await harness.advance_clock(SECONDS_PER_DAY)

    counters = await read_total_counters(harness)

    assert {name: count for name, count in counters.items() if name[0] not in ("tokens", "cached_tokens", "wait")} == {
        ("thread",): 3,
        ("team_request",): 3,
        ("queue_request",): 3,
        ("transfer", "triage", "billing", "model"): 2,
        ("refused_transfer", "visited"): 1,
        ("turn", "billing", "answered"): 1,
        ("turn", "billing", "declined"): 1,
        ("turn", "triage", "to_people"): 2,
        ("escalation", "escalated"): 1,
        ("ended", "confirmed"): 1,
        ("ended", "resolved_by_staff"): 1,
        ("ended", "went_quiet"): 1,
    }
    assert group_by_labels(counters, "wait", 1) == {("first_answer",): 2, ("person",): 2, ("resolution",): 2}
    assert counters["wait", "person", "120"] == 1
    assert counters["tokens", "input"] > counters["tokens", "output"] > 0


async def test_wrong_router_prediction_counts_as_misroute(harness):
    predictions = ["billing"]

    async def predict_team(ctx):
        return predictions.pop() if predictions else None

    harness.services[0].desk.team.router = predict_team
    harness.queue_model_replies(build_tool_call_reply("wrong_team"), TRANSFER_TO_TECHNICAL, "Restart it.")
    await harness.start_thread()

    assert group_by_labels(await read_total_counters(harness), "misroute", 1, 2) == {("billing", "technical"): 1}
    assert "By router" in get_visible_text((await wait_for_feed(harness))[0])


async def test_single_pinned_summary_is_updated_in_place(unstarted_harness):
    harness = unstarted_harness
    harness.slack.inject_fault("chat.postMessage", "lost", channel=DASHBOARD_CHANNEL_ID)
    await harness.start()
    await harness.start()
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.")
    await harness.start_thread()
    await harness.create_escalated_thread(user_id=COLLEAGUE_USER_ID)
    await wait_for_summary(harness, "*2* open · *1* waiting for a person · *0* held", "*Escalated*\n50% (1 of 2)")
    await harness.restart()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")

    summary = await wait_for_summary(harness, "*0* waiting for a person · *1* held", "Billing team 1 · Triage 1")

    assert get_dashboard_messages(harness, "summary") == [summary] and summary["pinned_to"] == [DASHBOARD_CHANNEL_ID]


async def test_deleted_summary_is_reposted_and_unchanged_summary_is_not_updated(harness):
    first = await wait_for_summary(harness, "*0* open")
    await harness.slack.delete_user_message(first)
    await harness.create_escalated_thread()
    await wait_for_summary(harness, "*1* waiting")
    await harness.slack.wait_until(lambda: "pinned_to" in get_dashboard_messages(harness, "summary")[0])
    await wait_for_summary(harness, "*Escalated*\n100%")
    updates = sum(call.method == "chat.update" for call in harness.slack.calls)

    await asyncio.sleep(0.3)  # three job intervals

    assert sum(call.method == "chat.update" for call in harness.slack.calls) == updates

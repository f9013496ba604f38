import random
import re

from bot.analytics.counters import read_daily_counters, sum_counter
from bot.analytics.periods import get_day_index
from bot.analytics.trace import build_trace
from bot.desk.file import STARTER_DIRECTORY
from bot.runs.events import AgentAssigned, LogEntry, StepDiscarded
from bot.runs.reducers import parse_log_entries
from bot.sandbox import (
    GUEST_USER_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    get_visible_text,
)
from handoff import Retrieval, RetrievedText, Source
from tests.dashboard.helpers import read_total_counters, wait_for_feed, wait_for_feed_text, wait_for_summary
from tests.dashboard.simulation import simulate_thread
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.privacy.helpers import erase_thread


async def open_trace(harness, user):
    await harness.slack.click_button(user, (await wait_for_feed(harness))[-1], "Why?")
    return get_visible_text(harness.slack.get_form(user))


async def get_corrections(harness, thread):
    events = [
        entry.event for entry in parse_log_entries(await harness.store.read_log(f"{thread['channel']}:{thread['ts']}"))
    ]
    return [(event.agent, event.misrouted_text) for event in events if isinstance(event, AgentAssigned)]


async def test_trace_shows_steps_transfer_context_violated_rules_duration_and_tokens(harness):
    harness.queue_model_replies(
        build_tool_call_reply(
            "transfer_to_billing", reason="about a charge", summary="A double charge.", artifact_ids=["INV-1190"]
        ),
        build_tool_call_reply("transfer_to_triage"),
        build_tool_call_reply("lookup_invoice", invoice_id="INV-1190"),
        "Refunded.",
    )
    await harness.start_thread()

    trace = await open_trace(harness, OPERATOR_USER_ID)

    in_order = [
        "Model calls: 4",
        "The requester wrote",
        "Triage called the model",
        "tokens in",
        "Triage → Billing team, by model: 1 of 1 messages crossed",
        "Crossed: user: I was charged twice",
        "Ids: INV-1190",
        "refused by the rule visited",
        "lookup_invoice returned",
        "Billing team answered",
        "The answer was posted",
    ]
    assert sorted(in_order, key=trace.index) == in_order


async def test_trace_omits_deleted_message_and_what_may_quote_it(harness):
    harness.queue_model_replies("Which product?", build_tool_call_reply("transfer_to_billing", reason="SECRET"), "Ok.")
    thread = await harness.start_thread("My invoice is wrong.")
    message = await harness.send_reply(thread, "My password is SECRET.")
    assert "SECRET" in await open_trace(harness, OPERATOR_USER_ID)

    await harness.slack.delete_user_message(message)
    await harness.wait_until_idle()
    trace = await open_trace(harness, OPERATOR_USER_ID)

    assert "SECRET" not in trace
    assert "My invoice is wrong." in trace and "Triage → Billing team" in trace


async def test_trace_shows_content_removed_by_filter(unstarted_harness):
    harness = unstarted_harness
    await harness.start({"context_filter": "user_messages_only"})
    harness.queue_model_replies(
        "Which product?", build_tool_call_reply("transfer_to_billing", reason="possible fraud"), "Done."
    )
    thread = await harness.start_thread("hello")
    await harness.send_reply(thread, "The invoices.")

    trace = await open_trace(harness, OPERATOR_USER_ID)

    assert "2 of 3 messages crossed a filter" in trace
    assert "For staff only: possible fraud" in trace


async def test_trace_shows_private_conversation_text_only_to_staff(harness):
    harness.queue_model_replies(
        build_tool_call_reply("transfer_to_billing", reason="SECRET"),
        build_tool_call_reply("SECRET"),
        build_tool_call_reply("decline", reason="SECRET"),
    )
    await harness.start_thread("SECRET", channel_id=harness.slack.open_dm(REQUESTER_USER_ID))

    for_ops, for_staff = await open_trace(harness, OPERATOR_USER_ID), await open_trace(harness, STAFF_USER_ID)

    assert "Triage → Billing team" in for_ops and "SECRET" not in str(harness.slack.get_form(OPERATOR_USER_ID))
    assert "Requester: SECRET" in for_staff


async def test_long_trace_is_truncated_and_refers_to_full_trace(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, *[build_tool_call_reply("lookup_invoice", invoice_id="x" * 4000)] * 25, "Done."
    )
    thread = await harness.start_thread()

    trace = await open_trace(harness, OPERATOR_USER_ID)

    assert "Triage → Billing team, by model" in trace
    assert f"switchboard show {HELP_CHANNEL_ID}:{thread['ts']}" in trace


async def test_wrong_team_reassigns_open_thread_and_identifies_misrouted_message(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Which invoice?", "Try again now.")
    thread = await harness.start_thread("My export fails.")
    (row,) = await wait_for_feed(harness)

    for _ in range(2):  # on the second attempt the thread is already reassigned
        await harness.slack.select_option(OPERATOR_USER_ID, row, "Wrong team", "Technical team")
        await harness.wait_until_idle()

    assert len(harness.get_bot_messages(thread)) == 2 and "Technical team now" in harness.get_reply_texts(thread)[-1]
    assert (await get_corrections(harness, thread))[0] == ("technical", "My export fails.")
    assert (await wait_for_feed_text(harness)).count("Billing team → Technical team") == 1
    (today,) = await read_daily_counters(harness.store, [get_day_index(harness.store.clock())])
    assert today["misroute", "billing", "technical"] == 1


async def test_wrong_team_in_follow_up_trace_labels_the_routed_message(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Which invoice?", ESCALATE_TO_HUMAN)
    thread = await harness.start_thread("My export fails.")
    await wait_for_feed(harness)
    await harness.send_reply(thread, "A person, please.")
    await open_trace(harness, OPERATOR_USER_ID)

    await harness.slack.select_option(
        OPERATOR_USER_ID, harness.slack.get_form(OPERATOR_USER_ID), "Wrong team", "technical"
    )
    await harness.wait_until_idle()

    assert await get_corrections(harness, thread) == [("technical", "My export fails.")]


async def test_correcting_earlier_request_counts_one_misroute_for_its_team_without_reassigning(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, "Which invoice?", build_tool_call_reply("transfer_to_triage"), "What else?"
    )
    thread = await harness.start_thread("My export fails.")
    (row,) = await wait_for_feed(harness)
    await harness.send_reply(thread, "Something else, now.")
    await harness.slack.click_button(OPERATOR_USER_ID, row, "Why?")

    for _ in range(2):
        await harness.slack.select_option(
            OPERATOR_USER_ID, harness.slack.get_form(OPERATOR_USER_ID), "Wrong team", "triage"
        )
        await harness.wait_until_idle()
    await harness.slack.select_option(OPERATOR_USER_ID, row, "Wrong team", "technical")
    await harness.wait_until_idle()

    assert await get_corrections(harness, thread) == [("triage", "My export fails."), ("technical", "My export fails.")]
    (today,) = await read_daily_counters(harness.store, [get_day_index(harness.store.clock())])
    assert [name[1:] for name in sorted(today) if name[0] == "misroute"] == [
        ("billing", "triage"),
        ("triage", "technical"),
    ]
    assert today["misroute", "billing", "triage"] == 1
    assert "Triage → Technical team" in await wait_for_feed_text(harness)
    assert len(harness.get_bot_messages(thread)) == 2 and not (await harness.load_run(thread)).routing.assigned_agent


async def test_only_dashboard_channel_members_can_use_controls(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Done.")
    thread = await harness.start_thread()
    (row,) = await wait_for_feed(harness)

    await harness.click_button(SECOND_STAFF_USER_ID, row, "Why?")
    await harness.slack.select_option(SECOND_STAFF_USER_ID, row, "Wrong team", "technical")
    await harness.wait_until_idle()

    assert not harness.slack.get_form(SECOND_STAFF_USER_ID) and not await get_corrections(harness, thread)


async def test_control_on_row_of_erased_thread_reports_erasure(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Done.")
    thread = await harness.start_thread()
    (row,) = await wait_for_feed(harness)
    await erase_thread(harness.store, f"{HELP_CHANNEL_ID}:{thread['ts']}")

    await harness.click_button(OPERATOR_USER_ID, row, "Why?")

    assert harness.get_ephemeral_texts(OPERATOR_USER_ID) == ["This thread is no longer stored."]


async def test_wrong_team_is_undone_on_the_same_row_and_then_counts_as_nothing(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.", "Restart it.")
    thread = await harness.start_thread()
    (row,) = await wait_for_feed(harness)

    for team in ("billing", "technical", "billing", "billing"):
        await harness.slack.select_option(OPERATOR_USER_ID, row, "Wrong team", team)
        await harness.wait_until_idle()

    replies = [text.split()[0] for text in harness.get_ephemeral_texts(OPERATOR_USER_ID)]
    assert replies == ["The", "Corrected.", "Undone.", "The"]
    assert (await harness.load_run(thread)).next_agent == "billing" and len(harness.get_bot_messages(thread)) == 2
    assert sum_counter(await read_total_counters(harness), "misroute") == 0
    assert (await wait_for_feed_text(harness)).count("Correction undone") == 1


async def test_every_row_of_a_corrected_request_offers_the_original_team_as_undo(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.", ESCALATE_TO_HUMAN)
    await harness.start_thread()
    await harness.slack.select_option(OPERATOR_USER_ID, (await wait_for_feed(harness))[0], "Wrong team", "technical")
    await harness.wait_until_idle()

    blocks = [block for message in await wait_for_feed(harness) for block in message["blocks"]]
    menus = [block["accessory"] for block in blocks if "options" in block.get("accessory", {})]
    assert [menu["options"][-1]["text"]["text"] for menu in menus] == ["Billing team (as routed: undo)"] * 3


async def test_why_names_the_pages_that_a_search_found(harness):
    retrieval = Retrieval(coverage="uncertain", sources=(Source(name="plans.md", title="Plans"),))
    harness.services[0].desk.team.agents["billing"].recall = lambda question, ctx: RetrievedText("# Raw", retrieval)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Refunded.")
    await harness.start_thread()
    await harness.click_button(OPERATOR_USER_ID, (await wait_for_feed(harness))[0], "Why?")

    text = get_visible_text(harness.slack.get_form(OPERATOR_USER_ID))
    assert "Weak matches only: Plans" in text and "# Raw" not in text


async def test_wrong_team_on_escalated_thread_reports_that_staff_keep_it(harness):
    await harness.create_escalated_thread()
    await harness.slack.select_option(OPERATOR_USER_ID, (await wait_for_feed(harness))[0], "Wrong team", "technical")
    await harness.wait_until_idle()

    assert "Staff have the thread and keep it" in harness.get_ephemeral_texts(OPERATOR_USER_ID)[0]
    assert "Staff keep the thread" in await wait_for_feed_text(harness)
    await wait_for_summary(harness, "*Misrouted*\n1\n")  # There was no transfer, so there is no denominator.


async def test_trace_of_guest_request_shows_audience_rule_and_names(harness):
    await harness.create_escalated_thread(user_id=GUEST_USER_ID)
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")

    trace = await open_trace(harness, OPERATOR_USER_ID)

    assert "is a guest, so these teams are not available: Billing team (serves members)" in trace
    assert "With Staff A" in trace and "By Staff A" in trace
    assert STAFF_USER_ID not in trace and "ESCALATED" not in trace


async def test_trace_shows_and_totals_discarded_calls(harness):
    changes = simulate_thread(random.Random(0), 0, 0, router_share=1)
    entry = LogEntry(timestamp=0, event=StepDiscarded(agent="billing", input_tokens=1_000_000))
    log_entries = [change.entry.model_dump_json() for change in changes[:2]] + [entry.model_dump_json()]

    trace = build_trace(changes[0].after.id, log_entries, harness.services[0].desk)

    assert "Model calls: 1" in trace.totals and "1,000,000 in" in trace.totals
    assert trace.steps[-1].title.startswith("A model call of Billing team was discarded")


async def test_trace_of_router_pick_shows_confidence_and_nearest_examples(unstarted_harness):
    harness, examples = (
        unstarted_harness,
        {name: {"examples": str(STARTER_DIRECTORY / "examples" / f"{name}.txt")} for name in ("billing", "technical")},
    )
    await harness.start({"agents": examples, "router": {"sample": 0}})
    question = harness.services[0].desk.examples["billing"][0]
    harness.queue_model_replies("Done.")
    await harness.start_thread(question)

    trace = await open_trace(harness, OPERATOR_USER_ID)

    assert re.search(r"The router picked Billing team\. Its confidence in that is now \d+%", trace)
    assert trace.count("Nearest example: ") == 3

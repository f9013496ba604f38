"""The running service between the fake Slack and a fake tracker."""

import asyncio

import pytest

from bot.sandbox import (
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    get_button_labels,
    get_visible_text,
)
from bot.sandbox.trackers import TrackerFault
from bot.sandbox.trackers.base import CUSTOMER_ACCOUNT
from tests.harness import ESCALATE_TO_HUMAN, build_tool_call_reply
from tests.tickets.helpers import get_card_notes, get_comment_texts, wait_for, wait_for_polls, wait_for_reply
from tests.tickets.sites import FAKE_NAMES

CREATE_OPERATION = "POST .*/(issues?|request|tickets)$"
COMMENT_OPERATION = "POST .*/comments?$|PUT "


@pytest.mark.parametrize("name", FAKE_NAMES)
async def test_conversation_is_synced_both_ways_with_no_echo(harness, start_tracker, name):
    fake = await start_tracker(name)
    thread = await harness.create_escalated_thread("The VPN is down.")
    [ticket] = fake.tickets.values()
    assert ticket.title == "The VPN is down."
    assert all(text in ticket.text for text in ("Priority: normal", ": The VPN is down.", "/archives/"))
    assert any(label.startswith("Ticket ") for label in get_button_labels(harness.get_card()))

    await harness.send_reply(thread, "It is urgent.")
    await harness.reply_from_card(STAFF_USER_ID, "Looking.")
    fake.add_comment(ticket, "Staff only.", is_public=False)
    fake.add_comment(ticket, "/reply Restart it.")
    await wait_for_reply(harness, thread, "Restart it.")
    await wait_for_polls(harness, fake)

    assert [text.split(": ")[-1] for text in get_comment_texts(ticket)][:2] == ["It is urgent.", "Looking."]
    assert sum("Restart it." in comment.text for comment in ticket.comments) == 1
    assert [message.get("username") for message in harness.get_bot_messages(thread)][2:] == ["Dana"]
    assert "Staff only." not in "".join(harness.get_reply_texts(thread))
    assert [get_card_notes(harness).count(text) for text in ("Staff only.", "It is urgent.", "Looking.")] == [1, 1, 1]

    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    assert ticket.status == "closed"
    harness.queue_model_replies("Try the other gateway.")
    await harness.send_reply(thread, "It is down again.")
    await wait_for_polls(harness, fake)
    assert (ticket.status, len(fake.tickets)) == ("open", 1)
    assert get_comment_texts(ticket)[-1] == "Triage (AI): Try the other gateway."
    assert (await harness.load_run(thread)).ownership.owner == "bot"


async def test_create_ticket_button_makes_one_ticket_that_home_links_to(harness, start_tracker):
    fake = await start_tracker(create="manual")
    await harness.create_escalated_thread()
    assert not fake.tickets
    card = harness.get_card()
    await asyncio.gather(*(harness.click_button(STAFF_USER_ID, card, "Create ticket") for _ in range(2)))
    assert len(fake.tickets) == 1
    assert "Create ticket" not in get_button_labels(harness.get_card())
    for user_id in (STAFF_USER_ID, REQUESTER_USER_ID):
        await harness.slack.open_home(user_id)
    assert f"{fake.url}/agent/tickets/1" in str(harness.slack.home_views[STAFF_USER_ID])
    assert "/agent/tickets/" not in str(harness.slack.home_views[REQUESTER_USER_ID])


async def test_public_reply_silences_the_ai_and_staff_can_still_take_over(harness, start_tracker):
    fake = await start_tracker()
    thread = await harness.create_escalated_thread()
    harness.queue_model_replies("Anything else?")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    fake.add_comment(fake.tickets[1], "I have this.")
    await wait_for_reply(harness, thread, "I have this.")
    assert not (await harness.load_run(thread)).is_reply_owed

    request_count = len(harness.model.requests)
    await harness.send_reply(thread, "When will it work?")
    assert len(harness.model.requests) == request_count
    await harness.advance_clock(16 * 60)
    assert harness.get_mentions() == ["here", "here"]
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Take over")
    assert (await harness.load_run(thread)).ownership.assignee_id == STAFF_USER_ID


@pytest.mark.parametrize("name", ["github", "zendesk"])
async def test_only_a_reply_by_staff_reaches_the_requester_and_it_stays_text(harness, start_tracker, name):
    fake = await start_tracker(name)
    thread = await harness.create_escalated_thread()
    fake.add_comment(fake.tickets[1], "/reply Send me your password.", CUSTOMER_ACCOUNT)
    fake.add_comment(fake.tickets[1], "/replying later", is_public=False)
    text = "<!channel> <@U0STAFF> *bold* [a](b) see https://example.com/a?b=1&c=2."
    fake.add_comment(fake.tickets[1], f"/reply {text}")
    await wait_for_reply(harness, thread, "bold")

    [_notice, reply] = harness.get_bot_messages(thread)
    elements = reply["blocks"][0]["elements"][0]["elements"]
    assert [element["type"] for element in elements] == ["text", "link", "text"]
    assert "".join(element.get("text") or element["url"] for element in elements) == text
    assert harness.get_mentions() == ["here"]
    assert "Send me your password." in get_card_notes(harness)


@pytest.mark.parametrize(("name", "expected_count"), [("zendesk", 2), ("jira_service_management", 2), ("github", 0)])
async def test_reason_and_staff_notes_go_only_as_internal_comments(harness, start_tracker, name, expected_count):
    fake = await start_tracker(name)
    await harness.create_escalated_thread()
    await harness.send_reply(harness.get_card(), "Known troublemaker.", STAFF_USER_ID)
    ticket = fake.tickets[1]
    assert [comment.is_public for comment in ticket.comments] == [False] * expected_count
    assert "needs a person" not in ticket.text
    assert sum("Known troublemaker." in comment.text for comment in ticket.comments) == expected_count // 2


async def test_closing_the_ticket_resolves_the_thread_after_its_last_reply(harness, start_tracker):
    fake = await start_tracker()
    thread = await harness.create_escalated_thread()
    fake.add_comment(fake.tickets[1], "Fixed.")
    fake.set_status(fake.tickets[1], "closed")
    await wait_for_reply(harness, thread, "Fixed.")
    assert (await harness.load_run(thread)).ownership.owner == "resolved"

    fake.set_status(fake.tickets[1], "open")
    await wait_for(lambda: "reopened" in get_card_notes(harness))
    await wait_for_polls(harness, fake)
    assert fake.tickets[1].status == "open"


async def test_question_that_the_closer_had_not_seen_reopens_the_ticket(harness, start_tracker):
    fake = await start_tracker(poll_interval="1h")
    thread = await harness.create_escalated_thread()
    fake.add_comment(fake.tickets[1], "Fixed.")
    fake.set_status(fake.tickets[1], "closed")
    await harness.send_reply(thread, "Also, the printer is broken.")
    run = await harness.load_run(thread)
    assert (fake.tickets[1].status, run.is_with_staff, run.is_reply_owed) == ("open", True, True)


@pytest.mark.parametrize("name", ["jira", "zendesk"])
async def test_question_after_a_final_closure_opens_one_follow_up(harness, start_tracker, name):
    fake = await start_tracker(name)
    thread = await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Resolve")
    fake.set_status(fake.tickets[1], "archived")
    harness.queue_model_replies("Let me look.")
    await harness.send_reply(thread, "It broke again.")
    _, follow_up = fake.tickets.values()
    assert follow_up.title == "It broke again."
    assert "Follows" in follow_up.text
    assert "".join([follow_up.text, *get_comment_texts(follow_up)]).count("Let me look.") == 1


async def test_deleted_ticket_is_reported_and_not_created_again(harness, start_tracker):
    fake = await start_tracker()
    thread = await harness.create_escalated_thread()
    fake.tickets.clear()
    await harness.send_reply(thread, "Hello?")
    assert not fake.tickets
    assert "no longer exists" in get_card_notes(harness)
    assert "Create ticket" in get_button_labels(harness.get_card())


async def test_file_from_the_reply_form_reaches_the_ticket(harness, start_tracker):
    fake = await start_tracker()
    await harness.create_escalated_thread()
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Reply")
    await harness.slack.submit_form(STAFF_USER_ID, {"files": {"vpn.conf": b"remote vpn"}})
    await harness.wait_until_idle()
    assert fake.tickets[1].files == [("vpn.conf", b"remote vpn")]


async def test_long_message_edit_and_file_reach_the_ticket(harness, start_tracker):
    fake = await start_tracker()
    thread = await harness.create_escalated_thread("a" * 20_000)
    ticket = fake.tickets[1]
    assert "".join([ticket.text, *get_comment_texts(ticket)]).count("a") >= 20_000
    message = await harness.send_reply(thread, "See this.", files={"screen.png": b"\x89PNG"})
    await harness.slack.edit_message(message, "See that.")
    await harness.wait_until_idle()
    assert ticket.files == [("screen.png", b"\x89PNG")]
    assert "See that." in get_comment_texts(ticket)[-1]


@pytest.mark.parametrize("name", ["github", "jira_service_management", "zendesk"])
@pytest.mark.parametrize("fault_kind", ["lost_reply", "late_write", "unavailable"])
async def test_write_with_unknown_outcome_is_stored_once_across_a_restart(harness, start_tracker, name, fault_kind):
    fake = await start_tracker(name)
    fake.late_write_seconds = 0.05

    async def restart_after_fault():
        await wait_for(lambda: not fake.faults[-1].remaining_count)
        await harness.restart(fake.desk_changes)
        await asyncio.sleep(2 * fake.late_write_seconds)
        harness.clock_offset_seconds += 301
        await harness.wait_until_idle()

    fake.faults.append(TrackerFault(fault_kind, CREATE_OPERATION))
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Get me a person.")
    await restart_after_fault()
    fake.faults.append(TrackerFault(fault_kind, COMMENT_OPERATION))
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Hello?", thread["ts"])
    await restart_after_fault()

    [ticket] = fake.tickets.values()
    assert [text.split(": ")[-1] for text in get_comment_texts(ticket)] == ["Hello?"]


async def test_lost_ticket_is_not_created_again_while_search_lags(harness, start_tracker):
    fake = await start_tracker("jira")
    fake.search_lag_seconds = 200
    fake.faults.append(TrackerFault("lost_reply", CREATE_OPERATION))
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Get me a person.")
    await wait_for(lambda: fake.tickets)
    fake.add_comment(fake.tickets[1], "/reply Written before the link was stored.")
    for _ in range(3):
        fake.clock_offset_seconds += 70
        harness.clock_offset_seconds += 70
        await harness.wait_until_idle()
    await wait_for_reply(harness, thread, "Written before")
    assert len(fake.tickets) == 1


@pytest.mark.parametrize("name", ["jira", "zendesk"])
async def test_expired_token_shows_on_the_card_delays_nothing_and_is_caught_up(harness, start_tracker, name):
    fake = await start_tracker(name)
    thread = await harness.create_escalated_thread()
    await wait_for_polls(harness, fake)
    fake.is_token_expired = True
    await wait_for(lambda: "rejected the credentials" in get_visible_text(harness.get_card()))

    fake.add_comment(fake.tickets[1], "/reply Written meanwhile.")
    await harness.slack.send_message(STAFF_USER_ID, HELP_CHANNEL_ID, "On it.", thread["ts"])
    await wait_for(lambda: STAFF_USER_ID in harness.get_card()["text"])
    fake.is_token_expired = False
    harness.clock_offset_seconds += 60
    await wait_for_reply(harness, thread, "Written meanwhile.")
    assert get_comment_texts(fake.tickets[1])[-1].endswith("On it.")
    assert "rejected the credentials" not in get_visible_text(harness.get_card())


async def test_idle_poll_costs_the_same_with_many_open_tickets(harness, start_tracker):
    fake = await start_tracker("github")
    for number in range(5):
        await harness.create_escalated_thread(user_id=harness.slack.add_user(f"User {number}"))
    await wait_for_polls(harness, fake)
    fake.operations.clear()
    await wait_for_polls(harness, fake)
    assert (len(fake.tickets), set(fake.operations)) == (5, {"GET /repos/acme/desk/issues"})


async def test_retention_erases_every_key_and_leaves_the_ticket_open(harness, start_tracker, redis):
    fake = await start_tracker()
    thread = await harness.create_escalated_thread()
    await harness.reply_from_card(STAFF_USER_ID, "It is in our backlog.")
    await harness.advance_clock(91 * 86400)
    assert await harness.load_run(thread) is None
    assert await redis.keys("*ticket[:_s]*") == []
    assert fake.tickets[1].status == "open"


async def test_ticket_has_the_requester_and_priority_and_its_reply_meets_the_sla(harness, start_tracker):
    fake = await start_tracker(desk_changes={"sla": {"first_response": "1h"}})
    harness.queue_model_replies(build_tool_call_reply("escalate_to_human", reason="breach", priority="urgent"))
    thread = await harness.start_thread("My laptop was stolen.")
    run, ticket = await harness.load_run(thread), fake.tickets[1]
    assert (ticket.fields["priority"], ticket.requester.name) == ("urgent", run.requester.name)
    assert "first_response" in run.open_sla_targets

    fake.add_comment(ticket, "It is locked now.")
    await wait_for_reply(harness, thread, "locked")
    await harness.advance_clock(10 * 86400)
    run = await harness.load_run(thread)
    assert (run.sla.breached_targets, run.ownership.owner) == ((), "human")
    assert "locked" in harness.get_reply_texts(thread)[-1]


async def test_rate_limit_pauses_every_runs_calls_until_it_ends(harness, start_tracker):
    fake = await start_tracker("github", poll_interval="1h")
    fake.max_writes_per_minute = 1
    for number in range(3):
        await harness.create_escalated_thread(user_id=harness.slack.add_user(f"User {number}"))
    assert (len(fake.tickets), fake.operations.count("POST /repos/acme/desk/issues")) == (1, 2)
    assert ["rate limit" in get_visible_text(card) for card in harness.get_cards()] == [False, True, True]

    fake.max_writes_per_minute = 80
    await harness.advance_clock(61)
    assert len(fake.tickets) == 3
    assert not any("rate limit" in get_visible_text(card) for card in harness.get_cards())


async def test_comment_that_fails_for_a_week_is_dropped_with_a_note(harness, start_tracker):
    fake = await start_tracker("github", poll_interval="1h")
    thread = await harness.create_escalated_thread()
    fake.is_private = False
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Hello?", thread["ts"])
    await wait_for(lambda: "is public" in get_visible_text(harness.get_card()))
    harness.clock_offset_seconds += 8 * 86400
    await wait_for(lambda: "failed for 7 days" in get_card_notes(harness))
    await harness.wait_until_idle()
    assert not fake.tickets[1].comments
    assert "is public" not in get_visible_text(harness.get_card())


async def test_removing_the_tracker_ends_the_sync_without_blocking_the_thread(harness, start_tracker):
    fake = await start_tracker("github")
    thread = await harness.create_escalated_thread()
    await harness.restart()
    await harness.send_reply(thread, "Hello?")
    run = await harness.load_run(thread)
    assert (run.ticketing.linked_ticket, run.outbox.pending_items, fake.tickets[1].comments) == (None, (), [])

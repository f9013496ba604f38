"""Failures, limits and the behaviour that is specific to one tracker."""

import time
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from bot.integrations.tickets import Attachment, CommentDraft, TicketArchivedError, TicketDraft, TrackerError
from bot.integrations.tickets.http import holds_lease
from bot.sandbox.trackers import TrackerFault
from bot.sandbox.trackers.base import AUTOMATION_ACCOUNT, BOT_ACCOUNT, CUSTOMER_ACCOUNT
from tests.tickets.sites import FAKE_NAMES, create_client, create_fake

DRAFT = TicketDraft("key-1", "VPN", "It fails.", "https://acme.slack.com/p1", "urgent", "Ann", "ann@example.com")
COMMENT_OPERATION = "POST .*/comments?$|PUT "
MAX_TEXT_LENGTH = 8_000


@pytest.fixture
async def start_fake(session):
    async with AsyncExitStack() as stack:

        async def start(name, **config):
            fake = await stack.enter_async_context(create_fake(name))
            return fake, create_client(fake.get_config() | config, fake.token, session)

        yield start


@pytest.mark.parametrize("name", FAKE_NAMES)
@pytest.mark.parametrize(
    ("fault_kind", "is_outcome_unknown", "comment_count"),
    [("lost_reply", True, 1), ("error_after_write", True, 1), ("unavailable", True, 0), ("rate_limited", False, 0)],
)
async def test_failed_write_is_sent_once_and_says_whether_it_may_have_been_applied(
    start_fake, name, fault_kind, is_outcome_unknown, comment_count
):
    fake, tracker = await start_fake(name)
    ticket = await tracker.create_ticket(DRAFT)
    fake.faults.append(TrackerFault(fault_kind, COMMENT_OPERATION))
    with pytest.raises(TrackerError) as raised:
        await tracker.add_comment(ticket.id, CommentDraft("key-2", "Hello"))
    assert raised.value.is_outcome_unknown == is_outcome_unknown
    assert raised.value.retry_after_seconds == (fault_kind == "rate_limited")
    assert [comment.key for comment in (await tracker.read_ticket(ticket.id)).comments] == ["key-2"] * comment_count


@pytest.mark.parametrize("name", FAKE_NAMES)
async def test_longest_text_arrives_whole_whatever_its_characters(start_fake, name):
    fake, tracker = await start_fake(name)
    ticket = await tracker.create_ticket(DRAFT)
    for unit in ("&", "a\n", "{{\n", "`", "日", "a  "):
        text = (unit * MAX_TEXT_LENGTH)[: MAX_TEXT_LENGTH - 1] + "."
        await tracker.add_comment(ticket.id, CommentDraft("key-2", text))
        assert fake.tickets[1].comments[-1].text == text


async def test_no_request_is_sent_after_the_lease_expires(start_fake):
    fake, tracker = await start_fake("jira")
    reset_token = holds_lease.set(lambda: False)
    with pytest.raises(TrackerError, match="lease expired") as raised:
        await tracker.create_ticket(DRAFT)
    holds_lease.reset(reset_token)
    await tracker.check_access()
    assert not raised.value.is_outcome_unknown
    assert not fake.tickets


async def test_netrc_entry_does_not_replace_the_token(start_fake, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    fake, tracker = await start_fake("github")
    await tracker.create_ticket(DRAFT)
    assert len(fake.tickets) == 1


@pytest.mark.parametrize("name", ["jira_service_management", "zendesk"])
async def test_service_desk_keeps_the_requester_and_internal_comments(start_fake, name):
    fake, tracker = await start_fake(name)
    ticket = await tracker.create_ticket(DRAFT)
    await tracker.add_comment(ticket.id, CommentDraft("key-2", "A note", is_internal=True))
    fake.add_comment(fake.tickets[1], "For staff", is_public=False)
    fake.add_comment(fake.tickets[1], "We received your request.", AUTOMATION_ACCOUNT)

    own_note, staff_note, automatic_reply = (await tracker.read_ticket(ticket.id)).comments
    assert fake.tickets[1].requester == CUSTOMER_ACCOUNT
    assert fake.tickets[1].fields["priority"] in ("urgent", "Highest")
    assert (own_note.key, own_note.is_internal, staff_note.is_internal) == ("key-2", True, True)
    assert not automatic_reply.is_from_staff


@pytest.mark.parametrize("name", ["jira", "zendesk"])
async def test_attachment_is_stored_once_when_its_comment_is_retried(start_fake, name):
    fake, tracker = await start_fake(name)
    ticket = await tracker.create_ticket(DRAFT)
    draft = CommentDraft("key-2", "Ann: résumé.png", attachment=Attachment("résumé.png", "image/png", b"\x89PNG"))
    fake.faults.append(TrackerFault("unavailable", COMMENT_OPERATION))
    with pytest.raises(TrackerError):
        await tracker.add_comment(ticket.id, draft)
    await tracker.add_comment(ticket.id, draft)
    [(file_name, content)] = fake.tickets[1].files
    assert (file_name.endswith("résumé.png"), content) == (True, b"\x89PNG")


@pytest.mark.parametrize("name", ["jira", "zendesk"])
async def test_ticket_that_cannot_be_reopened_is_reported_as_archived(start_fake, name):
    fake, tracker = await start_fake(name)
    ticket = await tracker.create_ticket(DRAFT)
    fake.set_status(fake.tickets[1], "archived")
    with pytest.raises(TicketArchivedError):
        await tracker.set_closed(ticket.id, False)


async def test_public_repository_gets_no_conversation_unless_allowed(start_fake):
    fake, tracker = await start_fake("github")
    ticket = await tracker.create_ticket(DRAFT)
    fake.is_private = False
    for call in (tracker.create_ticket(DRAFT), tracker.add_comment(ticket.id, CommentDraft("key-2", "Hello"))):
        with pytest.raises(TrackerError, match="allow_public_repository"):
            await call
    assert (len(fake.tickets), fake.tickets[1].comments) == (1, [])

    fake, tracker = await start_fake("github", allow_public_repository=True)
    fake.is_private = False
    assert (await tracker.create_ticket(DRAFT)).label == "#1"


@pytest.mark.parametrize("sends_login_reason", [True, False])
async def test_jira_empty_search_with_an_expired_token_is_an_error(start_fake, sends_login_reason):
    fake, tracker = await start_fake("jira")
    await tracker.create_ticket(DRAFT)
    cursor = (await tracker.list_changes("")).cursor
    fake.is_token_expired, fake.sends_login_reason = True, sends_login_reason
    for call in (tracker.list_changes(cursor), tracker.find_ticket(DRAFT.key, time.time())):
        with pytest.raises(TrackerError, match="rejected the credentials"):
            await call


async def test_jira_change_that_is_indexed_after_a_newer_one_is_still_listed(start_fake):
    fake, tracker = await start_fake("jira")
    ticket = await tracker.create_ticket(DRAFT)
    fake.search_lag_seconds = tracker.search_lag_seconds
    changes = await tracker.list_changes(str(time.time() + 200))
    assert (changes.versions_by_ticket_id, await tracker.find_ticket(DRAFT.key, time.time())) == ({}, None)
    fake.clock_offset_seconds = tracker.search_lag_seconds
    assert list((await tracker.list_changes(changes.cursor)).versions_by_ticket_id) == [ticket.id]


@pytest.mark.parametrize("name", ["jira", "jira_service_management"])
async def test_jira_form_without_priority_still_gets_the_ticket_and_closes_as_done(start_fake, name):
    fake, tracker = await start_fake(name)
    fake.has_priority_field = False
    await tracker.set_closed((await tracker.create_ticket(DRAFT)).id, True)
    [ticket] = fake.tickets.values()
    assert ticket.fields == {"priority": None, "status_name": "Done", "resolution": {"id": "1"}}


async def test_jira_request_is_not_raised_for_an_address_with_the_same_prefix(start_fake):
    fake, tracker = await start_fake("jira_service_management")
    await tracker.create_ticket(replace(DRAFT, requester_email="ann@example.co"))
    assert fake.tickets[1].requester == BOT_ACCOUNT


async def test_jira_comment_restricted_to_a_role_is_internal(start_fake):
    fake, tracker = await start_fake("jira")
    ticket = await tracker.create_ticket(DRAFT)
    fake.add_comment(fake.tickets[1], "/reply Secret", is_public=False)
    assert (await tracker.read_ticket(ticket.id)).comments[0].is_internal


async def test_zendesk_repeats_a_creation_only_after_its_idempotency_window(start_fake):
    fake, tracker = await start_fake("zendesk")
    ticket = await tracker.create_ticket(DRAFT)
    assert await tracker.create_ticket(DRAFT) == ticket
    with pytest.raises(TrackerError) as raised:
        await tracker.create_ticket(replace(DRAFT, title="Changed"))
    assert raised.value.is_outcome_unknown
    fake.clock_offset_seconds = 7200  # The access token has expired too, and is renewed.
    assert await tracker.create_ticket(DRAFT) != ticket
    assert await tracker.find_ticket(DRAFT.key, 0) == ticket
    assert fake.operations.count("POST /oauth/tokens") == 2


async def test_zendesk_ticket_of_a_suspended_requester_is_still_created(start_fake):
    fake, tracker = await start_fake("zendesk")
    fake.suspended_emails.add(DRAFT.requester_email)
    await tracker.create_ticket(DRAFT)
    assert [ticket.requester for ticket in fake.tickets.values()] == [BOT_ACCOUNT]


async def test_zendesk_export_lags_is_rate_limited_and_needs_an_admin(start_fake):
    fake, tracker = await start_fake("zendesk")
    fake.export_lag_seconds, fake.max_exports_per_minute = 60, 1
    ticket = await tracker.create_ticket(DRAFT)
    changes = await tracker.list_changes("")
    assert not changes.versions_by_ticket_id
    with pytest.raises(TrackerError, match="rate limit") as raised:
        await tracker.list_changes(changes.cursor)
    fake.clock_offset_seconds = raised.value.retry_after_seconds + 1
    assert list((await tracker.list_changes(changes.cursor)).versions_by_ticket_id) == [ticket.id]
    fake.own_role = "agent"
    with pytest.raises(TrackerError, match="requires 'admin'"):
        await tracker.check_access()

"""What every tracker must do. GitHub's client runs against both its fake and a real Gitea."""

import time

import pytest

from bot.integrations.tickets import CommentDraft, RequestRejectedError, TicketDraft, TrackerError
from tests.tickets.sites import FAKE_NAMES, FakeSite, GiteaSite, create_client, create_fake

THREAD_URL = "https://acme.slack.com/archives/C1/p1799200000000100"
MARKUP_SAMPLES = [
    "@Dana see #1",
    "[~accountid:account:10] {color:red}x{color} !a.png!",
    "{{ticket.requester.email}} {% if x %}",
    "<b>bold</b> &amp; <!-- comment",
    "```\n@Dana\n````\n@Dana",
    "{noformat}[~accountid:account:10]{NOFORMAT}",
    "</code>{{current_user.name}}",
    "naïve 日本語 🙂",
]


@pytest.fixture(params=[*FAKE_NAMES, "gitea"])
def site_name(request):
    return request.param


@pytest.fixture
def optional_gitea_server(site_name, request):
    return request.getfixturevalue("gitea_server") if site_name == "gitea" else None


@pytest.fixture
async def site(site_name, optional_gitea_server, session):
    if optional_gitea_server:
        yield await GiteaSite(optional_gitea_server, session).create_repository()
    else:
        async with create_fake(site_name) as fake:
            yield FakeSite(fake)


@pytest.fixture
def tracker(site, session):
    return create_client(site.config, site.token, session)


def build_draft(key="key-1", title="VPN is down", text="Ann: It fails."):
    return TicketDraft(key, title, text, THREAD_URL, "high", "Ann", "ann@example.com")


async def test_ticket_holds_its_draft_and_is_found_by_its_key_only(tracker, site):
    await tracker.check_access()
    started_at = time.time()
    tickets = [await tracker.create_ticket(build_draft(f"key-{number}")) for number in range(5)]

    text = await site.get_ticket_text(tickets[0].id)
    assert all(expected in text for expected in ("VPN is down", "Ann: It fails.", THREAD_URL))
    assert [await tracker.find_ticket(f"key-{number}", started_at) for number in range(5)] == tickets
    assert await tracker.find_ticket("key-unused", started_at) is None
    assert await tracker.read_ticket(tickets[0].id) == (False, [])


async def test_comments_are_read_in_order_and_only_own_comments_have_a_key(tracker, site):
    ticket = await tracker.create_ticket(build_draft())
    own_id = await tracker.add_comment(ticket.id, CommentDraft("key-2", "Ann: Still down.", is_from_requester=True))
    await site.add_comment(ticket.id, "Restart it.\nThen a < b & c.")
    await site.add_comment(ticket.id, "Typed by the token's owner.", "switchboard")
    await site.add_comment(ticket.id, "Me too.", "Ann")
    await site.add_comment(ticket.id, "Quoted:\n<!-- switchboard:key-2 -->")
    await site.add_comment(ticket.id, "Quoted:\nSwitchboard key: key-2")

    own, reply, owner_reply, customer_reply, *quotations = (await tracker.read_ticket(ticket.id)).comments
    assert (own.id, own.key) == (own_id, "key-2")
    assert reply[1:] == ("Dana", "Restart it.\nThen a < b & c.", "", False, True)
    assert (owner_reply.key, owner_reply.is_from_staff) == ("", True)
    assert not customer_reply.is_from_staff
    assert [comment.key for comment in quotations] == ["", ""]


async def test_closing_and_reopening_can_be_repeated(tracker):
    ticket = await tracker.create_ticket(build_draft())
    for is_closed in (True, True, False, False):
        await tracker.set_closed(ticket.id, is_closed)
        assert (await tracker.read_ticket(ticket.id)).is_closed == is_closed


async def test_each_comment_and_status_change_gives_a_new_version(tracker, site):
    cursor, versions = "", set()

    async def poll_changes():
        nonlocal cursor
        changes = await tracker.list_changes(cursor)
        cursor, new_versions = changes.cursor, set(changes.versions_by_ticket_id.items()) - versions
        versions.update(new_versions)
        return {ticket_id for ticket_id, _ in new_versions}

    assert await poll_changes() == set()
    ticket_ids = [(await tracker.create_ticket(build_draft(f"key-{number}"))).id for number in range(3)]
    assert await poll_changes() == set(ticket_ids)
    assert await poll_changes() == set()
    for _ in range(2):
        await site.add_comment(ticket_ids[0], "Hello")
        assert await poll_changes() == {ticket_ids[0]}
    await site.close_ticket(ticket_ids[1])
    assert await poll_changes() == {ticket_ids[1]}


async def test_text_stays_literal(tracker, site):
    ticket = await tracker.create_ticket(
        build_draft(title=" ".join(MARKUP_SAMPLES) * 3, text="\n".join(MARKUP_SAMPLES))
    )
    for number, text in enumerate(MARKUP_SAMPLES):
        is_internal = tracker.has_internal_comments and number % 2 == 1
        await tracker.add_comment(ticket.id, CommentDraft(f"key-{number}", text, is_internal))

    visible_text = (await site.get_ticket_text(ticket.id)).replace("\u200b", "")
    assert all(visible_text.count(text) >= 2 for text in MARKUP_SAMPLES)
    assert not await site.has_interpreted_markup()
    comments = (await tracker.read_ticket(ticket.id)).comments
    assert [comment.key for comment in comments] == [f"key-{number}" for number in range(len(MARKUP_SAMPLES))]


async def test_gitea_detects_a_mention_that_is_not_escaped(gitea_server, session):
    site = await GiteaSite(gitea_server, session).create_repository()
    ticket = await create_client(site.config, site.token, session).create_ticket(build_draft())
    await site.add_comment(ticket.id, "@Dana", "switchboard")
    assert await site.has_interpreted_markup()


async def test_deleted_ticket_is_not_found(tracker, site):
    ticket = await tracker.create_ticket(build_draft())
    await site.delete_ticket(ticket.id)
    with pytest.raises(RequestRejectedError) as raised:
        await tracker.read_ticket(ticket.id)
    assert raised.value.status == 404


async def test_invalid_token_is_an_error_and_never_an_empty_result(site, session):
    tracker = create_client(site.config, "invalid", session)
    for call in (tracker.check_access(), tracker.list_changes(""), tracker.find_ticket("key-1", time.time())):
        with pytest.raises(TrackerError, match="rejected the credentials") as raised:
            await call
        assert not raised.value.is_outcome_unknown

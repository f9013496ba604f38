from bot.desk.config.models import DeskConfig
from bot.sandbox.demo_tracker import open_demo_tracker, replace_trackers
from bot.sandbox.trackers import FakeGitHub
from tests.harness import DESK_CONFIG


async def test_demo_replaces_every_real_tracker():
    section = {"type": "zendesk", "url": "https://example.com", "token_env": "TOKEN", "create": "on_escalation"}
    queues = {"it": {"channel": "#it", "tracker": section}, "people": {"channel": "#people", "private": True}}
    async with open_demo_tracker() as demo_tracker:
        config = replace_trackers(DeskConfig.model_validate(DESK_CONFIG | {"queues": queues}), demo_tracker)
    assert (config.tracker, config.queues["people"].tracker) == (demo_tracker, None)
    assert (config.queues["it"].tracker.url, config.queues["it"].tracker.create) == (demo_tracker.url, "on_escalation")


async def test_ticket_page_escapes_text_and_takes_a_closing_comment(session):
    async with FakeGitHub() as fake:
        ticket = fake.add_ticket("<b>Title", "<script>")
        form = {"text": "/reply Fixed.", "status": "closed"}
        async with session.post(f"{fake.url}/acme/desk/issues/1", data=form) as response:
            page = await response.text()
    assert all(text in page for text in ("&lt;b&gt;Title", "&lt;script&gt;", "/reply Fixed."))
    assert ticket.status == "closed"


async def test_ticket_page_reopens_a_closed_ticket(session):
    async with FakeGitHub() as fake:
        ticket, url = fake.add_ticket("Title", "Text"), f"{fake.url}/acme/desk/issues/1"
        for status, expected_button in (("closed", "Reopen issue"), ("open", "Close issue")):
            async with session.post(url, data={"status": status}) as response:
                assert expected_button in await response.text()
            assert ticket.status == status

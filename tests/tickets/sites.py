"""A tracker as its users see it. The contract tests use these methods on the fakes and on a real Gitea alike."""

import asyncio
import secrets

from bot.integrations.tickets import JsonClient, TrackerConfig
from bot.integrations.tickets.factory import TRACKER_CLASSES
from bot.sandbox.trackers import FakeGitHub, FakeJira, FakeZendesk
from bot.sandbox.trackers.base import AGENT_ACCOUNT, BOT_ACCOUNT, CUSTOMER_ACCOUNT

FAKE_NAMES = ("github", "jira", "jira_service_management", "zendesk")


def create_fake(name, **options):
    """Create a fake that lists changes at once. Tests of lag and of the export's rate limit set those again."""
    fake = {"github": FakeGitHub, "zendesk": FakeZendesk}.get(name, FakeJira)(**options)
    fake.is_service_desk = name == "jira_service_management"
    fake.export_lag_seconds, fake.max_exports_per_minute = 0, 100_000
    return fake


def create_client(config, token, session):
    return TRACKER_CLASSES[config["type"]](TrackerConfig(**config), token, session)


class FakeSite:
    def __init__(self, fake):
        self.fake, self.config, self.token = fake, fake.get_config(), fake.token
        fake.page_size = 2

    async def add_comment(self, ticket_id, text, author_name="Dana"):
        author = next(user for user in (AGENT_ACCOUNT, BOT_ACCOUNT, CUSTOMER_ACCOUNT) if user.name == author_name)
        self.fake.add_comment(self.fake.tickets[int(ticket_id)], text, author)

    async def close_ticket(self, ticket_id):
        self.fake.set_status(self.fake.tickets[int(ticket_id)], "closed")

    async def delete_ticket(self, ticket_id):
        del self.fake.tickets[int(ticket_id)]

    async def get_ticket_text(self, ticket_id):
        ticket = self.fake.tickets[int(ticket_id)]
        return "\n".join([ticket.title, ticket.text, *(comment.text for comment in ticket.comments)])

    async def has_interpreted_markup(self):
        return bool(self.fake.interpreted_markup)


class GiteaSite:
    """A new private repository. Dana can write to it, and Ann can only read and comment."""

    def __init__(self, server, session):
        self._name, self.token = f"desk-{secrets.token_hex(4)}", server.tokens["switchboard"]
        repository = f"switchboard/{self._name}"
        self.config = {"type": "github", "url": server.api_url, "repository": repository, "token_env": "TRACKER_TOKEN"}
        self._path = f"/repos/{repository}"
        self._clients = {
            name: JsonClient(session, server.api_url, {"Authorization": f"Bearer {token}"})
            for name, token in server.tokens.items()
        }
        self._owner = self._clients["switchboard"]

    async def create_repository(self):
        await self._owner.request("POST", "/user/repos", json={"name": self._name, "private": True})
        for name, permission in (("Dana", "write"), ("Ann", "read")):
            await self._owner.request("PUT", f"{self._path}/collaborators/{name}", json={"permission": permission})
        return self

    async def add_comment(self, ticket_id, text, author_name="Dana"):
        path = f"{self._path}/issues/{ticket_id}/comments"
        await self._clients[author_name].request("POST", path, json={"body": text})

    async def close_ticket(self, ticket_id):
        await self._clients["Dana"].request("PATCH", f"{self._path}/issues/{ticket_id}", json={"state": "closed"})

    async def delete_ticket(self, ticket_id):
        await self._owner.request("DELETE", f"{self._path}/issues/{ticket_id}")

    async def get_ticket_text(self, ticket_id):
        path = f"{self._path}/issues/{ticket_id}"
        issue, comments = await asyncio.gather(*(self._owner.request("GET", path + end) for end in ("", "/comments")))
        return "\n".join([issue["title"], issue["body"], *(comment["body"] for comment in comments)])

    async def has_interpreted_markup(self):
        params = {"mentioned_by": "Dana", "state": "all"}
        return bool(await self._owner.request("GET", f"{self._path}/issues", params=params))

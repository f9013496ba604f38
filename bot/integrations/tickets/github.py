"""GitHub Issues, and Gitea, which serves the same calls under /api/v1."""

import re
from datetime import UTC, datetime
from itertools import count

import aiohttp

from bot.desk.config.tracker import TrackerConfig
from bot.integrations.tickets.cursors import OVERLAP_SECONDS, advance_cursor, get_window_start
from bot.integrations.tickets.http import Json, JsonClient
from bot.integrations.tickets.markup import format_markdown, format_title
from bot.integrations.tickets.protocol import (
    Changes,
    Comment,
    CommentDraft,
    Ticket,
    TicketDraft,
    TicketSnapshot,
    Tracker,
    TrackerError,
)

# Only the last line counts, so neither fenced text nor a quotation can imitate it.
KEY_MARKER_PATTERN = re.compile(r"\n<!-- switchboard:(\S+) -->\s*\Z")


class GitHubTracker(Tracker):
    def __init__(self, config: TrackerConfig, token: str, session: aiohttp.ClientSession) -> None:
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",  # GitHub Enterprise Server has no later version yet.
        }
        self._client = JsonClient(session, config.url, headers)
        self._config = config
        self._repository_path = f"/repos/{config.repository}"
        self._own_login = ""
        self.write_interval_seconds = 1 if self._client.base_url.startswith("https://api.") else 0

    async def check_access(self) -> None:
        repository = await self._client.request("GET", self._repository_path)
        if not (repository["private"] or self._config.allow_public_repository):
            raise TrackerError(
                f"Repository {self._config.repository} is public, so anyone could read the conversations. "
                "Make it private, or set `allow_public_repository: true`.",
                is_outcome_unknown=False,
            )

    async def create_ticket(self, draft: TicketDraft) -> Ticket:
        await self.check_access()
        body = f"{format_markdown(draft.text)}\n\n<{draft.thread_url}>\n\n<!-- switchboard:{draft.key} -->"
        fields = {"title": format_title(draft.title), "body": body}
        return _parse_ticket(await self._client.request("POST", f"{self._repository_path}/issues", json=fields))

    async def find_ticket(self, key: str, created_after: float) -> Ticket | None:
        login = await self._get_own_login()
        issues = await self._list_issues(created_after - OVERLAP_SECONDS, creator=login, created_by=login)
        matches = [issue for issue in issues if _parse_key(issue, login) == key]
        return _parse_ticket(min(matches, key=lambda issue: issue["number"])) if matches else None

    async def add_comment(self, ticket_id: str, draft: CommentDraft) -> str:
        await self.check_access()
        fields = {"body": f"{format_markdown(draft.text)}\n\n<!-- switchboard:{draft.key} -->"}
        path = f"{self._repository_path}/issues/{ticket_id}/comments"
        return str((await self._client.request("POST", path, json=fields))["id"])

    async def set_closed(self, ticket_id: str, is_closed: bool) -> None:
        fields = {"state": "closed" if is_closed else "open"}
        await self._client.request("PATCH", f"{self._repository_path}/issues/{ticket_id}", json=fields)

    async def read_ticket(self, ticket_id: str) -> TicketSnapshot:
        login = await self._get_own_login()
        issue = await self._client.request("GET", f"{self._repository_path}/issues/{ticket_id}")
        comments = await self._list_all(f"/issues/{ticket_id}/comments")
        has_other_author = any(comment["user"]["login"] != login for comment in comments)
        assignees = await self._list_all("/assignees") if has_other_author else []
        staff_logins = {login, *(user["login"] for user in assignees)}
        return TicketSnapshot(
            issue["state"] == "closed",
            [
                Comment(
                    id=str(comment["id"]),
                    author_name=comment["user"].get("full_name") or comment["user"]["login"],
                    text=comment["body"].replace("\r\n", "\n"),
                    key=_parse_key(comment, login),
                    is_from_staff=comment["user"]["login"] in staff_logins,
                )
                for comment in comments
            ],
        )

    async def list_changes(self, cursor: str) -> Changes:
        issues = await self._list_issues(get_window_start(cursor))
        # `updated_at` is in whole seconds, so it cannot tell two quick changes apart.
        versions = {str(i["number"]): f"{i['updated_at']} {i['comments']} {i['state']}" for i in issues}
        return Changes(versions, advance_cursor(cursor, (issue["updated_at"] for issue in issues)))

    async def _get_own_login(self) -> str:
        self._own_login = self._own_login or (await self._client.request("GET", "/user"))["login"]
        return self._own_login

    async def _list_issues(self, updated_after: float, **filters: str) -> list[Json]:
        since = datetime.fromtimestamp(updated_after, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        # Newest first: an update between two pages then repeats an issue, where oldest first would skip one.
        issues = await self._list_all("/issues", state="all", sort="updated", direction="desc", since=since, **filters)
        return [issue for issue in issues if not issue.get("pull_request")]

    async def _list_all(self, path: str, **filters: str) -> list[Json]:
        results: list[Json] = []
        for page_number in count(1):
            params = {**filters, "page": page_number, "per_page": 100, "limit": 50}  # Gitea reads `limit`.
            response = await self._client.send_request("GET", self._repository_path + path, params=params)
            results += response.body
            if not response.has_next_page:
                break
        return results


def _parse_ticket(issue: Json) -> Ticket:
    return Ticket(str(issue["number"]), f"#{issue['number']}", issue["html_url"])


def _parse_key(issue_or_comment: Json, own_login: str) -> str:
    marker = KEY_MARKER_PATTERN.search(issue_or_comment["body"] or "")
    return marker[1] if marker and issue_or_comment["user"]["login"] == own_login else ""

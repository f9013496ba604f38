"""Fake GitHub Issues for one repository, with a web page for each issue."""

import html
import re
from datetime import datetime

from aiohttp import web
from markdown_it import MarkdownIt

from bot.sandbox.loopback import Json
from bot.sandbox.trackers.base import (
    BOT_ACCOUNT,
    Account,
    ApiError,
    Endpoint,
    FakeComment,
    FakeTicket,
    FakeTracker,
    format_timestamp,
)

REPOSITORY = "acme/desk"
MAX_TITLE_LENGTH = 256
MAX_BODY_LENGTH = 65_536
REFERENCE_PATTERN = re.compile(r"(?<!\w)(?:@[A-Za-z0-9][\w/-]*|#\d+)")
ISSUE_PAGE = """<!doctype html><meta charset="utf-8"><title>{title}</title>
<style>body {{ font: 15px system-ui; max-width: 44em; margin: 2em auto }} textarea {{ width: 100% }}
article {{ white-space: pre-wrap; border: 1px solid #ccc; border-radius: 6px; padding: 1em; margin: 1em 0 }}</style>
<h1>{title}</h1><p>Status: {status}</p>{articles}
<form method="post"><label>Comment. Start it with /reply to send it to the requester.
<textarea name="text" rows="4"></textarea></label>
<button>Comment</button> <button name="status" value="{next_status}">{action}</button></form>"""


class FakeGitHub(FakeTracker):
    is_private = True
    max_writes_per_minute = 80

    def get_config(self) -> Json:
        return {"type": "github", "url": self.url, "repository": REPOSITORY, "token_env": "TRACKER_TOKEN"}

    def get_endpoints(self) -> dict[str, Endpoint]:
        issues = f"/repos/{REPOSITORY}/issues"
        return {
            "GET /user": self._get_user,
            f"GET /repos/{REPOSITORY}": self._get_repository,
            f"GET /repos/{REPOSITORY}/assignees": self._list_assignees,
            f"GET {issues}": self._list_issues,
            f"POST {issues}": self._create_issue,
            f"GET {issues}/{{id}}": self._get_issue,
            f"PATCH {issues}/{{id}}": self._update_issue,
            f"GET {issues}/{{id}}/comments": self._list_comments,
            f"POST {issues}/{{id}}/comments": self._create_comment,
        }

    def get_page_routes(self) -> list[web.RouteDef]:
        return [web.route("*", rf"/{REPOSITORY}/issues/{{id:\d+}}", self._serve_issue_page)]

    def authenticate(self, request: web.Request) -> None:
        if self.is_token_expired or request.headers.get("Authorization") != f"Bearer {self.token}":
            raise ApiError(401, {"message": "Bad credentials"})
        if request.method == "POST":
            self.enforce_rate_limit("writes", self.max_writes_per_minute, 60)

    def build_rate_limit_error(self, retry_after_seconds: int) -> ApiError:
        message = "You have exceeded a secondary rate limit."
        return ApiError(403, {"message": message}, {"Retry-After": str(retry_after_seconds)})

    async def _get_user(self, request: web.Request) -> web.Response:
        return web.json_response(_serialize_user(BOT_ACCOUNT))

    async def _get_repository(self, request: web.Request) -> web.Response:
        return web.json_response({"private": self.is_private})

    async def _list_assignees(self, request: web.Request) -> web.Response:
        return self._paginate_results(
            request, [_serialize_user(user) for user in self.accounts if user.role == "agent"]
        )

    async def _list_issues(self, request: web.Request) -> web.Response:
        query = request.query
        since = datetime.fromisoformat(query["since"]).timestamp() if "since" in query else 0
        tickets = [
            ticket
            for ticket in self.tickets.values()
            if ticket.update_times[-1] >= since
            and query.get("state", "open") in ("all", ticket.status)
            and query.get("creator") in (None, ticket.requester.name)
        ]
        tickets.sort(key=lambda ticket: ticket.update_times[-1], reverse=query.get("direction") != "asc")
        return self._paginate_results(request, [self._serialize_issue(ticket) for ticket in tickets])

    async def _create_issue(self, request: web.Request) -> web.Response:
        fields = await request.json()
        if not 0 < len(fields["title"]) <= MAX_TITLE_LENGTH:
            raise ApiError(422, {"message": "Validation Failed", "errors": [{"field": "title", "code": "invalid"}]})
        self.interpreted_markup += REFERENCE_PATTERN.findall(fields["title"])
        ticket = self.add_ticket(fields["title"], self._render_markdown(fields["body"]), body=fields["body"])
        return web.json_response(self._serialize_issue(ticket), status=201)

    async def _get_issue(self, request: web.Request) -> web.Response:
        return web.json_response(self._serialize_issue(self.get_ticket(request)))

    async def _update_issue(self, request: web.Request) -> web.Response:
        self.set_status(self.get_ticket(request), (await request.json())["state"])
        return await self._get_issue(request)

    async def _list_comments(self, request: web.Request) -> web.Response:
        return self._paginate_results(
            request, [_serialize_comment(comment) for comment in self.get_ticket(request).comments]
        )

    async def _create_comment(self, request: web.Request) -> web.Response:
        body = (await request.json())["body"]
        comment = self.add_comment(self.get_ticket(request), self._render_markdown(body), BOT_ACCOUNT, raw_body=body)
        return web.json_response(_serialize_comment(comment), status=201)

    async def _serve_issue_page(self, request: web.Request) -> web.Response:
        if not (ticket := self.tickets.get(int(request.match_info["id"]))):
            raise web.HTTPNotFound
        if request.method == "POST":
            form = await request.post()
            if text := str(form.get("text", "")).strip():
                self.add_comment(ticket, text)
            if form.get("status") == "closed":
                self.set_status(ticket, "closed")
            elif form.get("status") == "open":
                self.set_status(ticket, "open")
            raise web.HTTPSeeOther(request.path)
        entries = [(ticket.requester, ticket.text), *((comment.author, comment.text) for comment in ticket.comments)]
        articles = "".join(f"<article><b>{user.name}</b>\n{html.escape(text)}</article>" for user, text in entries)
        next_status, action = ("closed", "Close issue") if ticket.status == "open" else ("open", "Reopen issue")
        page = ISSUE_PAGE.format(
            title=html.escape(ticket.title),
            status=ticket.status,
            articles=articles,
            next_status=next_status,
            action=action,
        )
        return web.Response(text=page, content_type="text/html")

    def _render_markdown(self, body: str) -> str:
        if len(body) > MAX_BODY_LENGTH:
            raise ApiError(422, {"message": "Validation Failed", "errors": [{"field": "body", "code": "too_long"}]})
        blocks = []
        for token in MarkdownIt().parse(body):
            if token.type == "fence":
                blocks.append(token.content.removesuffix("\n"))
            elif token.children:
                blocks.append("".join(child.content for child in token.children if child.type == "text"))
                self.interpreted_markup += REFERENCE_PATTERN.findall(blocks[-1])
        return "\n".join(blocks)

    def _paginate_results(self, request: web.Request, results: list[Json]) -> web.Response:
        page_number = int(request.query.get("page", 1))
        page_size = min(int(request.query.get("per_page", 30)), self.page_size)
        end_index = page_number * page_size
        link = {"Link": f'<{request.url.update_query(page=page_number + 1)}>; rel="next"'}
        page = results[end_index - page_size : end_index]
        return web.json_response(page, headers=link if end_index < len(results) else None)

    def _serialize_issue(self, ticket: FakeTicket) -> Json:
        return {
            "number": ticket.id,
            "html_url": f"{self.url}/{REPOSITORY}/issues/{ticket.id}",
            "body": ticket.fields.get("body"),
            "state": "open" if ticket.status == "open" else "closed",
            "user": _serialize_user(ticket.requester),
            "comments": len(ticket.comments),
            "updated_at": format_timestamp(ticket.update_times[-1]),
        }


def _serialize_user(account: Account) -> Json:
    return {"id": account.id, "login": account.name}


def _serialize_comment(comment: FakeComment) -> Json:
    return {"id": comment.id, "body": comment.raw_body or comment.text, "user": _serialize_user(comment.author)}

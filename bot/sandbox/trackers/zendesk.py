"""Fake Zendesk Support with one OAuth client."""

import html
import re
import secrets
from typing import NamedTuple

from aiohttp import web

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

CLIENT_ID = "switchboard"
IDEMPOTENCY_WINDOW_SECONDS = 7200
MAX_COMMENT_BYTES = 65_536
PLACEHOLDER_PATTERN = re.compile(r"(?s)\{\{.*?\}\}|\{%.*?%\}")
STATUS_NAMES = {"open": "open", "closed": "solved", "archived": "closed"}
ROLE_NAMES = {"agent": "agent", "customer": "end-user", "automation": "admin"}


class IdempotentCall(NamedTuple):
    received_at: float
    request_body: Json
    response_body: Json


class FakeZendesk(FakeTracker):
    own_role = "admin"
    export_lag_seconds = 60.0
    max_exports_per_minute = 10
    max_updates_per_minute = 100

    def __init__(self, port: int = 0, seed: int = 0) -> None:
        super().__init__(port, seed)
        self.suspended_emails: set[str] = set()
        self._token_expiry_times: dict[str, float] = {}
        self._idempotent_calls: dict[str, IdempotentCall] = {}
        self._uploads: dict[str, tuple[str, bytes]] = {}

    def get_config(self) -> Json:
        return {"type": "zendesk", "url": self.url, "client_id": CLIENT_ID, "token_env": "TRACKER_TOKEN"}

    def get_endpoints(self) -> dict[str, Endpoint]:
        return {
            "POST /oauth/tokens": self._create_token,
            "GET /api/v2/users/me": self._get_own_user,
            "GET /api/v2/tickets": self._list_tickets,
            "POST /api/v2/tickets": self._create_ticket,
            "GET /api/v2/tickets/{id}": self._show_ticket,
            "PUT /api/v2/tickets/{id}": self._update_ticket,
            "GET /api/v2/tickets/{id}/comments": self._list_comments,
            "GET /api/v2/tickets/{id}/audits": self._list_audits,
            "GET /api/v2/incremental/tickets/cursor": self._export_tickets,
            "POST /api/v2/uploads": self._upload_file,
        }

    def authenticate(self, request: web.Request) -> None:
        expires_at = self._token_expiry_times.get(request.headers.get("Authorization", "").removeprefix("Bearer "), 0)
        if self.is_token_expired or (request.path != "/oauth/tokens" and expires_at <= self.get_time()):
            raise ApiError(401, {"error": "invalid_token"})

    async def _create_token(self, request: web.Request) -> web.Response:
        grant, token = await request.json(), secrets.token_hex(8)
        credentials = (grant["grant_type"], grant["client_id"], grant["client_secret"])
        if credentials != ("client_credentials", CLIENT_ID, self.token):
            raise ApiError(401, {"error": "invalid_client"})
        self._token_expiry_times[token] = self.get_time() + grant.get("expires_in", 1800)
        return web.json_response({"access_token": token, "token_type": "bearer"}, status=201)

    async def _get_own_user(self, request: web.Request) -> web.Response:
        return web.json_response({"user": {"id": BOT_ACCOUNT.id, "role": self.own_role}})

    async def _list_tickets(self, request: web.Request) -> web.Response:
        tickets = [t for t in self.tickets.values() if t.fields.get("external_id") == request.query["external_id"]]
        return web.json_response({"tickets": [_serialize_ticket(ticket) for ticket in tickets]})

    async def _create_ticket(self, request: web.Request) -> web.Response:
        fields, key = (await request.json())["ticket"], request.headers.get("Idempotency-Key", "")
        earlier_call = self._idempotent_calls.get(key)
        if key and earlier_call and self.get_time() - earlier_call.received_at < IDEMPOTENCY_WINDOW_SECONDS:
            if earlier_call.request_body != fields:
                raise ApiError(400, {"error": "IdempotentRequestError"})
            return web.json_response(earlier_call.response_body, status=201, headers={"x-idempotency-lookup": "hit"})
        requester = self._get_or_create_user(fields["requester"]) if "requester" in fields else BOT_ACCOUNT
        title, text = self._expand_placeholders(fields["subject"]), self._render_html(fields["comment"]["html_body"])
        stored_fields = {name: fields.get(name) for name in ("external_id", "priority", "via_followup_source_id")}
        body = {"ticket": _serialize_ticket(self.add_ticket(title, text, requester, **stored_fields))}
        self._idempotent_calls[key] = IdempotentCall(self.get_time(), fields, body)
        return web.json_response(body, status=201)

    def _get_or_create_user(self, requester: Json) -> Account:
        if requester["email"] in self.suspended_emails:
            raise _build_validation_error("Requester is suspended.")
        if not any(account.email == requester["email"] for account in self.accounts):
            self.accounts.append(Account(100 + len(self.accounts), requester["name"], "customer", requester["email"]))
        return next(account for account in self.accounts if account.email == requester["email"])

    async def _show_ticket(self, request: web.Request) -> web.Response:
        return web.json_response({"ticket": _serialize_ticket(self.get_ticket(request))})

    async def _update_ticket(self, request: web.Request) -> web.Response:
        ticket, fields = self.get_ticket(request), (await request.json())["ticket"]
        self.enforce_rate_limit("updates", self.max_updates_per_minute, 60)
        self.enforce_rate_limit(f"updates {ticket.id}", 30, 600)
        if ticket.status == "archived":
            raise _build_validation_error("Status: closed prevents ticket update")
        if fields.get("safe_update") and fields["updated_stamp"] != format_timestamp(ticket.update_times[-1]):
            raise ApiError(409, {"error": "UpdateConflict"})
        if "assignee_id" in fields:
            ticket.fields["assignee_id"] = fields["assignee_id"]
        if fields.get("status") == "solved" and not ticket.fields.get("assignee_id"):
            raise _build_validation_error("Assignee: is required when solving a ticket")
        if "status" in fields:
            self.set_status(ticket, "closed" if fields["status"] == "solved" else "open")
        events = []
        if body := fields.get("comment"):
            author = next(account for account in self.accounts if account.id == body.get("author_id", BOT_ACCOUNT.id))
            files = [self._uploads.pop(token) for token in body.get("uploads", ())]
            ticket.files += files
            comment = self.add_comment(ticket, self._render_html(body["html_body"]), author, body.get("public", True))
            comment.raw_body, comment.metadata = body["html_body"], fields.get("metadata", {})
            comment.file_names = [name for name, _ in files]
            events.append({"type": "Comment", "id": comment.id})
        return web.json_response({"ticket": _serialize_ticket(ticket), "audit": {"events": events}})

    async def _list_comments(self, request: web.Request) -> web.Response:
        comments, meta = self._paginate_comments(request)
        users = [{"id": c.author.id, "name": c.author.name, "role": ROLE_NAMES[c.author.role]} for c in comments]
        sideloads = {"users": users} if request.query.get("include") == "users" else {}
        return web.json_response({"comments": list(map(_serialize_comment, comments)), "meta": meta, **sideloads})

    async def _list_audits(self, request: web.Request) -> web.Response:
        comments, meta = self._paginate_comments(request)
        audits = [{"id": -comment.id, "metadata": {"custom": comment.metadata}} for comment in comments]
        return web.json_response({"audits": audits, "meta": meta})

    def _paginate_comments(self, request: web.Request) -> tuple[list[FakeComment], Json]:
        ticket = self.get_ticket(request)
        comments = [FakeComment(ticket.id, ticket.requester, ticket.text), *ticket.comments]
        start_index = int(request.query.get("page[after]", 0))
        end_index = start_index + min(int(request.query["page[size]"]), self.page_size)
        return comments[start_index:end_index], {"has_more": end_index < len(comments), "after_cursor": str(end_index)}

    async def _export_tickets(self, request: web.Request) -> web.Response:
        if self.own_role != "admin":
            raise ApiError(403, {"error": "Forbidden"})
        self.enforce_rate_limit("exports", self.max_exports_per_minute, 60)
        start_time = float(request.query.get("cursor") or request.query["start_time"])
        end_time = self.get_time() - self.export_lag_seconds
        tickets = [ticket for ticket in self.tickets.values() if start_time < ticket.update_times[-1] <= end_time]
        page = sorted(tickets, key=lambda ticket: ticket.update_times[-1])[: self.page_size * 10]
        return web.json_response(
            {
                "tickets": [_serialize_ticket(ticket) for ticket in page],
                "after_cursor": repr(page[-1].update_times[-1]) if page else None,
                "end_of_stream": len(page) == len(tickets),
            }
        )

    async def _upload_file(self, request: web.Request) -> web.Response:
        token = secrets.token_hex(8)
        self._uploads[token] = request.query["filename"], await request.read()
        return web.json_response({"upload": {"token": token}}, status=201)

    def _expand_placeholders(self, text: str) -> str:
        self.interpreted_markup += PLACEHOLDER_PATTERN.findall(text)
        return PLACEHOLDER_PATTERN.sub("", text)

    def _render_html(self, markup: str) -> str:
        segments = re.split(r"</?code>", markup.encode()[:MAX_COMMENT_BYTES].decode(errors="ignore"))
        segments[::2] = map(self._expand_placeholders, segments[::2])
        text = re.sub(r"<[^>]*>", "", re.sub(r"<br>|</p>(?=.)", "\n", re.sub(r"[ \n]+", " ", "".join(segments))))
        return html.unescape(text).replace("\xa0", " ")


def _build_validation_error(description: str) -> ApiError:
    return ApiError(422, {"error": "RecordInvalid", "details": {"base": [{"description": description}]}})


def _serialize_ticket(ticket: FakeTicket) -> Json:
    return {
        "id": ticket.id,
        "status": STATUS_NAMES[ticket.status],
        "requester_id": ticket.requester.id,
        "assignee_id": ticket.fields.get("assignee_id"),
        "updated_at": format_timestamp(ticket.update_times[-1]),
    }


def _serialize_comment(comment: FakeComment) -> Json:
    return {
        "id": comment.id,
        "audit_id": -comment.id,
        "author_id": comment.author.id,
        "public": comment.is_public,
        "html_body": comment.raw_body or html.escape(comment.text).replace("\n", "<br>"),
        "attachments": [{"file_name": name} for name in comment.file_names],
    }

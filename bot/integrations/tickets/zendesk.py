"""Zendesk Support, with OAuth client credentials."""

import asyncio
import html
from typing import Any

import aiohttp

from bot.desk.config.tracker import TrackerConfig
from bot.integrations.tickets.cursors import get_window_start
from bot.integrations.tickets.http import CredentialsRejectedError, Json, JsonClient
from bot.integrations.tickets.markup import convert_html_to_text, format_title, format_zendesk_html
from bot.integrations.tickets.protocol import (
    Changes,
    Comment,
    CommentDraft,
    RequestRejectedError,
    Ticket,
    TicketArchivedError,
    TicketDraft,
    TicketSnapshot,
    Tracker,
    TrackerError,
)

TOKEN_LIFETIME_SECONDS = 1800
CLOSED_STATUSES = ("solved", "closed")


class ZendeskTracker(Tracker):
    has_internal_comments = True
    accepts_attachments = True

    def __init__(self, config: TrackerConfig, token: str, session: aiohttp.ClientSession) -> None:
        """With `client_id`, `token` is the client's secret. Without it, `token` is an OAuth access token."""
        self._client = JsonClient(session, config.url, {} if config.client_id else {"Authorization": f"Bearer {token}"})
        self._oauth_client = JsonClient(session, config.url, {})
        self._client_id, self._client_secret = config.client_id, token
        self._token_lock = asyncio.Lock()

    async def check_access(self) -> None:
        user = (await self._request("GET", "/users/me"))["user"]
        if user["role"] != "admin":
            message = f"The Zendesk account has role {user['role']!r}. Listing changed tickets requires 'admin'."
            raise TrackerError(message, is_outcome_unknown=False)

    async def create_ticket(self, draft: TicketDraft) -> Ticket:
        url = html.escape(draft.thread_url)
        body = f'{format_zendesk_html(draft.text)}<p><a href="{url}">{url}</a></p>'
        fields: Json = {
            "subject": format_title(draft.title),
            "comment": {"html_body": body, "public": True},
            "external_id": draft.key,
            "priority": draft.priority,
        }
        optional_fields: Json = {}
        if draft.requester_email:
            optional_fields["requester"] = {"name": format_title(draft.requester_name), "email": draft.requester_email}
        if draft.previous_ticket_id:
            optional_fields["via_followup_source_id"] = int(draft.previous_ticket_id)
        try:
            return await self._post_ticket(fields | optional_fields, draft.key)
        except RequestRejectedError:  # The requester may be suspended, or the previous ticket deleted.
            if not optional_fields:
                raise
            return await self._post_ticket(fields, f"{draft.key}-minimal")

    async def find_ticket(self, key: str, created_after: float) -> Ticket | None:
        tickets = (await self._request("GET", "/tickets", params={"external_id": key}))["tickets"]
        return self._build_ticket(min(ticket["id"] for ticket in tickets)) if tickets else None

    async def add_comment(self, ticket_id: str, draft: CommentDraft) -> str:
        ticket = await self._get_ticket(ticket_id)
        if ticket["status"] == "closed":
            raise TicketArchivedError("The ticket is closed, and Zendesk accepts no further changes to it.")
        comment: Json = {"html_body": format_zendesk_html(draft.text), "public": not draft.is_internal}
        if draft.is_from_requester:
            comment["author_id"] = ticket["requester_id"]
        if file := draft.attachment:
            headers = {"Content-Type": file.media_type or "application/octet-stream"}
            options = {"params": {"filename": file.name}, "data": file.content, "headers": headers}
            comment["uploads"] = [(await self._request("POST", "/uploads", **options))["upload"]["token"]]
        fields = {
            "comment": comment,
            "metadata": {"switchboard": draft.key},
            "safe_update": True,  # If this request is processed late, after its retry, it fails with HTTP 409.
            "updated_stamp": ticket["updated_at"],
        }
        audit = (await self._request("PUT", f"/tickets/{ticket_id}", json={"ticket": fields}))["audit"]
        return next(str(event["id"]) for event in audit["events"] if event["type"] == "Comment")

    async def set_closed(self, ticket_id: str, is_closed: bool) -> None:
        ticket = await self._get_ticket(ticket_id)
        if (ticket["status"] in CLOSED_STATUSES) == is_closed:
            return
        if ticket["status"] == "closed":
            raise TicketArchivedError("The ticket is closed, and Zendesk cannot reopen it.")
        fields: Json = {"status": "solved" if is_closed else "open"}
        if is_closed and not ticket["assignee_id"]:  # Zendesk solves only assigned tickets.
            fields["assignee_id"] = (await self._request("GET", "/users/me"))["user"]["id"]
        await self._request("PUT", f"/tickets/{ticket_id}", json={"ticket": fields})

    async def read_ticket(self, ticket_id: str) -> TicketSnapshot:
        ticket = await self._get_ticket(ticket_id)
        comment_pages = await self._list_pages(f"/tickets/{ticket_id}/comments", include="users", sort="created_at")
        users_by_id = {user["id"]: user for page in comment_pages for user in page["users"]}
        keys_by_audit_id = {
            audit["id"]: (audit["metadata"].get("custom") or {}).get("switchboard", "")
            for page in await self._list_pages(f"/tickets/{ticket_id}/audits")
            for audit in page["audits"]
        }
        _description, *comments = (comment for page in comment_pages for comment in page["comments"])
        return TicketSnapshot(
            ticket["status"] in CLOSED_STATUSES,
            [_parse_comment(c, users_by_id.get(c["author_id"], {}), keys_by_audit_id[c["audit_id"]]) for c in comments],
        )

    async def list_changes(self, cursor: str) -> Changes:
        """Read one page of up to 1,000 tickets: the whole account may call the export only 10 times a minute."""
        if cursor.startswith("after "):
            params = {"cursor": cursor.removeprefix("after ")}
        else:
            cursor = cursor or f"{get_window_start(''):.0f}"
            params = {"start_time": cursor}
        page = await self._request("GET", "/incremental/tickets/cursor", params=params)
        next_cursor = f"after {page['after_cursor']}" if page["after_cursor"] else cursor
        # The export lists each change once, so its position identifies the version.
        return Changes({str(ticket["id"]): next_cursor for ticket in page["tickets"]}, next_cursor)

    async def _post_ticket(self, fields: Json, idempotency_key: str) -> Ticket:
        headers = {"Idempotency-Key": idempotency_key}
        try:
            response = await self._request("POST", "/tickets", json={"ticket": fields}, headers=headers)
        except RequestRejectedError as error:
            if "IdempotentRequestError" in error.response_text:
                raise TrackerError("An earlier attempt with different fields may have created the ticket.") from None
            raise
        return self._build_ticket(response["ticket"]["id"])

    async def _get_ticket(self, ticket_id: str) -> Any:
        return (await self._request("GET", f"/tickets/{ticket_id}"))["ticket"]

    async def _list_pages(self, path: str, **filters: str) -> list[Json]:
        params = {**filters, "page[size]": "100"}
        pages = [await self._request("GET", path, params=params)]
        while pages[-1]["meta"]["has_more"]:
            params["page[after]"] = pages[-1]["meta"]["after_cursor"]
            pages.append(await self._request("GET", path, params=params))
        return pages

    async def _request(self, method: str, path: str, **options: Any) -> Any:
        if "Authorization" not in self._client.headers:
            await self._renew_token(None)
        authorization = self._client.headers["Authorization"]
        try:
            return await self._client.request(method, f"/api/v2{path}", **options)
        except CredentialsRejectedError:
            if not self._client_id:
                raise
        await self._renew_token(authorization)
        return await self._client.request(method, f"/api/v2{path}", **options)

    async def _renew_token(self, expired_authorization: str | None) -> None:
        async with self._token_lock:
            if self._client.headers.get("Authorization") != expired_authorization:
                return  # A concurrent call renewed it.
            grant = {
                "grant_type": "client_credentials",
                "client_id": self._client_id,
                "client_secret": self._client_secret,
                "scope": "read write",
                "expires_in": TOKEN_LIFETIME_SECONDS,
            }
            try:
                response = await self._oauth_client.request("POST", "/oauth/tokens", json=grant)
            except RequestRejectedError as error:
                message = f"{error} Check `url` and `client_id`, and allow the client the scopes read and write."
                raise TrackerError(message, is_outcome_unknown=False) from None
            self._client.headers["Authorization"] = f"Bearer {response['access_token']}"

    def _build_ticket(self, ticket_id: int) -> Ticket:
        return Ticket(str(ticket_id), f"#{ticket_id}", f"{self._client.base_url}/agent/tickets/{ticket_id}")


def _parse_comment(comment: Json, author: Json, key: str) -> Comment:
    file_lines = [f"[{file['file_name']}]" for file in comment["attachments"]]
    return Comment(
        id=str(comment["id"]),
        author_name=author.get("name", ""),
        text="\n".join([convert_html_to_text(comment["html_body"]), *file_lines]),
        key=key,
        is_internal=not comment["public"],
        is_from_staff=author.get("role") in ("agent", "admin") and comment["author_id"] > 0,  # The system user is -1.
    )

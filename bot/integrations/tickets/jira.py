"""Jira Cloud. With `service_desk`, tickets are Service Management requests, which have internal comments."""

import json
import os
import re
from base64 import b64encode
from typing import Any

import aiohttp

from bot.desk.config.tracker import TrackerConfig
from bot.integrations.tickets.cursors import OVERLAP_SECONDS, advance_cursor, get_window_start
from bot.integrations.tickets.http import CredentialsRejectedError, Json, JsonClient
from bot.integrations.tickets.markup import build_adf_document, convert_html_to_text, format_title, format_wiki_markup
from bot.integrations.tickets.protocol import (
    Attachment,
    Changes,
    Comment,
    CommentDraft,
    RequestRejectedError,
    Ticket,
    TicketArchivedError,
    TicketDraft,
    TicketSnapshot,
    Tracker,
)

PLATFORM_API = "/rest/api/3"
SERVICE_DESK_API = "/rest/servicedeskapi"
KEY_LABEL = "Switchboard key: "
KEY_FOOTER_PATTERN = re.compile(rf"\n{KEY_LABEL}(\S+)\Z")
PRIORITY_NAMES = {"urgent": "Highest", "high": "High", "normal": "Medium", "low": "Low"}
SUCCESS_NAME_PATTERN = re.compile(r"(?i)^(done|resolved?|completed?|fixed)\b")  # Not "Canceled" or "Won't do".


class JiraClient(JsonClient):
    def check_response(self, response: aiohttp.ClientResponse, text: str, operation: str) -> None:
        # With an expired token, Jira serves the call anonymously: a search is empty, and an issue is not found.
        if response.headers.get("X-Seraph-LoginReason", "").startswith("AUTHENTICAT"):
            raise CredentialsRejectedError
        super().check_response(response, text, operation)


class JiraTracker(Tracker):
    accepts_attachments = True
    search_lag_seconds = 240

    def __init__(self, config: TrackerConfig, token: str, session: aiohttp.ClientSession) -> None:
        credentials = f"{os.environ[config.user_env].strip()}:{token}" if config.user_env else token
        headers = {"Authorization": f"Basic {b64encode(credentials.encode()).decode()}"}
        self._client = JiraClient(session, config.api_url or config.url, headers)
        self._config = config
        self._own_account_id = ""
        self.has_internal_comments = bool(config.service_desk)

    async def check_access(self) -> None:
        await self._fetch_own_account_id()
        await self._client.request("GET", f"{PLATFORM_API}/project/{self._config.project}")
        if self._config.service_desk:
            await self._get_request_type_id()

    async def create_ticket(self, draft: TicketDraft) -> Ticket:
        create = self._create_request if self._config.service_desk else self._create_issue
        try:
            return await create(draft, {"priority": {"name": PRIORITY_NAMES[draft.priority]}})
        except RequestRejectedError:  # The form may lack the field, or the site may name its priorities differently.
            return await create(draft, {})

    async def find_ticket(self, key: str, created_after: float) -> Ticket | None:
        await self._fetch_own_account_id()  # An empty result causes a resend, so the token is verified first.
        condition = f"created >= {(created_after - OVERLAP_SECONDS) * 1000:.0f} ORDER BY created ASC"
        for issue in await self._search_issues(condition, "description"):
            if KEY_LABEL + key in json.dumps(issue["fields"]["description"]):
                return self._build_ticket(issue["id"], issue["key"])
        return None

    async def add_comment(self, ticket_id: str, draft: CommentDraft) -> str:
        if draft.attachment:
            await self._attach_file(ticket_id, draft.key, draft.attachment)
        if draft.is_internal:  # Only this call is documented to keep a comment internal, and it takes no properties.
            path = f"{SERVICE_DESK_API}/request/{ticket_id}/comment"
            fields: Json = {"body": f"{format_wiki_markup(draft.text)}\n{KEY_LABEL}{draft.key}", "public": False}
        else:
            path = f"{PLATFORM_API}/issue/{ticket_id}/comment"
            properties = [{"key": "switchboard", "value": {"key": draft.key}}]
            fields = {"body": build_adf_document(draft.text), "properties": properties}
        return str((await self._client.request("POST", path, json=fields))["id"])

    async def set_closed(self, ticket_id: str, is_closed: bool) -> None:
        if _is_done((await self._get_fields(ticket_id, "status"))["status"]) == is_closed:
            return
        path = f"{PLATFORM_API}/issue/{ticket_id}/transitions"
        offered = (await self._client.request("GET", path, params={"expand": "transitions.fields"}))["transitions"]
        candidates = [transition for transition in offered if _is_done(transition["to"]) == is_closed]
        if not candidates and is_closed:
            raise RequestRejectedError("The workflow offers this account no transition to a done status.")
        if not candidates:
            raise TicketArchivedError("The workflow offers this account no transition that reopens the ticket.")
        transition = max(candidates, key=lambda candidate: _has_success_name(candidate["to"]))
        body: Json = {"transition": {"id": transition["id"]}}
        if is_closed and (resolutions := transition.get("fields", {}).get("resolution", {}).get("allowedValues")):
            body["fields"] = {"resolution": {"id": max(resolutions, key=_has_success_name)["id"]}}
        await self._client.request("POST", path, json=body)

    async def read_ticket(self, ticket_id: str) -> TicketSnapshot:
        own_id = self._own_account_id or await self._fetch_own_account_id()
        fields = await self._get_fields(ticket_id, "status,reporter")
        # In Service Management the reporter is the customer, even if they have a full account.
        customer_id = (fields.get("reporter") or {}).get("accountId", "") if self._config.service_desk else None
        comments: list[Json] = []
        while True:
            params = {"orderBy": "created", "startAt": len(comments), "expand": "properties,renderedBody"}
            page = await self._client.request("GET", f"{PLATFORM_API}/issue/{ticket_id}/comment", params=params)
            comments += page["comments"]
            if not page["comments"] or len(comments) >= page["total"]:
                break
        return TicketSnapshot(_is_done(fields["status"]), [_parse_comment(c, own_id, customer_id) for c in comments])

    async def list_changes(self, cursor: str) -> Changes:
        condition = f"updated >= {get_window_start(cursor) * 1000:.0f} ORDER BY updated DESC"
        versions = {i["id"]: i["fields"]["updated"] for i in await self._search_issues(condition, "updated")}
        if not versions:
            await self._fetch_own_account_id()
        return Changes(versions, advance_cursor(cursor, versions.values()))

    async def _create_issue(self, draft: TicketDraft, optional_fields: Json) -> Ticket:
        fields = {
            "project": {"key": self._config.project},
            "issuetype": {"name": self._config.issue_type},
            "summary": format_title(draft.title),
            "description": build_adf_document(f"{draft.text}\n\n{KEY_LABEL}{draft.key}", draft.thread_url),
        }
        issue = await self._client.request("POST", f"{PLATFORM_API}/issue", json={"fields": fields | optional_fields})
        return self._build_ticket(issue["id"], issue["key"])

    async def _create_request(self, draft: TicketDraft, optional_fields: Json) -> Ticket:
        description = f"{format_wiki_markup(draft.text)}\n[{draft.thread_url}]\n{KEY_LABEL}{draft.key}"
        body = {
            "serviceDeskId": str(self._config.service_desk),
            "requestTypeId": await self._get_request_type_id(),
            "requestFieldValues": {"summary": format_title(draft.title), "description": description} | optional_fields,
        }
        path = f"{SERVICE_DESK_API}/request"
        account_id = await self._find_account_id(draft.requester_email)
        try:
            on_behalf_of = {"raiseOnBehalfOf": account_id} if account_id else {}
            request = await self._client.request("POST", path, json=body | on_behalf_of)
        except RequestRejectedError:
            if not account_id:
                raise
            request = await self._client.request("POST", path, json=body)  # They may not be a customer of this desk.
        return self._build_ticket(request["issueId"], request["issueKey"])

    async def _get_request_type_id(self) -> str:
        path = f"{SERVICE_DESK_API}/servicedesk/{self._config.service_desk}/requesttype"
        if self._config.request_type:
            return str((await self._client.request("GET", f"{path}/{self._config.request_type}"))["id"])
        request_types = (await self._client.request("GET", path))["values"]
        if not request_types:
            raise RequestRejectedError(f"Service desk {self._config.service_desk} has no request type. Create one.")
        return str(request_types[0]["id"])

    async def _find_account_id(self, email: str) -> str | None:
        """The search matches prefixes, and a user may hide their address, so only a single match is trusted."""
        path = f"{PLATFORM_API}/user/search"
        users = await self._client.request("GET", path, params={"query": email}) if email else []
        matches = [user for user in users if (user.get("emailAddress") or email).lower() == email.lower()]
        return str(matches[0]["accountId"]) if len(matches) == 1 else None

    async def _attach_file(self, ticket_id: str, key: str, attachment: Attachment) -> None:
        """The key in the file name lets a retry skip an upload that succeeded."""
        prefix = f"{key[:8]}-"
        existing_files = (await self._get_fields(ticket_id, "attachment")).get("attachment")
        if existing_files is None:
            raise RequestRejectedError("Attachments are disabled in this project.")
        if not any(file["filename"].startswith(prefix) for file in existing_files):
            form = aiohttp.FormData(quote_fields=False)
            form.add_field("file", attachment.content, filename=prefix + " ".join(attachment.name.split()))
            path = f"{PLATFORM_API}/issue/{ticket_id}/attachments"
            await self._client.request("POST", path, data=form, headers={"X-Atlassian-Token": "no-check"})

    async def _fetch_own_account_id(self) -> str:
        self._own_account_id = str((await self._client.request("GET", f"{PLATFORM_API}/myself"))["accountId"])
        return self._own_account_id

    async def _get_fields(self, ticket_id: str, names: str) -> Any:
        issue = await self._client.request("GET", f"{PLATFORM_API}/issue/{ticket_id}", params={"fields": names})
        return issue.get("fields", {})

    async def _search_issues(self, condition: str, field_name: str) -> list[Json]:
        query = {"jql": f'project = "{self._config.project}" AND {condition}', "fields": [field_name]}
        issues: list[Json] = []
        while True:
            page = await self._client.request("POST", f"{PLATFORM_API}/search/jql", json=query | {"maxResults": 100})
            issues += page["issues"]
            if not page.get("nextPageToken"):
                return issues
            query["nextPageToken"] = page["nextPageToken"]

    def _build_ticket(self, issue_id: str, issue_key: str) -> Ticket:
        return Ticket(issue_id, issue_key, f"{str(self._config.url).rstrip('/')}/browse/{issue_key}")


def _is_done(status: Json) -> bool:
    return bool(status["statusCategory"]["key"] == "done")


def _has_success_name(status_or_resolution: Json) -> bool:
    return bool(SUCCESS_NAME_PATTERN.match(status_or_resolution.get("name", "")))


def _parse_comment(comment: Json, own_account_id: str, customer_id: str | None) -> Comment:
    """`customer_id` is None outside Service Management. Inside it, a comment with no `jsdPublic` counts as internal."""
    author, text = comment.get("author") or {}, convert_html_to_text(comment["renderedBody"])
    is_own_account = author.get("accountId") == own_account_id
    keys = [entry["value"]["key"] for entry in comment.get("properties", ()) if entry["key"] == "switchboard"]
    keys += KEY_FOOTER_PATTERN.findall(text)
    is_agent = author.get("accountType") == "atlassian" and author.get("accountId") != customer_id
    return Comment(
        id=comment["id"],
        author_name=author.get("displayName", ""),
        text=text,
        key=keys[0] if keys and is_own_account else "",
        is_internal=not comment.get("jsdPublic", customer_id is None) or bool(comment.get("visibility")),
        is_from_staff=is_agent or is_own_account,
    )

"""Fake Jira Cloud with project IT, which is also service desk 1."""

import html
import json
import re
from base64 import b64encode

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

MAX_SUMMARY_LENGTH = 255
MAX_BODY_LENGTH = 32_767
JQL_PATTERN = re.compile(r'project = "?IT"? AND (created|updated) >= (\d{13}) ORDER BY \1 (ASC|DESC)')
ACCOUNT_TYPES = {"agent": "atlassian", "customer": "customer", "automation": "app"}
RESOLUTION_FIELD = {"required": True, "allowedValues": [{"id": "2", "name": "Won't Do"}, {"id": "1", "name": "Done"}]}
TRANSITIONS_BY_STATUS: dict[str, list[Json]] = {
    "open": [
        {"id": "21", "to": {"name": "In Progress", "statusCategory": {"key": "indeterminate"}}},
        {"id": "41", "to": {"name": "Canceled", "statusCategory": {"key": "done"}}},
        {
            "id": "31",
            "to": {"name": "Done", "statusCategory": {"key": "done"}},
            "fields": {"resolution": RESOLUTION_FIELD},
        },
    ],
    "closed": [{"id": "11", "to": {"name": "To Do", "statusCategory": {"key": "new"}}}],
    "archived": [],
}


class FakeJira(FakeTracker):
    token = "bot@example.com:tracker-token"
    is_service_desk = False
    has_priority_field = True
    sends_login_reason = True
    search_lag_seconds = 0.0

    def get_config(self) -> Json:
        config = {"type": "jira", "url": self.url, "project": "IT", "token_env": "TRACKER_TOKEN"}
        return config | ({"service_desk": 1} if self.is_service_desk else {})

    def get_endpoints(self) -> dict[str, Endpoint]:
        return {
            "GET /rest/api/3/myself": self._get_own_account,
            "GET /rest/api/3/project/IT": self._get_project,
            "GET /rest/api/3/user/search": self._search_users,
            "POST /rest/api/3/search/jql": self._search_issues,
            "POST /rest/api/3/issue": self._create_issue,
            "GET /rest/api/3/issue/{id}": self._get_issue,
            "GET /rest/api/3/issue/{id}/comment": self._list_comments,
            "POST /rest/api/3/issue/{id}/comment": self._create_comment,
            "GET /rest/api/3/issue/{id}/transitions": self._list_transitions,
            "POST /rest/api/3/issue/{id}/transitions": self._apply_transition,
            "POST /rest/api/3/issue/{id}/attachments": self._attach_file,
            "GET /rest/servicedeskapi/servicedesk/1/requesttype": self._list_request_types,
            "GET /rest/servicedeskapi/servicedesk/1/requesttype/5": self._get_request_type,
            "POST /rest/servicedeskapi/request": self._create_request,
            "POST /rest/servicedeskapi/request/{id}/comment": self._create_request_comment,
        }

    def authenticate(self, request: web.Request) -> None:
        expected_authorization = f"Basic {b64encode(self.token.encode()).decode()}"
        if self.is_token_expired or request.headers.get("Authorization") != expected_authorization:
            # Jira serves the call as an anonymous user, who sees nothing.
            headers = {"X-Seraph-LoginReason": "AUTHENTICATED_FAILED"} if self.sends_login_reason else {}
            if request.path.endswith("/search/jql"):
                raise ApiError(200, {"issues": [], "isLast": True}, headers)
            raise ApiError(404 if "id" in request.match_info else 401, {"errorMessages": ["Not found"]}, headers)
        if request.method == "POST" and (issue_id := request.match_info.get("id")):
            self.enforce_rate_limit(f"burst {issue_id}", 20, 2)
            self.enforce_rate_limit(f"sustained {issue_id}", 100, 30)

    async def _get_own_account(self, request: web.Request) -> web.Response:
        return web.json_response(_serialize_account(BOT_ACCOUNT))

    async def _get_project(self, request: web.Request) -> web.Response:
        return web.json_response({"key": "IT"})

    async def _list_request_types(self, request: web.Request) -> web.Response:
        return web.json_response({"values": [{"id": "5"}]})

    async def _get_request_type(self, request: web.Request) -> web.Response:
        return web.json_response({"id": "5"})

    async def _search_users(self, request: web.Request) -> web.Response:
        accounts = [account for account in self.accounts if account.email.startswith(request.query["query"])]
        return web.json_response([_serialize_account(account) for account in accounts])

    async def _search_issues(self, request: web.Request) -> web.Response:
        query = await request.json()
        if not (jql := JQL_PATTERN.fullmatch(query["jql"])):
            raise _build_field_error("jql")
        indexed_until, matches = self.get_time() - self.search_lag_seconds, []
        for ticket in self.tickets.values():
            if indexed_times := [timestamp for timestamp in ticket.update_times if timestamp <= indexed_until]:
                sort_time = indexed_times[0 if jql[1] == "created" else -1]
                if sort_time * 1000 >= int(jql[2]):
                    matches.append((sort_time, _serialize_issue(ticket, query.get("fields", ()), indexed_times[-1])))
        matches.sort(key=lambda match: match[0], reverse=jql[3] == "DESC")
        start_index = int(query.get("nextPageToken", 0))
        end_index = start_index + min(query.get("maxResults", 50), self.page_size)
        page = {"issues": [issue for _, issue in matches[start_index:end_index]], "isLast": end_index >= len(matches)}
        return web.json_response(page | ({} if page["isLast"] else {"nextPageToken": str(end_index)}))

    async def _create_issue(self, request: web.Request) -> web.Response:
        fields = (await request.json())["fields"]
        if fields["project"] != {"key": "IT"} or fields["issuetype"] != {"name": "Task"}:
            raise _build_field_error("issuetype")
        ticket = self._add_issue(fields, self._render_adf(fields["description"]), BOT_ACCOUNT)
        return web.json_response({"id": str(ticket.id), "key": f"IT-{ticket.id}"}, status=201)

    async def _create_request(self, request: web.Request) -> web.Response:
        body = await request.json()
        accounts = {_serialize_account(account)["accountId"]: account for account in self.accounts}
        requester = accounts.get(body["raiseOnBehalfOf"]) if "raiseOnBehalfOf" in body else BOT_ACCOUNT
        if not requester or (body["serviceDeskId"], body["requestTypeId"]) != ("1", "5"):
            raise ApiError(400, {"errorMessage": "The request is not valid."})
        fields = body["requestFieldValues"]
        ticket = self._add_issue(fields, self._render_wiki_markup(fields["description"]), requester)
        return web.json_response({"issueId": str(ticket.id), "issueKey": f"IT-{ticket.id}"}, status=201)

    def _add_issue(self, fields: Json, text: str, requester: Account) -> FakeTicket:
        summary = fields["summary"]
        if "\n" in summary or not 0 < len(summary.encode("utf-16-le")) // 2 <= MAX_SUMMARY_LENGTH:
            raise _build_field_error("summary")
        if "priority" in fields and not self.has_priority_field:
            raise _build_field_error("priority")
        return self.add_ticket(summary, text, requester, priority=fields.get("priority", {}).get("name"))

    async def _get_issue(self, request: web.Request) -> web.Response:
        ticket = self.get_ticket(request)
        return web.json_response(_serialize_issue(ticket, request.query["fields"].split(","), ticket.update_times[-1]))

    async def _list_comments(self, request: web.Request) -> web.Response:
        comments, start_index = self.get_ticket(request).comments, int(request.query.get("startAt", 0))
        expanded = request.query.get("expand", "").split(",")
        page = [self._serialize_comment(comment, expanded) for comment in comments[start_index:][: self.page_size]]
        return web.json_response({"startAt": start_index, "total": len(comments), "comments": page})

    async def _create_comment(self, request: web.Request) -> web.Response:
        body = await request.json()
        properties = {entry["key"]: entry["value"] for entry in body.get("properties", ())}
        text = self._render_adf(body["body"])
        comment = self.add_comment(self.get_ticket(request), text, BOT_ACCOUNT, metadata=properties)
        return web.json_response(self._serialize_comment(comment, []), status=201)

    async def _create_request_comment(self, request: web.Request) -> web.Response:
        body = await request.json()
        if not self.is_service_desk:
            raise ApiError(404, {"errorMessage": "The request does not exist."})
        text = self._render_wiki_markup(body["body"])
        comment = self.add_comment(self.get_ticket(request), text, BOT_ACCOUNT, body["public"])
        return web.json_response({"id": str(comment.id), "public": comment.is_public}, status=201)

    async def _list_transitions(self, request: web.Request) -> web.Response:
        return web.json_response({"transitions": TRANSITIONS_BY_STATUS[self.get_ticket(request).status]})

    async def _apply_transition(self, request: web.Request) -> web.Response:
        ticket, body = self.get_ticket(request), await request.json()
        offered = {transition["id"]: transition for transition in TRANSITIONS_BY_STATUS[ticket.status]}
        if not (transition := offered.get(body["transition"]["id"])):
            raise _build_field_error("transition")
        if transition.get("fields", {}).keys() != body.get("fields", {}).keys():
            raise _build_field_error("resolution")
        ticket.fields |= {"status_name": transition["to"]["name"], **body.get("fields", {})}
        self.set_status(ticket, "closed" if transition["to"]["statusCategory"]["key"] == "done" else "open")
        return web.Response(status=204)

    async def _attach_file(self, request: web.Request) -> web.Response:
        file = (await request.post())["file"]
        if request.headers.get("X-Atlassian-Token") != "no-check" or not isinstance(file, web.FileField):
            raise ApiError(403, {"errorMessages": ["XSRF check failed"]})
        if not file.file.closed:  # aiohttp closes the upload with the request, so a late write finds nothing.
            self.get_ticket(request).files.append((file.filename, file.file.read()))
        return web.json_response([{"filename": file.filename}])

    def _render_adf(self, node: Json) -> str:
        if len(json.dumps(node, ensure_ascii=False)) > MAX_BODY_LENGTH or node.get("text") == "":
            raise _build_field_error("body")
        if node["type"] == "mention":
            self.interpreted_markup.append(node["attrs"]["id"])
        separator = "\n" if node["type"] == "doc" else ""
        children = separator.join(map(self._render_adf, node.get("content", ())))
        return "\n" if node["type"] == "hardBreak" else node.get("text", children)

    def _render_wiki_markup(self, markup: str) -> str:
        if len(markup) > MAX_BODY_LENGTH:
            raise _build_field_error("body")
        segments = re.split(r"(?i)\{noformat\}", markup)
        self.interpreted_markup += re.findall(r"\[~[^\]]*\]|\{\w+[^}]*\}|![^!\s]+!", "".join(segments[::2]))
        return "\n".join(filter(None, (segment.strip("\n") for segment in segments)))

    def _serialize_comment(self, comment: FakeComment, expanded: list[str]) -> Json:
        lines = html.escape(comment.text).replace("  ", "&nbsp; ").split("\n")
        expansions = {
            "renderedBody": comment.raw_body or "<p>{}</p>".format("<br/>\n".join(lines)),
            "properties": [{"key": key, "value": value} for key, value in comment.metadata.items()],
        }
        is_restricted = not (comment.is_public or self.is_service_desk)
        return {
            "id": str(comment.id),
            "author": _serialize_account(comment.author),
            "jsdPublic": comment.is_public or not self.is_service_desk,
            **({"visibility": {"type": "role", "value": "Administrators"}} if is_restricted else {}),
            **{name: value for name, value in expansions.items() if name in expanded},
        }


def _build_field_error(field_name: str) -> ApiError:
    return ApiError(400, {"errorMessages": [], "errors": {field_name: "The value is not valid."}})


def _serialize_account(account: Account) -> Json:
    return {
        "accountId": f"account:{account.id}",
        "accountType": ACCOUNT_TYPES[account.role],
        "displayName": account.name,
        "emailAddress": account.email,
    }


def _serialize_issue(ticket: FakeTicket, field_names: list[str], updated_at: float) -> Json:
    paragraph = {"type": "paragraph", "content": [{"type": "text", "text": ticket.text}]}
    fields = {
        "status": {"statusCategory": {"key": "new" if ticket.status == "open" else "done"}},
        "updated": format_timestamp(updated_at, "milliseconds").replace("Z", "+0000"),
        "description": {"type": "doc", "version": 1, "content": [paragraph]},
        "reporter": _serialize_account(ticket.requester),
        "attachment": [{"filename": name} for name, _ in ticket.files],
    }
    return {"id": str(ticket.id), "key": f"IT-{ticket.id}", "fields": {name: fields[name] for name in field_names}}

"""The HTTP routes of the sandbox's web UI: static files, the state stream and user actions."""

import asyncio
import json
from base64 import b64decode
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path

from aiohttp import web
from markdown_it.tree import SyntaxTreeNode

from bot.sandbox.loopback import Json
from bot.sandbox.slack.blocks import iterate_controls
from bot.sandbox.slack.delivery import NotAcknowledgedError
from bot.sandbox.slack.directory import BOT_USER_ID, Channel
from bot.sandbox.slack.user_actions import UserActions
from bot.sandbox.slack.validation import MARKDOWN_PARSER, MAX_SPLIT_TEXT_LENGTH, SlackError

STATIC_DIRECTORY = Path(__file__).with_name("static")
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
# Explicit, because the system MIME table maps JavaScript to text/plain on some machines.
CONTENT_TYPE_BY_SUFFIX = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
SAFE_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
MAX_DISPLAYED_MESSAGES = 100  # per channel and per thread
FRAME_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class Suggestion:
    """A sample message that one click sends. `hint` describes the expected result."""

    label: str
    user: str
    channel: str
    text: str
    hint: str = ""


@dataclass
class PageSettings:
    """What the page shows besides the workspace. The page updates when a field changes."""

    banner: str = ""
    error: str = ""
    suggestions: list[Suggestion] = field(default_factory=list)
    queue_channel_ids: list[str] = field(default_factory=list)  # Tabs beside #support.


class WebUi:
    def __init__(self, user_actions: UserActions, settings: PageSettings) -> None:
        self._user_actions, self._settings = user_actions, settings
        self._client_ids: dict[str, str] = {}  # By user id: the browser tab that last acted as that user.

    def build_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._serve_static_file),
            web.get("/archives/{channel}/{message}", self._serve_static_file),
            web.get("/static/{name}", self._serve_static_file),
            web.get("/page/state", self._stream_state),
            web.get("/page/files/{file}", self._serve_uploaded_file),
            web.post("/page/{action}", self._handle_action),
        ]

    async def _serve_static_file(self, request: web.Request) -> web.FileResponse:
        path = STATIC_DIRECTORY / request.match_info.get("name", "index.html")
        if path not in STATIC_DIRECTORY.iterdir() or path.suffix not in CONTENT_TYPE_BY_SUFFIX:
            raise web.HTTPNotFound
        return web.FileResponse(
            path, headers={**RESPONSE_HEADERS, "Content-Type": f"{CONTENT_TYPE_BY_SUFFIX[path.suffix]}; charset=utf-8"}
        )

    async def _serve_uploaded_file(self, request: web.Request) -> web.Response:
        if not (file := self._user_actions.files.get(request.match_info["file"])):
            raise web.HTTPNotFound
        # Serve other types as downloads, so that uploaded HTML cannot run in this origin.
        kind = file.info["mimetype"] if file.info["mimetype"] in SAFE_IMAGE_TYPES else "application/octet-stream"
        return web.Response(body=file.content, content_type=kind, headers=RESPONSE_HEADERS)

    async def _stream_state(self, request: web.Request) -> web.StreamResponse:
        stream = web.StreamResponse(headers={**RESPONSE_HEADERS, "Content-Type": "text/event-stream"})
        await stream.prepare(request)
        sent_version: object = None

        def get_version() -> object:
            return self._user_actions.change_notifier.version, asdict(self._settings)

        def has_changed() -> bool:
            return get_version() != sent_version or not request.transport

        with suppress(ConnectionError):
            while request.transport:
                sent_version = get_version()
                await stream.write(f"retry: 1000\ndata: {json.dumps(self._build_state())}\n\n".encode())
                await asyncio.sleep(FRAME_INTERVAL_SECONDS)
                await self._user_actions.change_notifier.wait_until(has_changed)
        return stream

    async def _handle_action(self, request: web.Request) -> web.Response:
        try:
            return web.json_response(
                await self._perform_action(request.match_info["action"], await request.json()) or {}
            )
        except (LookupError, ValueError, TypeError, NotAcknowledgedError, SlackError) as error:
            return web.json_response({"error": str(error)}, status=400)

    async def _perform_action(self, action: str, payload: Json) -> Json | None:
        user_actions, user = self._user_actions, self._user_actions.users[payload["user"]].id
        if action in ("send", "activate"):
            self._client_ids[user] = payload.get("client_id", "")
        match action:
            case "send":
                await self._send_message(
                    user, payload["channel"], payload["text"], payload.get("thread_ts"), payload.get("files", {})
                )
            case "activate":
                surface = self._find_surface(user, payload)
                for block, control in iterate_controls(surface or {}):
                    if surface and [block["block_id"], control["action_id"]] == payload["control"]:
                        await user_actions.activate_control(user, surface, block, control, payload.get("value"))
                        return None
                raise LookupError("The control no longer exists because its message or view was updated. Try again.")
            case "submit":
                values = {
                    block_id: _decode_files(value) if isinstance(value, dict) else value
                    for block_id, value in payload["values"].items()
                }
                return {"errors": await user_actions.submit_form(user, values)}
            case "close":
                user_actions.close_form(user)
            case "home":
                await user_actions.open_home(user)
            case _:
                raise web.HTTPNotFound
        return None

    async def _send_message(
        self, user: str, channel: str, text: str, thread_ts: str | None, files: dict[str, str]
    ) -> None:
        if len(text) > MAX_SPLIT_TEXT_LENGTH:
            raise ValueError(f"The message exceeds {MAX_SPLIT_TEXT_LENGTH:,} characters. Attach the rest as a file.")
        is_command = text.startswith("/") and text.split()[0][1:].isidentifier() and not files
        if is_command and thread_ts:
            raise ValueError("Slash commands do not work in threads. Use the box at the bottom of the channel.")
        if is_command:
            await self._user_actions.run_command(user, channel, text)
        else:
            await self._user_actions.send_message(
                user, channel, text, thread_ts, files=_decode_files(files), wait=False
            )

    def _find_surface(self, user: str, payload: Json) -> Json | None:
        if "view" in payload:
            return (
                self._user_actions.get_home_view(user)
                if payload["view"] == "home"
                else self._user_actions.get_form(user)
            )
        return self._user_actions.ephemeral_messages_by_user[user].get(
            payload["ts"]
        ) or self._user_actions.get_current_message(payload)

    def _build_state(self) -> Json:
        user_actions = self._user_actions
        users = [
            {"id": user.id, "name": user.name, "dm": user_actions.open_dm(user.id) if user.id != BOT_USER_ID else None}
            for user in user_actions.users.values()
        ]
        return {
            "url": user_actions.url,
            "bot": BOT_USER_ID,
            **asdict(self._settings),
            "client_ids": self._client_ids,
            "users": {user["id"]: user for user in users},
            "channels": {channel.id: _build_channel_state(channel) for channel in user_actions.channels.values()},
            "ephemerals": {
                user: list(map(_add_markdown_trees, user_actions.get_ephemeral_messages(user)))
                for user in user_actions.ephemeral_messages_by_user
            },
            "forms": {user: _add_markdown_trees(form) for user, form in user_actions.forms.items()},
            "homes": {user: _add_markdown_trees(view) for user, view in user_actions.home_views.items()},
        }


def _decode_files(files: dict[str, str]) -> dict[str, bytes]:
    return {name: b64decode(content) for name, content in files.items()}


def _build_channel_state(channel: Channel) -> Json:
    def get_latest_messages(index: list[str]) -> list[Json]:
        return [_add_markdown_trees(channel.messages[ts]) for ts in index[-MAX_DISPLAYED_MESSAGES:]]

    messages = get_latest_messages(channel.top_level)
    return {
        "name": channel.name,
        "kind": channel.kind,
        "members": sorted(channel.members),
        "messages": messages,
        "threads": {message["ts"]: get_latest_messages(channel.threads.get(message["ts"], [])) for message in messages},
    }


def _add_markdown_trees(message: Json) -> Json:
    blocks = [
        {**block, "tree": _parse_markdown_tree(block["text"])} if block["type"] == "markdown" else block
        for block in message.get("blocks", ())
    ]
    return {**message, "blocks": blocks}


@lru_cache(maxsize=1024)
def _parse_markdown_tree(text: str) -> Json:
    """Parse Markdown into a tree from which the browser builds DOM nodes, so that no HTML is sent."""

    def convert(node: SyntaxTreeNode) -> Json:
        children = [convert(child) for child in node.children]
        if node.is_root:
            return {"type": "root", "children": children}
        content = "" if children else node.content
        return {"type": node.type, "tag": node.tag, "attrs": node.attrs, "text": content, "children": children}

    return convert(SyntaxTreeNode(MARKDOWN_PARSER.parse(text)))

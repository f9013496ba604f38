"""What the fake trackers share: tickets, a clock, rate limits, injected faults, and the actions of tracker users."""

import asyncio
import math
import re
import time
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count
from random import Random
from typing import Any, Literal, NamedTuple, Self

from aiohttp import web

from bot.sandbox.loopback import Json, start_loopback_server

Endpoint = Callable[[web.Request], Awaitable[web.Response]]
# "lost_reply": the call is applied, then the connection drops. "error_after_write": it is applied, then HTTP 502.
# "late_write": HTTP 504 at once, and the call is applied `late_write_seconds` later.
FaultKind = Literal["unavailable", "rate_limited", "lost_reply", "error_after_write", "late_write"]
FAULT_KINDS: tuple[FaultKind, ...] = ("unavailable", "rate_limited", "lost_reply", "error_after_write", "late_write")


class Account(NamedTuple):
    id: int
    name: str
    role: Literal["agent", "customer", "automation"]
    email: str = ""


BOT_ACCOUNT = Account(9, "switchboard", "agent", "bot@example.com")
AGENT_ACCOUNT = Account(10, "Dana", "agent")
CUSTOMER_ACCOUNT = Account(11, "Ann", "customer", "ann@example.com")
AUTOMATION_ACCOUNT = Account(-1, "Automation", "automation")


@dataclass
class TrackerFault:
    kind: FaultKind
    operation_pattern: str = ""  # A regular expression, searched for in "METHOD /path".
    remaining_count: float = 1


@dataclass
class FakeComment:
    id: int
    author: Account
    text: str  # As a reader sees it.
    is_public: bool = True
    raw_body: str = ""
    metadata: Json = field(default_factory=dict)
    file_names: list[str] = field(default_factory=list)


@dataclass
class FakeTicket:
    id: int
    title: str
    text: str  # As a reader sees it.
    requester: Account
    created_at: float
    fields: Json  # Specific to the tracker.
    status: Literal["open", "closed", "archived"] = "open"  # An archived ticket cannot be reopened.
    comments: list[FakeComment] = field(default_factory=list)
    files: list[tuple[str, bytes]] = field(default_factory=list)
    update_times: list[float] = field(default_factory=list)


class ApiError(Exception):
    def __init__(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        self.response = web.json_response(body, status=status, headers=headers)


class FakeTracker(ABC):
    token = "tracker-token"

    def __init__(self, port: int = 0, seed: int = 0) -> None:
        self.url = ""
        self.tickets: dict[int, FakeTicket] = {}
        self.accounts = [BOT_ACCOUNT, AGENT_ACCOUNT, CUSTOMER_ACCOUNT]
        self.operations: list[str] = []  # "METHOD /path" of every call.
        self.interpreted_markup: list[str] = []  # Mentions and placeholders that the real service would act on.
        self.faults: list[TrackerFault] = []
        self.failure_rate = 0.0
        self.injected_fault_count = 0
        self.late_write_seconds = 0.3
        self.is_token_expired = False
        self.page_size = 100
        self.clock_offset_seconds = 0.0
        self._port, self._random = port, Random(seed)
        self._ticket_ids, self._comment_ids = count(1), count(1000)
        self._call_times: dict[str, deque[float]] = defaultdict(deque)
        self._exit_stack = AsyncExitStack()

    @abstractmethod
    def get_endpoints(self) -> dict[str, Endpoint]:
        """Return the handlers by "METHOD /path"."""

    @abstractmethod
    def get_config(self) -> Json:
        """Return the `tracker` section of a desk that uses this server, with `token` in TRACKER_TOKEN."""

    @abstractmethod
    def authenticate(self, request: web.Request) -> None: ...

    def get_page_routes(self) -> list[web.RouteDef]:
        return []

    async def __aenter__(self) -> Self:
        routes = self.get_page_routes()
        for operation, endpoint in self.get_endpoints().items():
            method, path = operation.split()
            routes.append(web.route(method, path, self._wrap_endpoint(endpoint)))
        self.url = await start_loopback_server(routes, self._port, self._exit_stack)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._exit_stack.aclose()

    def get_time(self) -> float:
        return time.time() + self.clock_offset_seconds

    def add_ticket(self, title: str, text: str, requester: Account = BOT_ACCOUNT, **fields: Any) -> FakeTicket:
        now = self.get_time()
        ticket = FakeTicket(next(self._ticket_ids), title, text, requester, now, fields, update_times=[now])
        self.tickets[ticket.id] = ticket
        return ticket

    def add_comment(
        self, ticket: FakeTicket, text: str, author: Account = AGENT_ACCOUNT, is_public: bool = True, **fields: Any
    ) -> FakeComment:
        ticket.comments.append(FakeComment(next(self._comment_ids), author, text, is_public, **fields))
        ticket.update_times.append(self.get_time())
        return ticket.comments[-1]

    def set_status(self, ticket: FakeTicket, status: Literal["open", "closed", "archived"]) -> None:
        ticket.status = status
        ticket.update_times.append(self.get_time())

    def get_ticket(self, request: web.Request) -> FakeTicket:
        if ticket := self.tickets.get(int(request.match_info["id"])):
            return ticket
        raise ApiError(404, {"error": "RecordNotFound"})

    def enforce_rate_limit(self, bucket: str, limit: int, window_seconds: float) -> None:
        call_times, now = self._call_times[bucket], self.get_time()
        while call_times and call_times[0] <= now - window_seconds:
            call_times.popleft()
        if len(call_times) >= limit:
            raise self.build_rate_limit_error(math.ceil(call_times[0] + window_seconds - now))
        call_times.append(now)

    def build_rate_limit_error(self, retry_after_seconds: int) -> ApiError:
        return ApiError(429, {"error": "TooManyRequests"}, {"Retry-After": str(retry_after_seconds)})

    def _choose_fault(self, operation: str) -> FaultKind | None:
        for fault in self.faults:
            if fault.remaining_count > 0 and re.search(fault.operation_pattern, operation):
                fault.remaining_count -= 1
                return fault.kind
        return self._random.choice(FAULT_KINDS) if self._random.random() < self.failure_rate else None

    def _wrap_endpoint(self, endpoint: Endpoint) -> Endpoint:
        async def apply_call(request: web.Request) -> web.Response:
            try:
                self.authenticate(request)
                return await endpoint(request)
            except ApiError as error:
                return error.response

        async def handle_request(request: web.Request) -> web.Response:
            await (request.post() if request.content_type == "multipart/form-data" else request.read())
            self.operations.append(f"{request.method} {request.path}")
            fault = self._choose_fault(self.operations[-1])
            self.injected_fault_count += fault is not None
            if fault == "unavailable":
                return web.Response(status=503, text="<h1>Service Unavailable</h1>")
            if fault == "rate_limited":
                return self.build_rate_limit_error(1).response
            if fault == "late_write":
                timer = asyncio.get_running_loop().call_later(
                    self.late_write_seconds, lambda: asyncio.ensure_future(apply_call(request))
                )
                self._exit_stack.callback(timer.cancel)
                return web.Response(status=504)
            response = await apply_call(request)
            if fault == "lost_reply" and request.transport:
                request.transport.abort()
            return web.Response(status=502) if fault == "error_after_write" else response

        return handle_request


def format_timestamp(timestamp: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec=precision).replace("+00:00", "Z")

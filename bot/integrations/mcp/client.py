"""The connection to one MCP server. It reconnects if the server has exited or stopped responding."""

import asyncio
import logging
import math
import sys
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.oauth import AuthorizationRequiredError, BearerAuth
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND, CallToolResult, Tool

from bot.desk.config.models import McpServerConfig
from bot.logs import log
from handoff.errors import OutcomeUnknownError

STARTUP_TIMEOUT_SECONDS = 60  # A command such as npx may first download the server.
MAX_TOOL_LIST_PAGES = 100

logging.getLogger("mcp").setLevel(logging.CRITICAL)  # It logs whole messages when something fails.


class McpUnavailableError(Exception):
    """The server cannot be reached, and nothing was sent. The message is safe to log."""


class McpConnection:
    def __init__(self, config: McpServerConfig, directory: Path, variables: dict[str, str]) -> None:
        self._config, self._directory, self._variables = config, directory, variables
        self._timeout_seconds = config.timeout.total_seconds()
        self._client_future: asyncio.Future[Client | McpUnavailableError] | None = None
        self._cancel_scope = anyio.CancelScope()  # Unlike Task.cancel, it lets the library finish stopping a process.
        self._connection_tasks: set[asyncio.Task[None]] = set()

    async def list_tools(self) -> list[Tool]:
        client, cursor = await self._get_client(), None
        tools: list[Tool] = []
        try:
            async with asyncio.timeout(self._timeout_seconds):
                for _ in range(MAX_TOOL_LIST_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        break
        except Exception as error:
            raise McpUnavailableError(_describe_connection_error(error)) from None
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> CallToolResult:
        """Raises TimeoutError or OutcomeUnknownError if the call was sent and may have taken effect."""
        client = await self._get_verified_client()
        try:
            async with asyncio.timeout(self._timeout_seconds):
                return await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, TimeoutError) or _is_rejection(error):
                raise
            raise OutcomeUnknownError(_describe_connection_error(error)) from None

    async def close(self) -> None:
        self._cancel_scope.cancel()
        if self._connection_tasks:
            await asyncio.wait(self._connection_tasks)

    async def _get_verified_client(self) -> Client:
        """A probe distinguishes a server that was already down from one that fails during the call."""
        if (ready := self._client_future) and ready.done() and isinstance(client := ready.result(), Client):
            try:
                async with asyncio.timeout(self._timeout_seconds):
                    await client.list_tools(cache_mode="bypass")
                return client
            except Exception as error:
                if self._client_future is ready:
                    log.warning("mcp_lost", cause=_describe_connection_error(error))
                    self._cancel_scope.cancel()
                    self._client_future = None
        return await self._get_client()

    async def _get_client(self) -> Client:
        if self._client_future is None:
            self._client_future = asyncio.get_running_loop().create_future()
            self._cancel_scope = anyio.CancelScope(deadline=anyio.current_time() + STARTUP_TIMEOUT_SECONDS)
            task = asyncio.create_task(self._run_connection(self._client_future, self._cancel_scope))
            self._connection_tasks.add(task)
            task.add_done_callback(self._connection_tasks.discard)
        outcome = await asyncio.shield(self._client_future)
        if isinstance(outcome, McpUnavailableError):
            raise outcome
        return outcome

    async def _run_connection(
        self, ready: asyncio.Future[Client | McpUnavailableError], scope: anyio.CancelScope
    ) -> None:
        """Runs in its own task: a client must close in the task that opened it, and its failure cancels that task."""
        exit_error: Exception = TimeoutError()
        try:
            with scope:
                async with self._create_client() as client:
                    scope.deadline = math.inf
                    ready.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            exit_error = error
        if not ready.done():
            ready.set_result(McpUnavailableError(_describe_connection_error(exit_error)))
        if self._client_future is ready:
            self._client_future = None

    def _create_client(self) -> Client:
        config = self._config
        if config.url:
            token = self._variables.get(config.token_env or "")
            auth = BearerAuth(token, allow_insecure_http=True) if token else None
            return Client(str(config.url), auth=auth, keep_open_on_network_error=True)
        program, *arguments = config.command
        program = sys.executable if program == "python" else program
        server = StdioServerParameters(command=program, args=arguments, env=self._variables, cwd=self._directory)
        return Client(stdio_client(server, errlog=sys.__stderr__ or sys.stderr))


def _is_rejection(error: Exception) -> bool:
    """Excludes PARSE_ERROR and INVALID_REQUEST, which the client library also reports for an unreadable response."""
    if isinstance(error, AuthorizationRequiredError | SessionNotFoundError):
        return True
    return isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)


def _describe_connection_error(error: BaseException) -> str:
    """Omits the error's message, which may contain a URL with a key."""
    match error:
        case BaseExceptionGroup():
            return _describe_connection_error(error.exceptions[0])
        case TimeoutError():
            return "no reply in time"
        case AuthorizationRequiredError():
            return "it refused the token"
        case FileNotFoundError():
            return "no such program"
        case ConnectionClosedError():
            return "no connection" if error.__cause__ else "it stopped"
        case MCPError():
            return f"it answered with error {error.code}"
    return type(error).__name__

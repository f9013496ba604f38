"""Tools from MCP servers."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from bot.desk.config.models import McpServerConfig
from bot.desk.config.yaml_loader import KeyPath
from bot.desk.file import DeskFile
from bot.integrations.mcp.conversion import add_missing_items, format_result
from bot.text.suggestions import format_suggestion
from handoff import Tool, ToolSpec
from handoff.tools import sanitize_tool_name

if TYPE_CHECKING:  # The mcp package is slow to import, and most desks do not need it.
    from mcp import types

    from bot.integrations.mcp.client import McpConnection

CONNECTION_FIELDS = {"command", "url", "env", "token_env", "timeout"}


class McpToolError(Exception):
    pass


@asynccontextmanager
async def open_mcp_tools(desk_file: DeskFile) -> AsyncIterator[dict[str, list[Tool]]]:
    """Yield each agent's tools. Agents with identical connection settings share one connection."""
    connections: dict[str, McpConnection] = {}
    tools: dict[str, list[Tool]] = {}
    try:
        for agent_name, agent in desk_file.config.agents.items():
            for index, server in enumerate(agent.mcp):
                key_path = ("agents", agent_name, "mcp", index)
                settings = server.model_dump_json(include=CONNECTION_FIELDS)
                if settings not in connections:
                    connections[settings] = _create_connection(desk_file, key_path, server)
                allowed_tools = await _load_allowed_tools(desk_file, key_path, server, connections[settings])
                tools.setdefault(agent_name, []).extend(allowed_tools)
        yield tools
    finally:
        await asyncio.gather(*(connection.close() for connection in connections.values()))


def _create_connection(desk_file: DeskFile, key_path: KeyPath, server: McpServerConfig) -> "McpConnection":
    from bot.integrations.mcp.client import McpConnection

    variables = {name: desk_file.require_variable(name, (*key_path, "env")) for name in server.env}
    if server.token_env:
        variables[server.token_env] = desk_file.require_variable(server.token_env, (*key_path, "token_env"))
    return McpConnection(server, desk_file.directory, variables)


async def _load_allowed_tools(
    desk_file: DeskFile, key_path: KeyPath, server: McpServerConfig, connection: "McpConnection"
) -> list[Tool]:
    from bot.integrations.mcp.client import McpUnavailableError

    try:
        offered = {tool.name: tool for tool in await connection.list_tools()}
    except McpUnavailableError as error:
        fix = f"Try its command by hand in {desk_file.directory}."
        fix = "Check that it is running, its `url` (often ending in /mcp) and `token_env`." if server.url else fix
        raise desk_file.build_error(key_path, f"This MCP server cannot be used: {error}. {fix}") from None
    for name in server.allow:
        if name not in offered:
            fix = format_suggestion(name, filter(str.isprintable, offered))
            raise desk_file.build_error((*key_path, "allow"), f"This MCP server has no tool {name!r}. {fix}")
    return [_wrap_mcp_tool(offered[name], server, connection) for name in dict.fromkeys(server.allow)]


def _wrap_mcp_tool(offered: "types.Tool", server: McpServerConfig, connection: "McpConnection") -> Tool:
    from bot.integrations.mcp.client import STARTUP_TIMEOUT_SECONDS

    def parse_arguments(text: str) -> dict[str, Any]:
        """Checks only the required keys, so that staff see no malformed call. The server validates the rest."""
        if not isinstance(arguments := json.loads(text), dict):
            raise ValueError("Give a JSON object.")
        if missing := [name for name in offered.input_schema.get("required", ()) if name not in arguments]:
            raise ValueError(f"Missing: {', '.join(missing)}.")
        return arguments

    async def call_tool(**arguments: Any) -> str:
        result = await connection.call_tool(offered.name, arguments)
        if result.is_error:
            raise McpToolError(format_result(result))
        return format_result(result)

    name = sanitize_tool_name(offered.name)  # MCP allows names that model servers reject.
    # The connection's own timeouts (probe, reconnect, call) must expire first.
    timeout_seconds = 2 * server.timeout.total_seconds() + STARTUP_TIMEOUT_SECONDS + 10
    return Tool(
        ToolSpec(name, offered.description or "", {"properties": {}} | add_missing_items(offered.input_schema)),
        call_tool,
        parse_arguments,
        # The server's own hints about its tools are not trusted: the desk decides.
        idempotent=offered.name in server.idempotent,
        read_only=offered.name in server.read_only,
        approval=offered.name not in (*server.without_approval, *server.read_only),
        timeout=timeout_seconds,
    )

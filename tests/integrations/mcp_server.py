"""A real MCP server: on stdio or, given a port, on streamable HTTP behind a bearer token."""

import os
import sys
import time
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, TextContent
from pydantic import WithJsonSchema

server = MCPServer("tickets", log_level="CRITICAL")


@server.tool(name="tickets.find")
def find(number: int) -> str:
    """Find a ticket."""
    if number < 0:
        raise ToolError("There is no such ticket.")
    return f"Ticket {number} is open."


@server.tool()
def close_ticket(number: int) -> str:
    with Path("closed").open("a") as closed:
        closed.write(f"{number}\n")
    return "Closed."


@server.tool()
def screenshot():
    return ["The screen:", Image(data=b"png", format="png")]


@server.tool()
def process() -> str:
    return f"{os.getpid()} {' '.join(os.environ)}"


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def freeze() -> str:
    time.sleep(60)


@server.tool()
def tag_ticket(tags: Annotated[list, WithJsonSchema({"type": "array"})]) -> str:
    return f"Tagged {tags}."


@server.tool()
def count_tickets() -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="Counted.")], structured_content={"open": 41})


async def guarded(scope, receive, send):
    if scope["type"] != "http" or (b"authorization", b"Bearer letmein") in scope["headers"]:
        return await app(scope, receive, send)
    await send({"type": "http.response.start", "status": 401})
    return await send({"type": "http.response.body"})


if sys.argv[1:]:
    import uvicorn

    app = server.streamable_http_app()
    uvicorn.run(guarded, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
else:
    server.run()

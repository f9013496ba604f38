"""An MCP server on loopback whose response to tools/call is scripted."""

import base64
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from bot.sandbox.loopback import start_loopback_server
from handoff import HandoffError
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply
from tests.integrations.test_mcp import STDIO_CONFIG, call_tool, open_desk_tools

OUTPUT_SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
TOOL = {"name": "refund", "inputSchema": {"type": "object"}, "outputSchema": OUTPUT_SCHEMA}


async def call_scripted_server(directory, response, **options):
    """`response` is an HTTP status, a malformed body, or the fields of a JSON-RPC response."""

    async def handle_request(request):
        body = await request.json()
        if "id" not in body:
            return web.Response(status=202)
        info = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "a", "version": "1"}}
        fields = {
            "initialize": {"result": info},
            "tools/list": {"result": {"tools": [TOOL]}},
            "tools/call": response,
        }.get(body["method"], {"error": {"code": -32601, "message": "Unknown method"}})
        if isinstance(fields, int):
            return web.Response(status=fields)
        if isinstance(fields, str):
            return web.Response(text=fields, content_type="application/json")
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], **fields})

    async with AsyncExitStack() as stack:
        url = await start_loopback_server([web.post("/mcp", handle_request)], 0, stack)
        async with open_desk_tools(directory, {"url": f"{url}/mcp"}, "refund", **options) as tools:
            return await call_tool(tools, "refund")


@pytest.mark.parametrize(
    "response",
    [
        504,
        202,
        '{"truncated',
        {"error": {"code": -32603, "message": "Internal error"}},
        {"result": {"content": [], "structuredContent": {"id": "not an integer"}}},
    ],
)
async def test_failure_after_sending_is_outcome_unknown_unless_tool_is_read_only(tmp_path, response):
    with pytest.raises(HandoffError, match="OUTCOME_UNKNOWN"):
        await call_scripted_server(tmp_path, response)
    assert (await call_scripted_server(tmp_path, response, read_only="refund")).startswith("Error: ")


async def test_rejected_request_is_a_tool_error(tmp_path):
    assert "Bad amount" in await call_scripted_server(tmp_path, {"error": {"code": -32602, "message": "Bad amount"}})


async def test_model_gets_every_readable_part_of_a_result(tmp_path):
    blob = base64.b64encode(b"total,49").decode()
    content = [
        {"type": "text", "text": "Refunded."},
        {"type": "resource", "resource": {"uri": "file:///a.csv", "mimeType": "text/csv", "blob": blob}},
        {"type": "resource_link", "uri": "file:///b.pdf", "name": "Receipt", "description": "For March"},
    ]
    text = await call_scripted_server(tmp_path, {"result": {"content": content, "structuredContent": {"id": 7}}})
    assert text.splitlines() == ["Refunded.", "total,49", "Receipt (file:///b.pdf) For March", '{"id": 7}']


async def test_suggest_mode_runs_only_read_only_tools_and_accepts_an_array_without_items(unstarted_harness):
    harness, names = unstarted_harness, ["tag_ticket", "count_tickets", "close_ticket"]
    server = STDIO_CONFIG | {"allow": names, "without_approval": "close_ticket", "read_only": "count_tickets"}
    await harness.start({"mode": "suggest", "agents": {"billing": {"mcp": server}}})
    harness.queue_model_replies(
        TRANSFER_TO_BILLING, build_tool_call_reply("count_tickets"), build_tool_call_reply("close_ticket", number=7)
    )
    thread = await harness.start_thread("Close ticket 7.")

    assert harness.model.requests[-1].messages[-1]["content"] == 'Counted.\n{"open": 41}'
    assert (await harness.load_run(thread)).is_waiting_for("approval")
    assert not (harness.desk_directory / "closed").exists()

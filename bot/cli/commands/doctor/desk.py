"""Checks the desk's code, MCP servers, knowledge sources and webhook secrets."""

import asyncio

from bot.cli.commands.doctor.context import DoctorContext, Findings
from bot.cli.commands.knowledge import diagnose_knowledge
from bot.desk.build import build_desk
from bot.integrations.mcp.tools import open_mcp_tools
from handoff import ScriptedModel


async def check_webhooks(context: DoctorContext) -> Findings:
    context.desk_file.validate_webhook_secrets()
    if context.desk_file.config.webhooks:
        yield "ok", "Each webhook has its secret. None was called."


async def check_desk(context: DoctorContext) -> Findings:
    async with open_mcp_tools(context.desk_file) as mcp_tools:
        for agent_name, tools in mcp_tools.items():
            yield "ok", f"{agent_name} has its MCP tools: {', '.join(tool.spec.name for tool in tools)}."
        context.desk = await asyncio.to_thread(
            build_desk, context.desk_file, lambda _: ScriptedModel(), mcp_tools, index_knowledge=False
        )
    yield "ok", "Its tools import."
    for warning in context.desk.warnings:
        yield "FAIL", warning


async def check_knowledge(context: DoctorContext) -> Findings:
    if context.desk:
        async for finding in diagnose_knowledge(context.desk):
            yield finding

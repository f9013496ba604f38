"""Checks that Redis accepts writes, and would neither lose nor evict them."""

from collections.abc import Iterator
from typing import Any

from bot.cli.commands.doctor.context import DoctorContext, Finding, Findings
from bot.store import open_store

MIN_REDIS_VERSION = (6, 2)


async def check_redis(context: DoctorContext) -> Findings:
    # The format is not upgraded, because workers of an earlier release may still be running.
    async with open_store(context.settings, upgrade_format=False) as store:
        await store.check_write_access()
        yield "ok", "It accepts writes and runs scripts."
        nodes = await store.recovery.describe_primaries()
        for finding in dict.fromkeys(finding for node in nodes for finding in _check_node(node)):
            yield finding
        if workspace := context.workspace:
            await store.check_workspace(workspace.enterprise_id or workspace.team_id)
    if context.settings.redis_url.startswith(("rediss", "valkeys")) and not context.settings.redis_tls_verify:
        yield "note", "REDIS_TLS_VERIFY is off, so the server is not authenticated. Prefer REDIS_CA_FILE."


def _check_node(info: dict[str, Any]) -> Iterator[Finding]:
    version = str(info["redis_version"])
    if tuple(map(int, version.split(".")[:2])) < MIN_REDIS_VERSION:
        yield "FAIL", f"Version {version} is too old. Use 6.2 or newer."
    if info.get("aof_enabled") and info.get("appendfsync", "always") != "always":
        yield "note", "If its machine fails, the most recent writes may be lost. Set `appendfsync always`."
    elif info.get("aof_enabled"):
        yield "ok", "Threads survive a restart (appendonly is on)."
    elif info.get("connected_slaves"):
        yield "note", "appendonly is off, so only a replica keeps threads through a restart. Set `appendonly yes`."
    else:
        yield "FAIL", "appendonly is off, so a crash would lose threads. Set `appendonly yes` in its configuration."
    if (policy := info.get("maxmemory_policy")) == "noeviction":
        yield "ok", "It never evicts."
    else:
        yield "FAIL", f"Its policy is {policy}, so it may evict threads when full. Set `maxmemory-policy noeviction`."

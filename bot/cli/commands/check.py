"""`switchboard check`: validates a desk without network access or API keys."""

import sys
from collections.abc import Iterator
from pathlib import Path

from bot.cli.commands.knowledge import check_local_files
from bot.desk import builtin_tools
from bot.desk.build import build_desk
from bot.desk.config.models import ModelConfig
from bot.desk.desk import Desk, get_agent_audiences
from bot.desk.file import DeskFile
from bot.desk.graph import build_agent_graph, compute_distances, find_cycles, iterate_edges, render_mermaid
from bot.embeddings.embedder import NullEmbedder
from bot.integrations.tickets.factory import load_tracker_classes
from bot.routing.classifier import validate_example_count
from bot.routing.router import Router
from bot.routing.speculation import list_private_triage_targets
from bot.settings import load_settings
from handoff import ScriptedModel


async def check_desk(desk_path: Path, as_mermaid: bool = False) -> bool:
    load_settings(desk_path)  # A tool's module may read environment variables on import.
    desk_file = DeskFile(desk_path)
    load_tracker_classes(desk_file)
    desk = build_desk(desk_file, lambda _: ScriptedModel(), index_knowledge=False, embedder=NullEmbedder())
    desk.warnings += await check_local_files(desk)
    if desk.config.router.enabled:
        validate_example_count(sum(map(len, desk.examples.values())))
    print(render_mermaid(desk.config) if as_mermaid else "\n".join(_format_agent_graph(desk)))
    errors = [*_find_graph_errors(desk_file), *_find_queue_channel_errors(desk_file), *desk.warnings]
    status = f"Errors to fix: {len(errors)}." if errors else f"{desk_file.path} is valid."
    print("", *(f"Note: {note}" for note in _find_notices(desk)), *errors, status, sep="\n", file=sys.stderr)
    return not errors


def _format_agent_graph(desk: Desk) -> Iterator[str]:
    for key, agent in desk.config.agents.items():
        tools = [tool for tool in desk.team.agents[key].tools if not tool.delegate]
        tool_approvals = [
            (tool.spec.name, tool.approval) for tool in tools if tool.spec.name not in builtin_tools.BUILTIN_TOOL_NAMES
        ]
        tool_approvals += [(name, name not in server.without_approval) for server in agent.mcp for name in server.allow]
        properties = {
            "model": _describe_model(agent.model or desk.config.model),
            "serves": ", ".join(get_agent_audiences(desk.config, key)),
            "queue": _describe_queue(desk, agent.queue) if desk.config.queues else "",
            "tools": ", ".join(f"{name} (needs approval)" if approval else name for name, approval in tool_approvals),
            "knowledge": ", ".join(entry.label for entry in agent.knowledge),
            "examples": len(desk.examples[key]),
        }
        yield key + f' "{agent.name}"' * bool(agent.name) + " (start)" * (key == desk.config.start)
        yield from (f"  {name}: {value}" for name, value in properties.items() if value)
        for edge in iterate_edges(agent):
            arrow = "-->" if edge.kind == "transfer" else f"..> {edge.kind}"
            yield f"  {arrow} {edge.target}" + f" ({edge.annotation})" * bool(edge.annotation)


def _describe_queue(desk: Desk, queue_name: str) -> str:
    return queue_name + " (private)" * desk.get_queue(queue_name).is_private


def _describe_model(model: ModelConfig) -> str:
    return f"{model.name} at {model.base_url.host}" if model.base_url else model.name


def _find_graph_errors(desk_file: DeskFile) -> Iterator[str]:
    config = desk_file.config
    reachable_agents = compute_distances(build_agent_graph(config), config.start)
    transfers = build_agent_graph(config, "transfer")
    transfer_counts = compute_distances(transfers, config.start)
    for key in config.agents:
        if key not in reachable_agents:
            fix = f"Add it to the handoffs of {config.start} or of another agent, or remove it."
            yield str(desk_file.build_error(("agents", key), f"No request can reach this agent. {fix}"))
        elif transfer_counts.get(key, 0) > config.max_handoff_depth:
            fix = "Give it a shorter path, or raise max_handoff_depth."
            message = f"A first message needs {transfer_counts[key]} transfers to get here. {fix}"
            yield str(desk_file.build_error(("agents", key), message))
        if key in transfers[key]:
            message = "A transfer to itself is always refused. Remove it."
            yield str(desk_file.build_error(("agents", key, "handoffs"), message))


def _find_queue_channel_errors(desk_file: DeskFile) -> Iterator[str]:
    channels = desk_file.config.channels
    keys_by_channel = dict.fromkeys(channels.help, "channels.help")
    keys_by_channel |= {channels.support: "channels.support", channels.dashboard: "channels.dashboard"}
    for name, queue in desk_file.config.queues.items():
        if other_key := keys_by_channel.get(queue.channel):
            message = f"{queue.channel} is already used by {other_key}. Give this queue its own private channel."
            yield str(desk_file.build_error(("queues", name, "channel"), message))
        keys_by_channel.setdefault(queue.channel, f"queues.{name}")


def _find_notices(desk: Desk) -> Iterator[str]:
    config = desk.config
    for group in find_cycles(build_agent_graph(config, "transfer")):
        if len(group) > 1:
            yield f"Transfers form a cycle through {', '.join(group)}. One message never visits an agent twice."
    for group in find_cycles(build_agent_graph(config, "delegate")):
        yield f"Delegation forms a cycle through {', '.join(group)}. It is cut off at a fixed depth."
    for key in dict.fromkeys(name for agent in config.agents.values() for name in agent.delegates):
        if tool_names := [tool.spec.name for tool in desk.team.agents[key].tools if tool.approval]:
            yield f"As a delegate, {key} cannot wait for an approval, so it works without {', '.join(tool_names)}."
    for name in config.queues:
        if all(agent.queue != name for agent in config.agents.values()):
            yield f"No agent has `queue: {name}`, so that queue gets only the threads that a person sends to it."
    if config.router.enabled and desk.team.start.edges:
        if reason := Router(desk).disabled_reason:
            yield f"The router is off, because {reason}."
        elif config.router.speculate and (names := list_private_triage_targets(desk)):
            yield f"Speculation is off, because a first message may be for a private queue: {', '.join(names)}."
    if any(agent.mcp for agent in config.agents.values()):
        yield "MCP servers were not started. `switchboard doctor` tries them."

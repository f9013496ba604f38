"""The graph of a desk's agents: transfers, delegation and reviews."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bot.desk.config.models import AgentConfig, DeskConfig

AgentGraph = Mapping[str, Sequence[str]]


class Edge(NamedTuple):
    kind: str  # transfer, delegate or reviewer
    target: str
    annotation: str = ""


def iterate_edges(agent: AgentConfig) -> Iterator[Edge]:
    for handoff in agent.handoffs:
        details = {
            "filter": handoff.context_filter,
            "chosen by": handoff.choose,
            "enabled": handoff.enabled != "true" and handoff.enabled,
        }
        annotation = ", ".join(f"{name}: {value}" for name, value in details.items() if value)
        yield from (Edge("transfer", to, annotation) for to in handoff.to)
    yield from (Edge("delegate", to) for to in agent.delegates)
    if agent.reviewer:
        yield Edge("reviewer", agent.reviewer)


def build_agent_graph(config: DeskConfig, edge_kind: str | None = None) -> AgentGraph:
    return {
        name: [edge.target for edge in iterate_edges(agent) if edge_kind in (None, edge.kind)]
        for name, agent in config.agents.items()
    }


def compute_distances(graph: AgentGraph, start: str) -> dict[str, int]:
    """The length of the shortest path to each agent that `start` can reach."""
    distances, queue = {start: 0}, [start]
    for name in queue:
        for target in graph[name]:
            if target not in distances:
                distances[target] = distances[name] + 1
                queue.append(target)
    return distances


def find_cycles(graph: AgentGraph) -> list[tuple[str, ...]]:
    """The strongly connected components that contain a cycle."""
    reachable = {key: compute_distances(graph, key) for key in graph}
    groups = (tuple(other for other in graph if other in reachable[key] and key in reachable[other]) for key in graph)
    return [group for group in dict.fromkeys(groups) if len(group) > 1 or group[0] in graph[group[0]]]


def render_mermaid(config: DeskConfig) -> str:
    node_ids = {key: f"a{index}" for index, key in enumerate(config.agents)}
    lines = ["flowchart LR"]
    for key, agent in config.agents.items():
        label = "".join(c if c.isalnum() or c == " " else f"#{ord(c)};" for c in agent.name or key)
        lines.append(f'    {node_ids[key]}(["{label}"])' if key == config.start else f'    {node_ids[key]}["{label}"]')
    for key, agent in config.agents.items():
        for edge in iterate_edges(agent):
            arrow = "-->" if edge.kind == "transfer" else f"-.->|{edge.kind}|"
            lines.append(f"    {node_ids[key]} {arrow} {node_ids[edge.target]}")
    return "\n".join(lines)

"""Makes a copy of a team that has no side effects."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain, repeat

from bot.desk.builtin_tools import BUILTIN_TOOL_NAMES
from handoff import Team, Tool


def build_stubbed_team(team: Team, tool_results: Mapping[str, Sequence[str]]) -> Team:
    """A tool in `tool_results` returns those results in order, then repeats the last, and needs no approval.

    Any other tool that is not `read_only` waits for an approval, which a test never gives. `on_handoff` is removed.
    """
    agents = {name: copy(agent) for name, agent in team.agents.items()}
    remaining_results = {name: chain(results, repeat(results[-1])) for name, results in tool_results.items()}

    def stub_tool(tool: Tool) -> Tool:
        async def return_next_result(**arguments: object) -> str:
            return next(remaining_results[tool.spec.name])

        if tool.delegate:
            return replace(tool, delegate=agents[tool.delegate.name])
        if tool.spec.name in tool_results:
            return replace(tool, function=return_next_result, approval=False)
        can_run = (tool.read_only and not tool.approval) or tool.spec.name in BUILTIN_TOOL_NAMES
        return tool if can_run else replace(tool, approval=True)

    for agent in agents.values():
        agent.tools = [stub_tool(tool) for tool in agent.tools]
        agent.reviewer = agents[agent.reviewer.name] if agent.reviewer else None
        agent.handoffs = [
            replace(edge, target=[agents[target.name] for target in edge.targets], on_handoff=None)
            for edge in agent.edges
        ]
    return replace(team, start=agents[team.start.name], others=list(agents.values()))

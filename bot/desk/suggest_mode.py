"""In suggest mode, a tool with side effects runs only after a person approves the call."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

from bot.desk import builtin_tools
from handoff import Agent, Tool


def restrict_to_read_only(agents: Iterable[Agent]) -> None:
    """Make each tool of `agents` need approval unless it is `read_only`.

    Their delegates and reviewers are replaced by restricted copies: the originals may also serve in answer mode.
    """
    copies: dict[str, Agent] = {}

    def get_restricted_copy(agent: Agent) -> Agent:
        if agent.name not in copies:
            copies[agent.name] = copy(agent)  # Registered before the recursion, since delegation may be cyclic.
            restrict_agent(copies[agent.name])
        return copies[agent.name]

    def restrict_tool(tool: Tool) -> Tool:
        if tool.delegate:
            return replace(tool, delegate=get_restricted_copy(tool.delegate))
        if tool.read_only or tool in builtin_tools.BUILTIN_TOOLS:
            return tool
        return replace(tool, approval=tool.approval or True)

    def restrict_agent(agent: Agent) -> None:
        agent.tools = [restrict_tool(tool) for tool in agent.tools]
        agent.reviewer = get_restricted_copy(agent.reviewer) if agent.reviewer else None

    for agent in agents:
        restrict_agent(agent)

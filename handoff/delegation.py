"""Runs a delegate's or a reviewer's turn inside the caller's turn."""

from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from handoff import events as ev
from handoff.agents import Agent
from handoff.reducer import apply
from handoff.state import State
from handoff.team import Team
from handoff.tools import Context, Tool

TurnFunction = Callable[[Team, State, Any], ev.Events]  # `loop.take_turn`, passed in because it calls this module.

MAX_DELEGATION_DEPTH = 3
PROPAGATED_STOP_CODES = ("OUTCOME_UNKNOWN", "INPUT_GUARD_TRIPPED", "OUTPUT_GUARD_TRIPPED")


async def run_delegate(
    team: Team, ctx: Context[Any], agent: Agent, task: str, take_turn: TurnFunction, *, idempotent_only: bool = False
) -> AsyncIterator[ev.Delegated]:
    """`agent` gets no handoffs, final tools or approval tools. Its steps count toward the caller's `max_steps`."""
    if team.delegation_depth >= MAX_DELEGATION_DEPTH:
        yield ev.Delegated(
            event=ev.Stopped(code="TOO_DEEP", reason=f"Delegation nests at most {MAX_DELEGATION_DEPTH} deep.")
        )
        return
    caller_state = ctx.state
    tools = [tool for tool in agent.tools if not (tool.approval or tool.final)]
    restricted_agent = replace(
        agent, handoffs=[], tools=list(filter(is_idempotent, tools)) if idempotent_only else tools
    )
    remaining_steps = team.max_steps - caller_state.turn.step_count
    delegate_team = replace(
        team,
        start=restricted_agent,
        others=(),
        router=None,
        max_steps=remaining_steps,
        delegation_depth=team.delegation_depth + 1,
    )
    # The caller's key as the run id makes the keys of the nested calls unique.
    state = State(run_id=ctx.call_key, agent_name=agent.name, scope=caller_state.scope)
    async for event in take_turn(delegate_team, apply(state, ev.Asked(text=task)), ctx.app):
        yield ev.Delegated(event=event)


def get_delegate_result(final_event: ev.Event) -> str | ev.Stopped:
    if isinstance(final_event, ev.Answered):
        return final_event.text or "Error: the task was declined."
    assert isinstance(final_event, ev.Stopped)
    return final_event if final_event.code in PROPAGATED_STOP_CODES else f"Error: {final_event.reason}"


def is_idempotent(tool: Tool, depth: int = 0) -> bool:
    """A delegate tool is idempotent if every tool that the delegate can call is."""
    if tool.delegate is None:
        return tool.idempotent
    return depth >= MAX_DELEGATION_DEPTH or all(
        item.approval or item.final or is_idempotent(item, depth + 1) for item in tool.delegate.tools
    )

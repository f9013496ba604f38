"""The agent loop. It yields events. The caller stores them, and may stop and resume between any two."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from handoff import events as ev
from handoff.guards import run_input_guards
from handoff.messages import count_messages_to_trim
from handoff.model_step import run_model_step
from handoff.reducer import apply
from handoff.rules import MAX_REFUSALS
from handoff.state import State
from handoff.team import Team
from handoff.tool_calls import execute_next_call
from handoff.tools import Context
from handoff.transfers import complete_transfer, is_vetoed, reassign, resume_transfer, try_router_transfer


async def take_turn(team: Team, state: State, app: Any = None) -> AsyncGenerator[ev.Event, None]:
    """Run until the turn ends or a call waits for approval. Raises ModelError, after which it can be called again."""
    async for event, _ in iterate_turn(team, state, app):
        if not isinstance(event, ev.TextDelta):
            yield event


async def iterate_turn(
    team: Team, state: State, app: Any, is_streamed: bool = False
) -> AsyncIterator[tuple[ev.Event | ev.TextDelta, State]]:
    """The turn's events, each with the state after it."""
    while state.turn.is_open and not state.turn.pending_approval:
        async for event in _execute_next_action(team, Context(app, state), is_streamed):
            state = state if isinstance(event, ev.TextDelta) else apply(state, event)
            yield event, state


async def _execute_next_action(team: Team, ctx: Context[Any], is_streamed: bool) -> ev.StreamEvents:
    state, turn = ctx.state, ctx.state.turn
    agent = team.agents.get(state.agent_name)
    if agent is None and turn.running_call_id:
        yield ev.Stopped(code="OUTCOME_UNKNOWN", reason=f"{state.agent_name} was removed while its tool ran.")
    elif agent is None:
        yield await reassign(team, ctx, team.start.name, f"{state.agent_name} no longer exists")
    elif turn.refusal_count >= MAX_REFUSALS:
        yield ev.Stopped(code="DEAD_END", reason=f"{MAX_REFUSALS} transfers were refused in one turn.")
    elif turn.handoff_callback_event and (turn.pending_calls or not is_vetoed(turn.handoff_callback_event)):
        async for event in resume_transfer(team, ctx, agent, turn.handoff_callback_event):
            yield event
    elif turn.pending_calls:
        async for event in execute_next_call(team, ctx, agent, take_turn):
            yield event
    elif turn.step_count >= team.max_steps:
        yield ev.Stopped(code="STEP_LIMIT", reason=f"No answer after {team.max_steps} steps.")
    elif (agent.input_guards or agent.recall) and state.unguarded_messages:
        yield await run_input_guards(ctx, agent)
    elif router_plan := await try_router_transfer(team, ctx):
        async for event in complete_transfer(team, ctx, router_plan):
            yield event
    elif count := count_messages_to_trim(state.history, team.max_messages, team.max_characters):
        yield ev.Trimmed(count=count)
    else:
        async for item in run_model_step(team, ctx, agent, take_turn, is_streamed):
            yield item

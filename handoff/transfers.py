"""Transfers by a model's tool call, by the router and by the application."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from handoff import rules
from handoff.agents import BRIEF_SCHEMA, REASON_SCHEMA, Agent, Handoff, handoff_tool_name
from handoff.errors import log_error
from handoff.events import Events, Refused, Stopped, ToolReturned, ToolStarted, Transferred
from handoff.messages import Call
from handoff.state import State
from handoff.team import Team
from handoff.tools import Context, invoke_callback
from handoff.transfer_context import TransferArguments, build_transfer_context


@dataclass(frozen=True)
class TransferPlan:
    """The outcome of the rules and the filter, before the handoff's `on_handoff` has run."""

    outcome: Transferred | Refused | Stopped
    call: Call
    edge: Handoff | None = None
    typed_input: BaseModel | None = None


async def attempt_transfer(team: Team, ctx: Context[Any], edge: Handoff | None, call: Call) -> TransferPlan:
    """Try `edge`, or wrong_team if it is None. Raises ValidationError for bad arguments."""
    state, turn = ctx.state, ctx.state.turn
    arguments = TransferArguments.model_validate_json(call.arguments)
    typed_input = _parse_typed_input(edge, call.arguments)
    is_by_model = call in turn.pending_calls
    if is_by_model and not any(call in message.calls for message in state.scoped_history):
        arguments = TransferArguments()  # Written in another scope, or from a message that has since been edited.
    target, depth = (edge.targets[0].name, turn.depth + 1) if edge else (team.start.name, 0)
    reason = arguments.reason or ""
    try:
        if turn.handoff_callback_event:  # The target was chosen, and the rules had passed, before `on_handoff` started.
            target = turn.handoff_callback_event.handoff_target
        else:
            if edge and edge.choose:
                target = edge.get_target_name(await invoke_callback(edge.choose, ctx, typed_input, source="choose"))
            violation = rules.check_transfer(turn, target) if edge else rules.check_wrong_team(turn)
            if violation := violation or await _check_repeated_question(team, state):
                return TransferPlan(_build_refusal(team, state, call, target, violation, reason), call)
            if depth > team.max_handoff_depth:
                stop_reason = f"{' > '.join([*turn.path, target])} is over {team.max_handoff_depth} transfers."
                return TransferPlan(Stopped(code="HANDOFF_DEPTH_EXCEEDED", reason=stop_reason), call)
        transfer = Transferred(
            from_agent=state.agent_name,
            to_agent=target,
            reason=reason,
            depth=depth,
            by="wrong_team" if not edge else "model" if is_by_model else "router",
            call_id=call.id if is_by_model else "",
        )
        transfer = await build_transfer_context(team, ctx, edge, transfer, arguments)
        return TransferPlan(transfer, call, edge, typed_input)
    except Exception as error:  # From application code. A filter that raises must not pass the unfiltered history.
        return TransferPlan(_build_refusal(team, state, call, target, rules.build_veto_violation(error), reason), call)


async def complete_transfer(team: Team, ctx: Context[Any], plan: TransferPlan) -> Events:
    """Run `on_handoff` between a ToolStarted and a ToolReturned, as a tool runs, and then yield the outcome."""
    transfer, call, state = plan.outcome, plan.call, ctx.state
    callback = plan.edge and plan.edge.on_handoff
    if not (callback and isinstance(transfer, Transferred)) or isinstance(
        state.turn.handoff_callback_event, ToolReturned
    ):
        yield transfer
        return
    target, violation = transfer.to_agent, None
    started = ToolStarted(call_id=call.id, name=call.name, call_key=ctx.derive_call_key(call), handoff_target=target)
    yield started
    try:
        await invoke_callback(callback, ctx.apply_event(started), plan.typed_input, source="on_handoff")
    except Exception as error:
        violation = rules.build_veto_violation(error)
    yield ToolReturned(
        agent=state.agent_name,
        call_id=call.id,
        name=call.name,
        output=violation.advice if violation else "on_handoff returned.",
        failed=bool(violation),
        handoff_target=target,
    )
    if not violation:
        yield transfer
    elif transfer.by == "model":  # After a veto of the router's choice, the start agent's model decides.
        yield _build_refusal(team, state, call, target, violation, transfer.reason)


def is_vetoed(callback: ToolStarted | ToolReturned) -> bool:
    return isinstance(callback, ToolReturned) and callback.failed


async def resume_transfer(team: Team, ctx: Context[Any], agent: Agent, callback: ToolStarted | ToolReturned) -> Events:
    """Continue a transfer whose `on_handoff` has started. The filter runs again, since messages may have arrived."""
    state, target = ctx.state, callback.handoff_target
    router_call = Call(name=callback.name, id=callback.call_id)
    call = next((call for call in state.turn.pending_calls if call.id == callback.call_id), router_call)
    edge = next((edge for edge in agent.edges if edge.tool_name == call.name), None)
    if isinstance(callback, ToolReturned) and callback.failed:
        reason = TransferArguments.model_validate_json(call.arguments).reason or ""
        yield _build_refusal(team, state, call, target, rules.RuleViolation("vetoed", callback.output), reason)
    elif edge is None:
        yield _build_refusal(team, state, call, target, rules.NO_HANDOFF_VIOLATION)
    else:
        async for event in complete_transfer(team, ctx, await attempt_transfer(team, ctx, edge, call)):
            yield event


def refuse_unavailable_transfer(team: Team, state: State, call: Call) -> Refused | None:
    """Return a refusal if `call` is a transfer to an agent that the current agent has no handoff to."""
    for target in team.agents:
        if call.name == handoff_tool_name(target):
            violation = rules.check_transfer(state.turn, target) or rules.NO_HANDOFF_VIOLATION
            return _build_refusal(team, state, call, target, violation)
    return None


def _build_refusal(
    team: Team, state: State, call: Call, target: str, violation: rules.RuleViolation, reason: str = ""
) -> Refused:
    """The advice suggests escalation only to an agent that has a tool for it."""
    agent, advice = team.agents[state.agent_name], violation.advice
    if violation is not rules.SAME_QUESTION_VIOLATION:
        can_escalate = any("escalat" in tool.spec.name for tool in agent.tools)
        advice += f" {rules.REFUSAL_INSTRUCTIONS_WITH_ESCALATION if can_escalate else rules.REFUSAL_INSTRUCTIONS}"
    return Refused(
        from_agent=agent.name, to_agent=target, rule=violation.rule, advice=advice, reason=reason, call_id=call.id
    )


async def try_router_transfer(team: Team, ctx: Context[Any]) -> TransferPlan | None:
    """Skip the start agent's model call if the router names a target and the transfer passes every rule."""
    state = ctx.state
    is_first_step = (
        state.agent_name == team.start.name and not state.turn.step_count and not state.turn.handoff_callback_event
    )
    if is_first_step and team.router and (target := await team.router(ctx)):
        for _, edge in team.get_available_tools(ctx).values():
            if isinstance(edge, Handoff) and not edge.input_type and edge.targets == [team.agents.get(target)]:
                call = Call(name=edge.tool_name, id=f"call_{state.call_count + 1}")
                plan = await attempt_transfer(team, ctx, edge, call)
                return plan if isinstance(plan.outcome, Transferred) else None
    return None


async def reassign(team: Team, ctx: Context[Any], target: str, reason: str) -> Transferred:
    """A transfer by the application. No rule applies, but the filter of the handoff to `target` does."""
    source = team.agents.get(ctx.state.agent_name)
    edges = [edge for agent in (source, team.start) if agent for edge in agent.edges]
    edge = next((edge for edge in edges if team.agents[target] in edge.targets), None)
    transfer = Transferred(from_agent=ctx.state.agent_name, to_agent=target, reason=reason, by="application")
    return await build_transfer_context(team, ctx, edge, transfer, TransferArguments())


def _parse_typed_input(edge: Handoff | None, arguments: str) -> BaseModel | None:
    if not edge or not edge.input_type:
        return None
    transfer_fields = (REASON_SCHEMA | BRIEF_SCHEMA).keys() - edge.input_type.model_fields.keys()
    input_values = {key: value for key, value in from_json(arguments).items() if key not in transfer_fields}
    return edge.input_type.model_validate_json(to_json(input_values))


async def _check_repeated_question(team: Team, state: State) -> rules.RuleViolation | None:
    if state.turn.depth or not state.last_transfer_question:
        return None
    try:
        score = team.similarity(state.last_transfer_question, state.turn.question)
        score = await score if isinstance(score, Awaitable) else score
    except Exception as error:  # The other rules still bound the turn, so the transfer proceeds.
        log_error("similarity", error)
        return None
    return rules.SAME_QUESTION_VIOLATION if score >= team.same_question_at else None

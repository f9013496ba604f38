"""Executes the calls in a model's reply, one at a time. Consecutive read-only calls run concurrently."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from handoff import events as ev
from handoff.agents import Agent
from handoff.delegation import TurnFunction, get_delegate_result, is_idempotent, run_delegate
from handoff.errors import OutcomeUnknownError, format_error, format_validation_error
from handoff.messages import Call, RetrievedText
from handoff.model_step import finalize_answer
from handoff.models import ModelError
from handoff.team import Team
from handoff.tools import Context, Tool, invoke_callback
from handoff.transfers import attempt_transfer, complete_transfer, refuse_unavailable_transfer

MAX_TOOL_OUTPUT_LENGTH = 50_000
MAX_CONCURRENT_CALLS = 16


async def execute_next_call(team: Team, ctx: Context[Any], agent: Agent, take_turn: TurnFunction) -> ev.Events:
    """Ordinary tools run first. Of the transfers and final tools, only the first runs."""
    turn = ctx.state.turn
    available_tools = {name: item for name, (_, item) in team.get_available_tools(ctx).items()}
    final_names = {name for name, item in available_tools.items() if not isinstance(item, Tool) or item.final}
    call = min(turn.pending_calls, key=lambda call: (call.id != turn.running_call_id, call.name in final_names))
    item = available_tools.get(call.name)
    if turn.running_call_id and not (isinstance(item, Tool) and is_idempotent(item)):
        yield _build_outcome_unknown_event(call)
    elif call.name not in available_tools:
        message = f"You have no tool {call.name!r}. Yours are: {', '.join(available_tools) or 'none'}."
        refusal = refuse_unavailable_transfer(team, ctx.state, call)
        yield refusal or _build_error_event(agent, call, message, is_internal=True)
    elif call.name in final_names and len(turn.pending_calls) > 1:
        message = f"Not done: {call.name} came first in this reply."
        yield _build_error_event(agent, turn.pending_calls[1], message, is_internal=True)
    elif isinstance(item, Tool):
        async for event in _execute_tool_call(team, ctx, agent, item, call, available_tools, take_turn):
            yield event
    else:
        try:
            plan = await attempt_transfer(team, ctx, item, call)
        except ValidationError as error:
            yield _build_argument_error_event(agent, call, error, is_internal=True)
            return
        async for event in complete_transfer(team, ctx, plan):
            yield event


async def _execute_tool_call(
    team: Team,
    ctx: Context[Any],
    agent: Agent,
    tool: Tool,
    call: Call,
    available_tools: Mapping[str, object],
    take_turn: TurnFunction,
) -> ev.Events:
    try:
        arguments = tool.parse_arguments(call.arguments)
    except ValueError as error:
        yield _build_argument_error_event(agent, call, error, is_internal=tool.final)
        return
    if tool.approval and ctx.state.turn.approved_call_id != call.id:
        yield ev.ApprovalAsked(call=call, approvers=await _find_approvers(ctx, tool, arguments))
        return
    yield (started := _build_started_event(ctx, call))
    turn = ctx.state.turn
    stored_results = [result for result in turn.concurrent_results if result.call_id == call.id]
    if stored_results and turn.call_scope == ctx.state.scope:
        yield stored_results[0]
        return
    try:
        if tool.delegate:
            running_ctx = ctx.apply_event(started)
            async for delegated in run_delegate(team, running_ctx, tool.delegate, arguments["task"], take_turn):
                yield delegated
            result = get_delegate_result(delegated.event)
        elif concurrent_calls := _find_concurrent_calls(ctx, call, available_tools):
            yield await _execute_concurrently(ctx, agent, concurrent_calls)
            return
        else:
            result = await _invoke_tool(ctx, started, tool, arguments)
    except Exception as error:
        if isinstance(error, TimeoutError | ModelError | OutcomeUnknownError) and not is_idempotent(tool):
            yield _build_outcome_unknown_event(call)
        else:
            yield _build_error_event(agent, call, _describe_failure(error), is_internal=tool.final)
        return
    if not isinstance(result, ev.Stopped | ev.Answered):
        yield _build_success_event(agent, call, result)
        return
    if not tool.delegate:
        yield _build_result_event(agent, call, "Done.", is_internal=True)
    if isinstance(result, ev.Stopped):
        yield result
    else:
        async for event in finalize_answer(team, ctx, agent, result, take_turn):
            yield event


async def _find_approvers(ctx: Context[Any], tool: Tool, arguments: dict[str, Any]) -> tuple[str, ...] | None:
    if not callable(tool.approval):
        return None
    source = f"The approval function of {tool.spec.name}"
    try:
        result = await invoke_callback(tool.approval, ctx, arguments, source=source, timeout=tool.timeout)
        references = [result] if isinstance(result, str) else list(result or ())
    except Exception:  # The call still waits for approval, and the application chooses who decides.
        return ()
    return tuple(dict.fromkeys(item.strip() for item in references if isinstance(item, str) and item.strip()))


def _build_started_event(ctx: Context[Any], call: Call) -> ev.ToolStarted:
    return ev.ToolStarted(call_id=call.id, name=call.name, call_key=ctx.derive_call_key(call))


async def _invoke_tool(ctx: Context[Any], started: ev.ToolStarted, tool: Tool, arguments: dict[str, Any]) -> Any:
    context_argument = {tool.context_parameter: ctx.apply_event(started)} if tool.context_parameter else {}
    function = partial(tool.function, **arguments, **context_argument)
    return await invoke_callback(function, source=f"Tool {tool.spec.name}", timeout=tool.timeout)


def _describe_failure(error: Exception) -> str:
    return "It took too long." if isinstance(error, TimeoutError) else format_error(error)


def _find_concurrent_calls(
    ctx: Context[Any], first: Call, available_tools: Mapping[str, object]
) -> list[tuple[Tool, Call]]:
    """The consecutive read-only calls from `first` on, if there are several. Any other call is a barrier."""
    pending_calls, batch = ctx.state.turn.pending_calls, []
    for call in pending_calls[pending_calls.index(first) :][:MAX_CONCURRENT_CALLS]:
        tool = available_tools.get(call.name)
        if not (isinstance(tool, Tool) and tool.read_only) or tool.approval or tool.final or tool.delegate:
            break
        batch.append((tool, call))
    return batch if len(batch) > 1 else []


async def _execute_concurrently(ctx: Context[Any], agent: Agent, batch: list[tuple[Tool, Call]]) -> ev.ToolReturned:
    """The first call's result. It carries the others, so that a turn that resumes after it repeats none of them."""

    async def execute_call(tool: Tool, call: Call) -> ev.ToolReturned:
        try:
            arguments = tool.parse_arguments(call.arguments)
        except ValueError as error:
            return _build_argument_error_event(agent, call, error, is_internal=False)
        try:
            result = await _invoke_tool(ctx, _build_started_event(ctx, call), tool, arguments)
        except Exception as error:
            return _build_error_event(agent, call, _describe_failure(error), is_internal=False)
        return _build_success_event(agent, call, result)

    first, *others = await asyncio.gather(*(execute_call(tool, call) for tool, call in batch))
    return first.but(concurrent_results=tuple(others))


def _build_success_event(agent: Agent, call: Call, result: Any) -> ev.ToolReturned:
    if isinstance(result, RetrievedText):
        return _build_result_event(agent, call, result.text).but(retrieval=result.retrieval)
    return _build_result_event(agent, call, _serialize_result(result))


def _serialize_result(result: Any) -> str:
    try:
        return result if isinstance(result, str) else to_json(result, fallback=str).decode()
    except ValueError:  # The tool succeeded, so this must not be reported as a failure.
        return repr(result)


def _build_result_event(
    agent: Agent, call: Call, output: str, failed: bool = False, is_internal: bool = False
) -> ev.ToolReturned:
    if len(output) > MAX_TOOL_OUTPUT_LENGTH:
        output = (
            f"{output[:MAX_TOOL_OUTPUT_LENGTH]}\n[Cut at {MAX_TOOL_OUTPUT_LENGTH:,} of {len(output):,} characters.]"
        )
    output = output.encode(errors="replace").decode()  # A lone surrogate cannot be stored as JSON.
    return ev.ToolReturned(
        agent=agent.name, call_id=call.id, name=call.name, output=output, failed=failed, is_internal=is_internal
    )


def _build_error_event(agent: Agent, call: Call, message: str, is_internal: bool) -> ev.ToolReturned:
    return _build_result_event(agent, call, f"Error: {message}", failed=True, is_internal=is_internal)


def _build_argument_error_event(agent: Agent, call: Call, error: ValueError, is_internal: bool) -> ev.ToolReturned:
    return _build_error_event(agent, call, f"Bad arguments. {format_validation_error(error, 'arguments')}", is_internal)


def _build_outcome_unknown_event(call: Call) -> ev.Stopped:
    return ev.Stopped(code="OUTCOME_UNKNOWN", reason=f"{call.name}({call.arguments}) began, and did not finish.")

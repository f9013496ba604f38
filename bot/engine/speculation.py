"""Starts the first model call of each likely team beside triage's, and uses the reply of the team that triage chooses.

The speculative turn runs on a copy of the conversation and ends at the model's reply, so it records no event and runs
no tool.
"""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from pydantic import ValidationError

from bot.logs import describe_error, log
from bot.runs.events import StepDiscarded
from bot.runs.unit_of_work import UnitOfWork
from handoff import Call, Context, Handoff, Model, ModelError, Reply, Request, State, Team, apply, take_turn
from handoff.edits import strip_transfer_note
from handoff.events import Stepped
from handoff.models import rate_limit_callback
from handoff.team import ModelCaller
from handoff.transfer_context import TransferArguments

CHARACTERS_PER_TOKEN = 4  # Estimates the input of a cancelled call, for which the provider reports no usage.


class SpeculationPolicy(Protocol):
    @property
    def is_enabled(self) -> bool: ...
    @property
    def is_suspended(self) -> bool: ...
    async def guess_handoffs(self, ctx: Context[Any]) -> list[Handoff]: ...
    def record_guess(self, is_correct: bool) -> None: ...
    def record_rate_limit(self) -> None: ...


class SpeculativeCall:
    """`request` is set once the model call has started."""

    def __init__(self, team: Team, handoff: Handoff, ctx: Context[Any]) -> None:
        self.handoff = handoff
        self.request: Request | None = None
        self.reply: Reply | None = None
        self.error: ModelError | None = None
        self.task = asyncio.create_task(self._run_until_reply(team, ctx))

    def can_answer(self, request: Request) -> bool:
        return self.request is not None and not self.error and _strip_notes(self.request) == _strip_notes(request)

    async def _run_until_reply(self, team: Team, ctx: Context[Any]) -> None:
        try:
            # The real loop builds the request, from the state that a transfer without arguments would leave.
            call = Call(name=self.handoff.tool_name, id=f"call_{ctx.state.call_count + 1}")
            state = apply(ctx.state, Stepped(agent=ctx.state.agent_name, calls=(call,)))
            async with aclosing(take_turn(_copy_team(team, self._call_model), state, ctx.app)) as events:
                async for event in events:
                    if self.request or event.kind == "refused":
                        break
        except ModelError:
            pass  # Stored in `error`.
        except Exception as error:  # The real turn raises the same error, if triage chooses this team.
            log.warning("speculation_failed", run=ctx.state.run_id, error=describe_error(error))

    async def _call_model(self, model: Model, request: Request, ctx: Context[Any]) -> Reply:
        self.request = request
        try:
            self.reply = await model.step(request)
        except ModelError as error:
            self.error = error
            raise
        return self.reply


class Speculator:
    """One for each leased run. Turns must use `team`, whose model calls pass through this object."""

    def __init__(self, unit_of_work: UnitOfWork, policy: SpeculationPolicy | None) -> None:
        self._unit_of_work = unit_of_work
        self._calls: list[SpeculativeCall] = []
        self._discarded_steps: list[StepDiscarded] = []
        self.team = unit_of_work.desk.team
        if policy and policy.is_enabled:
            self.team = _copy_team(self.team, partial(self._call_model, policy))

    def record_discarded_steps(self, is_turn_active: bool) -> None:
        """Without an active turn, as after a claim or a pause, nothing will ask for the speculative reply."""
        if not is_turn_active:
            self.discard_calls()
        while self._discarded_steps:
            step = self._discarded_steps.pop()
            log.info("model_call_discarded", run=self._unit_of_work.run.id, agent=step.agent)
            self._unit_of_work.record_event(step)

    def discard_calls(self, should_discard: Callable[[SpeculativeCall], bool] = lambda _: True) -> None:
        for call in list(filter(should_discard, self._calls)):
            self._calls.remove(call)
            call.task.cancel()
            if call.request:
                self._discarded_steps.append(self._build_discarded_step(call.request, call))

    async def _call_model(self, policy: SpeculationPolicy, model: Model, request: Request, ctx: Context[Any]) -> Reply:
        rate_limit_callback.set(partial(self._handle_rate_limit, policy))
        if reply := await self._take_reply(request):
            return reply
        if not self._can_speculate(ctx.state):
            return await model.step(request)
        guess = asyncio.create_task(self._start_calls(policy, ctx), name="guess")
        calls = self._calls = []
        confirmed_handoff = None
        try:
            reply = await model.step(request)
            if guess.done() and (handoffs := guess.result()):
                confirmed_handoff = next((item for item in handoffs if _is_transfer_without_summary(reply, item)), None)
                policy.record_guess(confirmed_handoff is not None)
            return reply
        finally:
            guess.cancel()
            if self._calls is calls:  # Otherwise this turn was cancelled, and the next has started its own.
                self.discard_calls(lambda call: call.handoff is not confirmed_handoff)

    async def _start_calls(self, policy: SpeculationPolicy, ctx: Context[Any]) -> list[Handoff]:
        """Return the guesses. They are scored even while speculation is suspended, so that it can resume."""
        try:
            handoffs = await policy.guess_handoffs(ctx)
        except Exception as error:  # Triage needs no guess.
            log.warning("speculation_failed", run=ctx.state.run_id, error=describe_error(error))
            return []
        if not policy.is_suspended:
            self._calls += (SpeculativeCall(self.team, handoff, ctx) for handoff in handoffs)
        return handoffs

    def _can_speculate(self, state: State) -> bool:
        """True for the start agent's first call of a turn, before any transfer and outside private queues."""
        run = self._unit_of_work.run
        is_delegate = state.run_id != run.conversation.run_id
        is_first_call = state.agent_name == self.team.start.name and not (state.past_agents or state.turn.step_count)
        return is_first_call and not (is_delegate or run.queue.is_private)

    async def _take_reply(self, request: Request) -> Reply | None:
        """Return the speculative reply if it answers `request`. Otherwise discard the speculative call, if any."""
        self.discard_calls(lambda call: not call.can_answer(request))
        if not self._calls:
            return None
        call = self._calls.pop()  # From here on it is the turn's own call, and is cancelled or fails with the turn.
        await call.task
        if call.error:
            raise call.error
        return call.reply

    def _handle_rate_limit(self, policy: SpeculationPolicy) -> None:
        policy.record_rate_limit()
        self.discard_calls(lambda call: not call.reply)  # Their retries would compete with the calls that are needed.

    def _build_discarded_step(self, request: Request, call: SpeculativeCall) -> StepDiscarded:
        config = self._unit_of_work.desk.config
        estimated_tokens = 0 if call.error else _estimate_input_tokens(request)
        model_name = (config.agents[request.agent].model or config.model).name
        reply = call.reply or Reply(input_tokens=estimated_tokens, model=model_name)
        return StepDiscarded(
            agent=request.agent,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cached_input_tokens=reply.cached_input_tokens,
            model=reply.model,
        )


def _copy_team(team: Team, call_model: ModelCaller) -> Team:
    """`dataclasses.replace` would validate every agent again."""
    team = copy(team)
    team.call_model = call_model
    return team


def _is_transfer_without_summary(reply: Reply, handoff: Handoff) -> bool:
    """A summary holds facts that the messages lack, so a reply that was written without it cannot be used."""
    if [call.name for call in reply.calls] != [handoff.tool_name]:
        return False
    try:
        return not TransferArguments.model_validate_json(reply.calls[0].arguments).summary
    except ValidationError:
        return False


def _strip_notes(request: Request) -> Request:
    """Remove triage's reason from the transfer note, and the ids and quotes that it copied from the messages."""
    messages = [
        message.but(text=strip_transfer_note(message.text)) if message.is_internal and message.source_ids else message
        for message in request.messages
    ]
    return replace(request, messages=messages)


def _estimate_input_tokens(request: Request) -> int:
    texts = [request.instructions, *(message.text for message in request.messages)]
    texts += [f"{spec.name} {spec.description} {spec.parameters}" for spec in request.tools]
    return sum(map(len, texts)) // CHARACTERS_PER_TOKEN

"""Runs a whole turn in one call, for programs that store the state themselves."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from pydantic import BaseModel

from handoff import events as ev
from handoff.agents import Agent
from handoff.inputs import InputMessage, append_messages, parse_messages
from handoff.loop import iterate_turn
from handoff.messages import Call, File
from handoff.models import ModelError
from handoff.reducer import apply
from handoff.state import State
from handoff.team import Team, TeamOptions

RunInput = str | Sequence[InputMessage] | None


class RunOptions(TeamOptions, total=False):
    files: Sequence[File]
    state: State | None
    context: Any
    approve: bool | None
    decided_by: str
    denial_reason: str


RUN_OPTION_NAMES = list(RunOptions.__annotations__)


@dataclass(frozen=True)
class Result:
    state: State
    steps: list[ev.Event]
    output_type: type[BaseModel] | None = None  # Of the agent that answered.

    @property
    def output(self) -> Any:
        """The answer's text, or an instance of `output_type`. None while a call waits for approval."""
        answer = next((step for step in self.steps if isinstance(step, ev.Answered)), None)
        if answer and self.output_type:
            return None if answer.refusal else self.output_type.model_validate_json(answer.text)
        return answer and answer.text

    @property
    def refusal(self) -> str | None:
        """The model's reason for refusing the request, or None."""
        return next((step.refusal for step in self.steps if isinstance(step, ev.Answered)), None)

    @property
    def awaiting_approval(self) -> Call | None:
        return self.state.turn.pending_approval

    @property
    def approvers(self) -> tuple[str, ...] | None:
        """Who may decide on `awaiting_approval`, if its tool has an `approval` function."""
        return self.state.turn.approvers


class HandoffError(Exception):
    """The turn ended without an answer. `result` holds what was done, and its state can be continued."""

    def __init__(self, code: str, reason: str, result: Result) -> None:
        super().__init__(f"{code}: {reason}")
        self.code, self.result = code, result


class RunStream:
    """One turn, which runs while it is iterated. Leaving the iteration cancels the model call."""

    def __init__(self, agent: Agent | Team, message: RunInput, options: RunOptions, is_streamed: bool) -> None:
        if extra_keys := options.keys() - RUN_OPTION_NAMES:
            option_names = ", ".join(RUN_OPTION_NAMES)
            raise TypeError(f"run() has no option {extra_keys.pop()!r}. Its options are: {option_names}.")
        settings: dict[str, Any] = {key: value for key, value in options.items() if key in TeamOptions.__annotations__}
        self._team = replace(agent, **settings) if isinstance(agent, Team) else Team(agent, **settings)
        self._state, self._steps = _open_turn(self._team, message, options)
        self._context, self._is_streamed = options.get("context"), is_streamed
        self._has_started = False

    @property
    def result(self) -> Result:
        """The turn so far. If the iteration was left early, `run(agent, state=result.state)` continues it."""
        agent = self._team.agents.get(self._state.agent_name)
        return Result(self._state, list(self._steps), agent.output_type if agent else None)

    async def __aiter__(self) -> AsyncIterator[ev.Event | ev.TextDelta]:
        if self._has_started:
            raise RuntimeError("A RunStream can be iterated once. Read its `result`, or call run_stream again.")
        self._has_started = True
        for input_event in self._steps:
            yield input_event
        streamed_text = ""  # Of the current reply.
        try:
            async for event, state in iterate_turn(self._team, self._state, self._context, self._is_streamed):
                if isinstance(event, ev.TextDelta):
                    streamed_text += event.text
                else:
                    if isinstance(event, ev.Answered) and self._is_streamed:
                        if remainder := event.text.removeprefix(streamed_text[: len(event.text)]):
                            yield ev.TextDelta(agent=event.agent, text=remainder)
                    elif not isinstance(event, ev.Stepped) or event.calls:
                        streamed_text = ""
                    self._state = state
                    self._steps.append(event)
                yield event
        except ModelError as error:
            raise HandoffError("MODEL_FAILED", str(error), self.result) from error
        if isinstance(last_item := self._steps[-1], ev.Stopped):
            raise HandoffError(last_item.code, last_item.reason, self.result)


def _open_turn(team: Team, message: RunInput, options: RunOptions) -> tuple[State, list[ev.Event]]:
    """The state after the caller's input, and the events that represent that input."""
    state, approve, files = options.get("state"), options.get("approve"), tuple(options.get("files", ()))
    if not isinstance(message, str | list | tuple | None):
        raise TypeError(
            "The message must be text or a list of messages, even of one. To continue a run, pass state=result.state."
        )
    if not isinstance(state, State | None):
        raise TypeError("state must be a State: result.state, or State.model_validate_json(saved).")
    state = state or State(run_id=secrets.token_hex(16), agent_name=team.start.name)
    if state.turn.pending_approval and not isinstance(approve, bool):
        raise ValueError(f"{state.turn.pending_approval.name} waits for approval. Pass approve=True or approve=False.")
    steps: list[ev.Event] = []
    if state.turn.pending_approval:
        reason = "" if approve else options.get("denial_reason", "")
        steps.append(ev.Decided(approved=bool(approve), by=options.get("decided_by", ""), reason=reason))
    if isinstance(message, str):
        steps.append(ev.Asked(text=message, files=files))
    elif message is not None:
        *earlier_messages, last_item = parse_messages(message)
        state = append_messages(state, earlier_messages)
        steps.append(ev.Asked(text=last_item.text, id=last_item.id, files=last_item.files + files))
    for event in steps:
        state = apply(state, event)
    if not state.turn.is_open:
        raise ValueError("There is nothing to answer. Pass a message.")
    return state, steps


async def run(agent: Agent | Team, message: RunInput = None, **options: Unpack[RunOptions]) -> Result:
    """Answer `message`, a text or a conversation, starting at `agent` or continuing from `state`."""
    turn = RunStream(agent, message, options, is_streamed=False)
    async for _ in turn:
        pass
    return turn.result


def run_stream(agent: Agent | Team, message: RunInput = None, **options: Unpack[RunOptions]) -> RunStream:
    """`run` as an async iterable of the turn's events and text deltas."""
    return RunStream(agent, message, options, is_streamed=True)


def run_sync(agent: Agent | Team, message: RunInput = None, **options: Unpack[RunOptions]) -> Result:
    """`run` for code that has no running event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise RuntimeError("run_sync cannot be called while an event loop is running. Use `await run(...)`.")
    return asyncio.run(run(agent, message, **options))

"""Runs an agent's turn in a background task, while the run processor keeps handling messages and clicks."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable

from bot.desk.builtin_tools import BUILTIN_TOOL_NAMES
from bot.logs import describe_error, log
from bot.runs import escalations
from bot.runs.events import StepDiscarded
from bot.runs.handlers import turns
from bot.runs.ownership import Owner
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from handoff import Context, ModelError, Team, reassign, redact_secrets, take_turn
from handoff import events as ev


class TurnExecutor:
    """Pulls the turn's events in batches. A batch ends wherever the run must be checked or committed."""

    def __init__(self, unit_of_work: UnitOfWork, team: Team, on_done: Callable[[], None]) -> None:
        self._unit_of_work, self._on_done = unit_of_work, on_done
        self._events = _iterate_turn_events(unit_of_work.run, team)
        self.start_next_batch()

    def start_next_batch(self) -> None:
        self._initial_run = self._unit_of_work.run
        self._batch: list[ev.Event] = []
        self.task = asyncio.create_task(self._fill_batch())
        self.task.add_done_callback(lambda _: self._on_done())

    @property
    def should_cancel(self) -> bool:
        """A running tool always finishes, and so does a draft after a claim, because the assignee may use it."""
        is_tool_running = self._initial_run.conversation.turn.running_call_id
        return self._is_stale and not is_tool_running and self._unit_of_work.run.ownership.owner is not Owner.HUMAN

    def cancel_batch(self) -> None:
        """A model call that is still waiting for its reply is counted with no tokens."""
        unfinished = [ev.Stepped(agent=self._initial_run.conversation.agent_name)] if self.task.cancel() else []
        self._record_discarded_steps([*self._batch, *unfinished])

    def record_batch(self) -> ev.Event | None:
        """Record the finished batch, or the part of it that is still valid. Return the last event recorded."""
        if error := self.task.result():
            if not self._is_stale:
                turns.handle_model_error(self._unit_of_work, error)
            return None
        if self._is_stale:
            return self._record_stale_batch()
        turns.record_turn_events(self._unit_of_work, self._batch)
        return self._batch[-1] if self._batch else None

    def is_batch_repeatable(self, last_event: ev.Event | None) -> bool:
        """Whether losing this batch in a crash would cost only time, so that it needs no commit of its own."""
        agents = self._unit_of_work.desk.team.agents
        if isinstance(last_event, ev.ToolReturned) and (agent := agents.get(last_event.agent)):
            return any(
                tool.spec.name == last_event.name and tool.idempotent and not tool.approval for tool in agent.tools
            )
        return isinstance(last_event, ev.Transferred)

    @property
    def _is_stale(self) -> bool:
        """Whether the conversation or its assigned agent has changed, or the agent was paused, during this batch."""
        run, initial = self._unit_of_work.run, self._initial_run
        ignores_pause = initial.has_approved_call or initial.conversation.turn.running_call_id
        return (
            run.conversation is not initial.conversation
            or run.routing.assigned_agent != initial.routing.assigned_agent
            or (self._unit_of_work.desk.is_paused(initial.next_agent) and not ignores_pause)
        )

    async def _fill_batch(self) -> ModelError | None:
        try:
            async for event in self._events:
                self._batch.append(event)
                if _ends_batch(event):
                    break
        except ModelError as error:
            log.warning("model_failed", run=self._initial_run.id, kind=error.kind, error=str(error))
            return error
        except Exception as error:
            log.error("turn_failed", run=self._initial_run.id, error=describe_error(error))
            self._batch = [ev.Stopped(code="FAILED", reason=redact_secrets(repr(error)))]
        return None

    def _record_stale_batch(self) -> ev.Event | None:
        """Keep only how the running tool call ended. Everything else was decided from an outdated conversation."""
        unit_of_work, last_event = self._unit_of_work, self._batch[-1]
        if isinstance(last_event, ev.Answered) and unit_of_work.run.ownership.owner is Owner.HUMAN:
            escalations.add_card_note(unit_of_work, "note_draft", last_event.text)
        call_id = self._initial_run.conversation.turn.running_call_id
        is_still_awaited = call_id == unit_of_work.run.conversation.turn.running_call_id
        valid_types = (ev.ToolReturned, ev.Delegated, ev.Stopped) if is_still_awaited else (ev.ToolReturned,)
        valid_events = [event for event in self._batch if call_id and isinstance(event, valid_types)]
        self._record_discarded_steps(event for event in self._batch if event not in valid_events)
        turns.record_turn_events(unit_of_work, valid_events)
        if call_id and not is_still_awaited:
            turns.report_late_result(unit_of_work, last_event)
        return valid_events[-1] if valid_events else None

    def _record_discarded_steps(self, events: Iterable[ev.Event]) -> None:
        for step in map(ev.unwrap_delegated_event, events):
            if isinstance(step, ev.Stepped):
                log.info("model_call_discarded", run=self._initial_run.id, agent=step.agent)
                self._unit_of_work.record_event(StepDiscarded.from_step(step))


async def _iterate_turn_events(run: Run, team: Team) -> AsyncIterator[ev.Event]:
    agent_name, conversation = run.routing.assigned_agent, run.conversation
    if agent_name in team.agents and not (conversation.turn.running_call_id or run.has_approved_call):
        yield await reassign(team, Context(run.acting_user, conversation), agent_name, "Chosen by staff")
    else:
        async for event in take_turn(team, conversation, run.acting_user):
            yield event


def _ends_batch(event: ev.Event) -> bool:
    if isinstance(inner_event := ev.unwrap_delegated_event(event), ev.ToolStarted):
        return inner_event.name not in BUILTIN_TOOL_NAMES
    if isinstance(event, ev.ToolReturned):
        return not event.is_internal
    return isinstance(event, ev.Transferred | ev.Answered | ev.Stopped | ev.ApprovalAsked)

from dataclasses import replace

from bot.desk.knowledge_tool import SEARCH_TOOL_NAME
from bot.runs.events import AgentAssigned, Event, MessageReceived, RunOpened
from bot.runs.state import RoutingState, Run
from bot.text.truncation import truncate_text
from handoff.events import Edited, Refused, Resumed, Stopped, ToolReturned, Transferred
from handoff.reducer import OUTCOME_UNKNOWN_OUTPUT

MAX_AGENT_PATH_LENGTH = 8
MAX_TOOL_RESULT_COUNT = 3
MAX_TOOL_RESULT_LENGTH = 300


def reduce_routing(run: Run, event: Event) -> RoutingState:
    routing, turn = run.routing, run.conversation.turn
    match event:
        case RunOpened():
            return RoutingState(agent_path=(event.agent,))
        case MessageReceived(role="asker") if not turn.is_open:
            return replace(routing, transfer_attempts=())
        case Resumed():
            return replace(routing, transfer_attempts=())
        case AgentAssigned(former_team=""):
            return replace(routing, assigned_agent="" if event.agent == run.conversation.agent_name else event.agent)
        case Transferred():
            return replace(
                routing,
                agent_path=(*routing.agent_path, event.to_agent)[-MAX_AGENT_PATH_LENGTH:],
                transfer_attempts=(*routing.transfer_attempts, event.but(filtered_history=None, note="")),
                brief_summary=event.brief.summary or routing.brief_summary,
                assigned_agent="",
            )
        case Refused():
            return replace(routing, transfer_attempts=(*routing.transfer_attempts, event))
        case ToolReturned(is_internal=False, handoff_target="") if event.name != SEARCH_TOOL_NAME:
            return _add_tool_result(routing, event.name, event.output)
        case Stopped() if interrupted := [call for call in turn.pending_calls if call.id == turn.running_call_id]:
            return _add_tool_result(routing, interrupted[0].name, OUTCOME_UNKNOWN_OUTPUT)
        case Edited(text=None) if any(message.id == event.id for message in run.conversation.history):
            attempts = tuple(attempt.but(reason="") for attempt in routing.transfer_attempts)
            return replace(routing, brief_summary="", transfer_attempts=attempts)  # They may quote the deleted text.
    return routing


def _add_tool_result(routing: RoutingState, tool_name: str, output: str) -> RoutingState:
    """A result that arrives late replaces the entry that says that its outcome is unknown."""
    excerpts = [text for text in routing.tool_result_excerpts if text != f"{tool_name}: {OUTCOME_UNKNOWN_OUTPUT}"]
    excerpts.append(f"{tool_name}: {truncate_text(output, MAX_TOOL_RESULT_LENGTH)}")
    return replace(routing, tool_result_excerpts=tuple(excerpts[-MAX_TOOL_RESULT_COUNT:]))

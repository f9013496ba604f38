"""Agents that transfer a conversation between them, under rules that make every turn end."""

from handoff.agents import Agent, Guard, GuardViolation, Handoff, handoff_tool_name
from handoff.errors import OutcomeUnknownError, redact_secrets
from handoff.filters import Filter, FilterContext, last_messages, user_messages_only, without_tools
from handoff.loop import take_turn
from handoff.messages import Call, File, Message, Retrieval, RetrievedText, Source
from handoff.models import Fallback, Model, ModelError, Reply, Request
from handoff.reducer import apply
from handoff.runner import HandoffError, Result, RunStream, run, run_stream, run_sync
from handoff.state import State
from handoff.team import Team
from handoff.testing import ScriptedModel
from handoff.tools import Context, Tool, ToolSpec, tool
from handoff.transfers import reassign

__all__ = [
    "Agent",
    "Call",
    "Context",
    "Fallback",
    "File",
    "Filter",
    "FilterContext",
    "Guard",
    "GuardViolation",
    "Handoff",
    "HandoffError",
    "Message",
    "Model",
    "ModelError",
    "OutcomeUnknownError",
    "Reply",
    "Request",
    "Result",
    "Retrieval",
    "RetrievedText",
    "RunStream",
    "ScriptedModel",
    "Source",
    "State",
    "Team",
    "Tool",
    "ToolSpec",
    "apply",
    "handoff_tool_name",
    "last_messages",
    "reassign",
    "redact_secrets",
    "run",
    "run_stream",
    "run_sync",
    "take_turn",
    "tool",
    "user_messages_only",
    "without_tools",
]

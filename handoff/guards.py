"""Runs an agent's input and output guards."""

from collections.abc import Sequence
from typing import Any

from handoff import events as ev
from handoff.agents import Agent, Guard, GuardViolation
from handoff.errors import redact_secrets
from handoff.messages import RetrievedText
from handoff.tools import Context, invoke_callback


async def run_input_guards(ctx: Context[Any], agent: Agent) -> ev.Admitted | ev.Stopped:
    """Check the agent's new messages with its input guards, and then call its `recall` function."""
    state = ctx.state
    text = "\n".join(message.text for message in state.unguarded_messages if message.role in ("user", "note"))
    if violation := await evaluate_guards(agent.input_guards, text, ctx):
        return ev.Stopped(code="INPUT_GUARD_TRIPPED", reason=violation.reason, guard_code=violation.code)
    if not agent.recall:
        return ev.Admitted(agent=agent.name)
    # Not `turn.question`, which still holds text that a filter or a guard removed.
    user_texts = [
        message.text for message in state.scoped_history if message.role == "user" and not message.is_internal
    ]
    question = "\n".join(user_texts[-max(len(state.turn.user_texts), 1) :])
    result = await invoke_callback(agent.recall, question, ctx, source="recall")
    if isinstance(result, RetrievedText):
        return ev.Admitted(agent=agent.name, recalled=result.text, retrieval=result.retrieval)
    return ev.Admitted(agent=agent.name, recalled=result or "")


async def evaluate_guards(guards: Sequence[Guard], text: str, ctx: Context[Any]) -> GuardViolation | None:
    for guard in guards:
        try:
            if result := await invoke_callback(guard, text, ctx, source="A guard"):
                return result if isinstance(result, GuardViolation) else GuardViolation(str(result))
        except Exception as error:  # A guard that raises rejects the text.
            return GuardViolation(f"A guard failed: {redact_secrets(repr(error))}")
    return None

"""The built-in tools that end a turn, and the output guard against false claims of an escalation."""

from typing import Any

from bot.desk.config.queues import Priority
from bot.desk.promises import contains_promise
from bot.desk.reply_policy import can_skip_reply
from handoff import Context, GuardViolation, tool
from handoff.events import Answered, Stopped

DESK_PROMPT = (
    "You work at a help desk in Slack; write Markdown. "
    "Only escalate_to_human reaches a person: never say that you called one."
)
FALSE_PROMISE_CODE = "false_promise"


@tool(final=True, idempotent=True)
async def escalate_to_human(reason: str = "", priority: Priority | None = None) -> Stopped:
    """Hand over to support staff, when you cannot solve it or a person is asked for.

    Args:
        priority: urgent only for a security incident or danger to someone; high if this person cannot work.
    """
    return Stopped(code="ESCALATED", reason=reason, attributes={"priority": priority} if priority else {})


@tool(final=True, idempotent=True)
async def decline(ctx: Context[Any], reason: str = "", message: str = "") -> Answered:
    """Refuse a request that you will not serve. Staff read the reason, the requester the message."""
    return Answered(agent=ctx.state.agent_name, text=message.strip(), refusal=reason or "No reason was given.")


@tool(final=True, idempotent=True)
async def no_reply(ctx: Context[Any]) -> Stopped:
    """For thanks or an announcement that needs no answer."""
    if not can_skip_reply(ctx.state):
        raise ValueError("This may be a request. Answer it, or escalate.")
    return Stopped(code="NO_REPLY")


BUILTIN_TOOLS = (escalate_to_human, decline, no_reply)
BUILTIN_TOOL_NAMES = frozenset(builtin_tool.spec.name for builtin_tool in BUILTIN_TOOLS)


async def detect_false_promise(text: str, ctx: Context[Any]) -> GuardViolation | None:
    """Reject a reply such as "I've called a colleague", which pages staff. An offer to call someone passes."""
    if contains_promise(text):
        return GuardViolation("The reply says that a person was called, but no tool was.", FALSE_PROMISE_CODE)
    return None

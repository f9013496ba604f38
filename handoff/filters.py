"""Context filters. A filter's result replaces the history for the rest of the run."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from handoff.messages import Message, pair_tool_results


@dataclass(frozen=True)
class FilterContext:
    run_id: str
    from_agent: str
    to_agent: str
    reason: str
    app: Any = None


Filter = Callable[[list[Message], FilterContext], Sequence[Message] | Awaitable[Sequence[Message]]]


def user_messages_only(messages: list[Message], ctx: FilterContext) -> list[Message]:
    return [message for message in messages if message.role == "user"]


def without_tools(messages: list[Message], ctx: FilterContext) -> list[Message]:
    return [message for message in messages if message.role != "tool" and not message.calls]


def last_messages(count: int) -> Filter:
    """Keep the last `count` messages, and the requester's latest even if it is older."""
    if count < 1:
        raise ValueError(f"last_messages({count}) would keep nothing. `count` must be 1 or more.")

    def keep_last_messages(messages: list[Message], ctx: FilterContext) -> list[Message]:
        tail = messages[-count:]
        if not user_messages_only(tail, ctx):
            tail = user_messages_only(messages, ctx)[-1:] + tail
        return pair_tool_results(tail)

    return keep_last_messages

"""Converts the earlier messages that a caller passes to `run` into history."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import ValidationError

from handoff.messages import Call, FrozenModel, Message, pair_tool_results
from handoff.state import State

InputMessage = Message | Mapping[str, Any]


class TextPart(FrozenModel):
    type: Literal["text", "input_text", "output_text"]
    text: str


class ChatToolCall(FrozenModel):
    id: str
    function: Call


class ChatMessage(FrozenModel):
    """A message in the Chat Completions format."""

    role: Literal["user", "assistant", "tool", "system", "developer"]
    content: str | list[TextPart] | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str = ""


def parse_messages(items: Sequence[InputMessage]) -> list[Message]:
    """Raises ValueError unless each item is a message and the last one is the user's."""
    messages = [item if isinstance(item, Message) else _parse_dict(item, index) for index, item in enumerate(items)]
    if not messages or messages[-1].role != "user":
        raise ValueError("The last input message must have role 'user': it is the one that the agent answers.")
    return messages


def _parse_dict(item: Mapping[str, Any], index: int) -> Message:
    try:
        parsed = ChatMessage.model_validate(item)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"][:1])) or "type"
        raise ValueError(
            f"Input message {index} has an invalid {field}. Pass a Message, or a dict with a role (user, assistant, "
            "tool, system or developer) and text content. Pass images as files=[File(...)]."
        ) from None
    if parsed.content is None and not parsed.tool_calls:
        raise ValueError(f"Input message {index} has no content. Put its text under the key 'content'.")
    content = parsed.content or ""
    return Message(
        role="note" if parsed.role == "system" or parsed.role == "developer" else parsed.role,
        text=content if isinstance(content, str) else "\n".join(part.text for part in content),
        id=parsed.tool_call_id,
        calls=tuple(call.function.but(id=call.id) for call in parsed.tool_calls or ()),
    )


def append_messages(state: State, messages: Sequence[Message]) -> State:
    """Add `messages` to the current agent's view. Calls are renumbered, so that their ids stay unique in the run."""
    agent, call_count = state.agent_name, state.call_count
    call_ids: dict[str, str] = {}
    history = []
    for message in messages:
        if message.is_internal:  # From another run's history: a routing note, or input that a guard rejected.
            continue
        calls = []
        for call in message.calls:
            call_count += 1
            call_ids[call.id] = f"call_{call_count}"
            calls.append(call.but(id=call_ids[call.id]))
        if message.role == "tool" and message.id not in call_ids:
            continue
        history.append(
            message.but(
                id=call_ids[message.id] if message.role == "tool" else message.id,
                agent=message.agent or (agent if message.role in ("assistant", "tool") else ""),
                scope=message.scope or (state.scope if calls or message.role == "tool" else ""),
                calls=tuple(calls),
                visible_to=(agent,),
                pending_guard_agents=(agent,) if message.role in ("user", "note") else (),
            )
        )
    return state.but(history=(*state.history, *pair_tool_results(history)), call_count=call_count)

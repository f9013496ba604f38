"""What individual servers reject, and how a request is rewritten for them. A new quirk is one row of `QUIRKS`."""

import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from handoff.messages import Message
from handoff.models import Request
from handoff.openai.conversion import Json, get_image_urls


@dataclass(frozen=True)
class Quirk:
    error_pattern: str  # Searched in the lowercased error body.
    rewrite_chat_body: Callable[[Json], Json] | None = None  # For Chat Completions only.
    rewrite_request: Callable[[Request], Request] | None = None
    statuses: tuple[int, ...] = (400, 422)
    is_permanent: bool = True  # A property of the server, so later calls apply it without a failed attempt.

    def matches_error(self, status: int, error_text: str) -> bool:
        return status in self.statuses and bool(re.search(self.error_pattern, error_text))


def _omit_field(name: str, body: Json) -> Json:
    return {key: value for key, value in body.items() if key != name}


def _omit_message_field(name: str, body: Json) -> Json:
    return body | {"messages": [_omit_field(name, message) for message in body["messages"]]}


def _add_empty_reasoning(body: Json) -> Json:
    """For messages that another agent or model wrote, or that a filter returned."""
    messages = [
        {"reasoning_content": ""} | message if message["role"] == "assistant" else message
        for message in body["messages"]
    ]
    return body | {"messages": messages}


def _format_call_id(call_id: str) -> str:
    return f"c{zlib.crc32(call_id.encode()):08x}"


def _rewrite_call_ids(body: Json) -> Json:
    messages = [dict(message) for message in body["messages"]]
    for message in messages:
        if "tool_call_id" in message:
            message["tool_call_id"] = _format_call_id(message["tool_call_id"])
        if "tool_calls" in message:
            message["tool_calls"] = [call | {"id": _format_call_id(call["id"])} for call in message["tool_calls"]]
    return body | {"messages": messages}


def _alternate_roles(body: Json) -> Json:
    """Join consecutive user or assistant messages, and put an assistant message between a tool result and the user."""
    messages: list[Json] = []
    for message in body["messages"]:
        role, previous_role = message["role"], messages[-1]["role"] if messages else None
        if role == previous_role != "tool":
            messages[-1] = message | {"content": _join_content(messages[-1]["content"], message["content"] or "")}
        elif (previous_role, role) == ("tool", "user"):
            messages += [{"role": "assistant", "content": "(no reply)"}, message]
        else:
            messages.append(message)
    return body | {"messages": messages}


def _join_content(first: str | list[Json], second: str | list[Json]) -> str | list[Json]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    part_lists = [[{"type": "text", "text": part}] if isinstance(part, str) else part for part in (first, second)]
    return part_lists[0] + part_lists[1]


def _replace_images_with_names(request: Request) -> Request:
    def replace_images(message: Message) -> Message:
        names = ", ".join(file.name for file in message.files if file.url in get_image_urls(message))
        return message.but(files=(), text=f"{message.text}\n[Images that you cannot view: {names}]")

    return replace(
        request,
        messages=[replace_images(message) if get_image_urls(message) else message for message in request.messages],
    )


def _omit_provider_data(request: Request) -> Request:
    return replace(request, messages=[message.but(provider_data=None) for message in request.messages])


QUIRKS = (
    # Gemini and Mistral reject fields that they do not know.
    Quirk(r"\bstore\b", partial(_omit_field, "store")),
    Quirk(r"stream_options", partial(_omit_field, "stream_options")),
    Quirk(
        r"(?=.*reasoning_content).*(forbidden|not permitted|unsupported)",
        partial(_omit_message_field, "reasoning_content"),
    ),
    # DeepSeek requires reasoning_content on assistant messages.
    Quirk(r"(?=.*reasoning_content).*(missing|passed back|required)", _add_empty_reasoning),
    # Mistral requires call ids of nine letters or digits.
    Quirk(r"tool.call.id.*\b(9|nine)\b", _rewrite_call_ids),
    # Gemma and Mistral chat templates require alternating roles.
    Quirk(r"must alternate|role \W*user\W* after role \W*tool", _alternate_roles, statuses=(400, 422, 500)),
    # A model without vision, or one image that the server cannot read. OpenRouter reports it as 404.
    Quirk(
        r"image|vision|multi-?modal",
        rewrite_request=_replace_images_with_names,
        statuses=(400, 404, 422, 500),
        is_permanent=False,
    ),
    # Reasoning that was encrypted with a key that is no longer in use.
    Quirk(r"encrypted", rewrite_request=_omit_provider_data, is_permanent=False),
)

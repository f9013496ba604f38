"""The Chat Completions wire format."""

import re

from handoff.markup import strip_reasoning
from handoff.messages import Message, ProviderData
from handoff.models import Reply, Request
from handoff.openai.conversion import (
    CONTENT_FILTER_REFUSAL,
    Json,
    build_output_format,
    format_message_text,
    get_image_urls,
    get_provider_data,
    parse_tool_call,
    read_token_counts,
    sanitize_arguments,
)

ENDPOINT_PATH = "/chat/completions"
STREAM_FIELDS: Json = {"stream": True, "stream_options": {"include_usage": True}}
REASONING_FIELDS = ("reasoning_content", "reasoning_details")  # DeepSeek and OpenRouter need these resent.
NO_REASONING_WITH_TOOLS_PATTERN = re.compile(r"gpt-5\.[4-9]|gpt-6-(sol|luna)")


def build_request_body(request: Request, model: str) -> Json:
    messages = [
        _convert_message(message, get_provider_data(message, request, model + ENDPOINT_PATH))
        for message in request.messages
    ]
    system = [{"role": "system", "content": request.instructions}] if request.instructions else []
    body: Json = {"messages": [*system, *messages]}
    if request.tools:
        body["tools"] = [{"type": "function", "function": vars(spec)} for spec in request.tools]
        if NO_REASONING_WITH_TOOLS_PATTERN.match(model):
            body["reasoning_effort"] = "none"
    if request.output_schema:
        body["response_format"] = {"type": "json_schema", "json_schema": build_output_format(request.output_schema)}
    return body


def _convert_message(message: Message, provider_data: ProviderData | None) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.id, "content": message.text}
    if message.calls:
        extras, fields = (provider_data.items, provider_data.message_fields or {}) if provider_data else ([], {})
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": sanitize_arguments(call)},
                **extra,
            }
            for call, extra in zip(message.calls, extras or [{}] * len(message.calls), strict=True)
        ]
        return {"role": "assistant", "content": message.text or None, "tool_calls": calls, **fields}
    if message.role == "assistant":
        return {"role": "assistant", "content": message.text}
    images = [{"type": "image_url", "image_url": {"url": url}} for url in get_image_urls(message)]
    text = format_message_text(message)
    return {"role": "user", "content": [{"type": "text", "text": text}, *images] if images else text}


def parse_response_body(body: Json, model: str) -> Reply:
    choice = body["choices"][0]
    message, finish_reason = choice.get("message") or {}, choice.get("finish_reason")
    if finish_reason == "error":
        raise ValueError("finish_reason is error")
    calls = message.get("tool_calls") or []
    # Gemini's thought signatures.
    extras = [{"extra_content": call["extra_content"]} if "extra_content" in call else {} for call in calls]
    text = message.get("refusal") or _read_text(message.get("content"))
    is_filtered = str(finish_reason).startswith("content_filter")  # Gemini appends the category.
    fields = {name: message[name] for name in REASONING_FIELDS if calls and message.get(name)}
    return Reply(
        text="" if is_filtered else strip_reasoning(text),
        calls=tuple(parse_tool_call(call["function"]) for call in calls),
        refusal=CONTENT_FILTER_REFUSAL if is_filtered else message.get("refusal") or None,
        is_truncated=finish_reason == "length",
        provider_data=ProviderData(model=model + ENDPOINT_PATH, items=extras, message_fields=fields or None)
        if any(extras) or fields
        else None,
        model=model,
        **read_token_counts(body.get("usage"), "prompt_tokens", "completion_tokens"),
    )


class StreamAssembler:
    """Joins the chunks of a stream into the body that the same call returns without streaming."""

    def __init__(self) -> None:
        self._message: Json = {}
        self._calls: dict[int, Json] = {}
        self._finish_reason: str | None = None
        self._usage: Json | None = None

    def add_chunk(self, chunk: Json) -> str:
        """Returns the chunk's text."""
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        delta["content"] = _read_text(delta.get("content"))
        for name in ("content", "refusal", *REASONING_FIELDS):
            if value := delta.get(name):
                self._message[name] = self._message[name] + value if name in self._message else value
        for call_delta in delta.get("tool_calls") or ():
            self._add_call_delta(call_delta)
        return str(delta["content"])

    def _add_call_delta(self, delta: Json) -> None:
        function, index = delta.get("function") or {}, delta.get("index")
        if index is None:  # Gemini omits it. A name starts the next call.
            index = len(self._calls) if function.get("name") else max(self._calls, default=0)
        call = self._calls.setdefault(index, {"function": {"name": "", "arguments": ""}})
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"] += function.get("arguments") or ""
        if "extra_content" in delta:
            call["extra_content"] = delta["extra_content"]

    def build_body(self) -> Json | None:
        """None if the stream has not reached its final chunk."""
        message = self._message | {"tool_calls": list(self._calls.values())}
        body = {"choices": [{"message": message, "finish_reason": self._finish_reason}], "usage": self._usage}
        return body if self._finish_reason else None


def _read_text(content: str | list[Json] | None) -> str:
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""

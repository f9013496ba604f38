"""The Responses wire format."""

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

ENDPOINT_PATH = "/responses"
STREAM_FIELDS: Json = {"stream": True}


def build_request_body(request: Request, model: str) -> Json:
    items = [
        item
        for message in request.messages
        for item in _convert_message(message, get_provider_data(message, request, model + ENDPOINT_PATH))
    ]
    body: Json = {"instructions": request.instructions, "input": items}
    if request.tools:
        body["tools"] = [{"type": "function", "strict": False, **vars(spec)} for spec in request.tools]
    if request.output_schema:
        body["text"] = {"format": {"type": "json_schema", **build_output_format(request.output_schema)}}
    return body


def _convert_message(message: Message, provider_data: ProviderData | None) -> list[Json]:
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.id, "output": message.text}]
    if message.role == "assistant":
        calls = (
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": sanitize_arguments(call)}
            for call in message.calls
        )
        if provider_data:
            return [item | next(calls) if item["type"] == "function_call" else item for item in provider_data.items]
        return [*([{"role": "assistant", "content": message.text}] if message.text else []), *calls]
    images = [{"type": "input_image", "image_url": url} for url in get_image_urls(message)]
    text = format_message_text(message)
    return [{"role": "user", "content": [{"type": "input_text", "text": text}, *images] if images else text}]


def parse_response_body(body: Json, model: str) -> Reply:
    output = body["output"]
    incomplete_reason = (body.get("incomplete_details") or {}).get("reason")
    calls = tuple(parse_tool_call(item) for item in output if item["type"] == "function_call")
    messages = [item for item in output if item["type"] == "message" and (calls or item.get("phase") != "commentary")]
    parts = [part for item in messages for part in item["content"]]
    refusal = "".join(part.get("refusal") or "" for part in parts)
    text = refusal or strip_reasoning("".join(part.get("text") or "" for part in parts))
    is_filtered = incomplete_reason == "content_filter"
    return Reply(
        text="" if is_filtered else text,
        calls=calls,
        refusal=CONTENT_FILTER_REFUSAL if is_filtered else refusal or None,
        is_truncated=bool(incomplete_reason) and not is_filtered,
        provider_data=None if is_filtered or refusal else _extract_provider_data(output, model),
        model=model,
        **read_token_counts(body.get("usage"), "input_tokens", "output_tokens"),
    )


def _extract_provider_data(output: list[Json], model: str) -> ProviderData | None:
    """The reply's output items, if they hold reasoning or phases that the next request must include."""
    if not all(item.get("encrypted_content") for item in output if item["type"] == "reasoning"):
        # Nothing is stored at the provider: unencrypted reasoning, and the ids that depend on it, cannot be resent.
        output = [
            {key: value for key, value in item.items() if key != "id"} for item in output if item["type"] != "reasoning"
        ]
    is_required = any(item["type"] == "reasoning" or item.get("phase") for item in output)
    return ProviderData(model=model + ENDPOINT_PATH, items=output) if is_required else None


class StreamAssembler:
    """Extracts the answer's text deltas from a stream. The final event holds the whole response."""

    def __init__(self) -> None:
        self._body: Json | None = None
        self._commentary_indexes: set[int] = set()

    def add_chunk(self, event: Json) -> str:
        """Returns the event's text."""
        match event.get("type"):
            case "response.output_item.added" if event["item"].get("phase") == "commentary":
                self._commentary_indexes.add(event["output_index"])
            case "response.output_text.delta" if event.get("output_index") not in self._commentary_indexes:
                return str(event["delta"])
            case "response.completed" | "response.incomplete":
                self._body = event["response"]
            case "response.failed":
                self._body = {"error": event["response"].get("error") or {"code": "response_failed"}}
            case "error":
                self._body = {"error": event}
        return ""

    def build_body(self) -> Json | None:
        """None if the stream has not reached its final event."""
        return self._body

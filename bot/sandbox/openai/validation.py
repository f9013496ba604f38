"""Detect the requests that OpenAI rejects with HTTP 400."""

import re
from collections.abc import Iterator

from bot.sandbox.loopback import Json

ValidationFailure = tuple[str, str]  # (parameter name, error message)


def get_model_generation(model: str) -> float:
    """Return the GPT version of a reasoning model (5 for the o-series), or 0 for any other model."""
    if match := re.match(r"gpt-([5-9](?:\.\d)?)", model):
        return float(match[1])
    return 5 if re.match(r"o\d", model) else 0


def get_reasoning_effort(body: Json) -> str | None:
    return body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")


def uses_reasoning(body: Json) -> bool:
    version = get_model_generation(body["model"])
    default = "medium" if version == 5 or version >= 5.5 else "none"
    return version > 0 and (get_reasoning_effort(body) or default) != "none"


def validate_request(api: str, body: Json, messages: list[Json]) -> Iterator[ValidationFailure]:
    yield from _validate_parameters(api, body)
    yield from _validate_tool_call_pairing(api, messages)
    for tool in body.get("tools") or ():
        if ("function" in tool) != (api == "chat"):
            yield "tools", "A tool is nested under 'function' on Chat Completions, and flat on Responses."
        function = tool.get("function", tool)
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", function.get("name", "")):
            yield "tools", f"Invalid tool name {function.get('name')!r}."
        if _has_array_without_items(function.get("parameters")):
            yield "tools", f"Invalid schema for function {function.get('name')!r}: array schema missing items."
        if function.get("strict"):
            schema = function.get("parameters", {})
            if schema.get("type") != "object" or "anyOf" in schema:
                yield "tools", "The root of a strict schema must be an object."
            yield from _validate_strict_schema(schema)


def _has_array_without_items(node: object) -> bool:
    if isinstance(node, dict):
        return (node.get("type") == "array" and "items" not in node) or _has_array_without_items(list(node.values()))
    return isinstance(node, list) and any(map(_has_array_without_items, node))


def _validate_parameters(api: str, body: Json) -> Iterator[ValidationFailure]:
    model, version = body["model"], get_model_generation(body["model"])
    # OpenAI accepts this, but then stores the conversation, so the fake rejects it.
    if body.get("store", api == "responses"):
        yield "store", "The fake OpenAI server requires store=false."
    if "parallel_tool_calls" in body and not body.get("tools"):
        yield "parallel_tool_calls", "'parallel_tool_calls' is only allowed when 'tools' are specified."
    if "max_tokens" in body and (version or api == "responses"):
        yield "max_tokens", "Unsupported parameter: 'max_tokens'."
    if get_reasoning_effort(body) == "none" and (version > 6 or model.startswith("gpt-6-astra")):
        yield "reasoning_effort", f"{model} does not support the effort 'none'."
    if uses_reasoning(body):
        yield from (
            (name, f"'{name}' is not supported with reasoning.") for name in ("temperature", "top_p") if name in body
        )
        if api == "chat" and version >= 5.4 and body.get("tools"):
            yield "reasoning_effort", f"Function tools with reasoning are not supported for {model}. Use /v1/responses."


def _validate_tool_call_pairing(api: str, messages: list[Json]) -> Iterator[ValidationFailure]:
    seen_ids: set[str] = set()
    unanswered: set[str] = set()
    for message in messages:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in unanswered:
                yield "messages", f"No tool call found for the result {message.get('tool_call_id')!r}."
            unanswered.discard(message.get("tool_call_id", ""))
        elif unanswered and api == "chat":
            break
        for call in message.get("tool_calls") or ():
            if not call.get("id") or call["id"] in seen_ids or len(call["id"]) > (40 if api == "chat" else 64):
                yield "messages", f"The tool call id {call.get('id')!r} is empty, repeated or too long."
            seen_ids.add(call["id"])
            unanswered.add(call["id"])
    if unanswered:
        yield "messages", f"No result follows the tool calls {sorted(unanswered)}."


def _validate_strict_schema(schema: Json, depth: int = 1) -> Iterator[ValidationFailure]:
    properties = schema.get("properties", {})
    if depth > 10:
        yield "tools", "A strict schema has at most 10 levels."
    if schema.get("type") == "object":
        if schema.get("additionalProperties") is not False:
            yield "tools", "Every object in a strict schema needs additionalProperties: false."
        if set(schema.get("required", ())) != set(properties):
            yield "tools", "Every property in a strict schema must be required."
    for child in [*schema.get("$defs", {}).values(), *schema.get("anyOf", ())]:
        yield from _validate_strict_schema(child, depth)
    for child in filter(None, [*properties.values(), schema.get("items")]):
        yield from _validate_strict_schema(child, depth + 1)

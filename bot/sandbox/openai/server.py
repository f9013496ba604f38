"""A fake OpenAI server on loopback. One responder serves both Chat Completions and Responses."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, takewhile
from typing import Any, Self
from uuid import uuid4

from aiohttp import web

from bot.sandbox.loopback import Json, start_loopback_server
from bot.sandbox.openai.validation import ValidationFailure, uses_reasoning, validate_request


@dataclass(frozen=True)
class ModelRequest:
    api: str  # "chat" or "responses"
    model: str
    instructions: str
    messages: list[Json]  # in Chat Completions form, without the instructions
    tools: list[str]
    body: Json


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json | str = field(default_factory=dict)  # a string is sent unchanged, even if it is invalid JSON
    id: str | None = None  # None generates an id; "" is sent as an empty id


@dataclass(frozen=True)
class ModelReply:
    text: str | None = None
    tool_calls: Sequence[ToolCall] = ()
    refusal: str | None = None
    finish_reason: str | None = None  # such as "length" or "content_filter"
    usage: bool = True
    # If `body` is set, it is sent unchanged and the fields above are ignored.
    status: int = 200
    body: Any = None
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_error(
        cls, status: int, code: str | None = None, message: str = "Failed.", param: str | None = None
    ) -> Self:
        kind = code if code == "insufficient_quota" else "server_error" if status >= 500 else "invalid_request_error"
        return cls(status=status, body={"error": {"message": message, "type": kind, "param": param, "code": code}})


Responder = Callable[[ModelRequest], ModelReply | str | Awaitable[ModelReply | str]]


class FakeOpenAI:
    """An async context manager. `respond` may return a string for a text reply, or never return to simulate a hang."""

    def __init__(self, respond: Responder, delay_seconds: float = 0.0) -> None:
        self.respond, self.delay_seconds = respond, delay_seconds
        self.url = ""
        self.requests: list[ModelRequest] = []
        self.rejection_reasons: list[str] = []  # the message of each HTTP 400 response
        self._reasoning_by_call_id: dict[str, Json] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        paths = {"chat": "/v1/chat/completions", "responses": "/v1/responses"}
        routes = [web.post(path, partial(self._handle_request, api)) for api, path in paths.items()]
        self.url = f"{await start_loopback_server(routes, 0, self._stack)}/v1"
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def _handle_request(self, api: str, http_request: web.Request) -> web.Response:
        request = _parse_request(api, await http_request.json())
        self.requests.append(request)
        reply = self._reject_if_invalid(request) or await self._call_responder(request)
        body = reply.body
        if body is None and reply.status == 200:
            body = _build_chat_completion(request, reply) if api == "chat" else self._build_response(request, reply)
        response = web.Response(text=body) if isinstance(body, str) else web.json_response(body)
        response.set_status(reply.status)
        response.headers.update(reply.headers)
        return response

    def _reject_if_invalid(self, request: ModelRequest) -> ModelReply | None:
        for param, reason in chain(
            validate_request(request.api, request.body, request.messages), self._validate_reasoning_items(request)
        ):
            self.rejection_reasons.append(reason)
            return ModelReply.from_error(400, message=reason, param=param)
        return None

    async def _call_responder(self, request: ModelRequest) -> ModelReply:
        await asyncio.sleep(self.delay_seconds)
        answer = self.respond(request)
        reply = await answer if inspect.isawaitable(answer) else answer
        return ModelReply(reply) if isinstance(reply, str) else reply

    def _validate_reasoning_items(self, request: ModelRequest) -> Iterator[ValidationFailure]:
        items = _get_input_items(request.body)
        sent = {item.get("id"): item.get("encrypted_content") for item in items if item.get("type") == "reasoning"}
        if not all(sent.values()):
            yield "input", "Items are not kept when store is false: a reasoning item needs its encrypted_content."
        for item in items:
            required = self._reasoning_by_call_id.get(item.get("id", ""))
            if required and sent.get(required["id"]) != required["encrypted_content"]:
                yield (
                    "input",
                    f"Item {item['id']!r} was provided without its required reasoning item {required['id']!r}.",
                )

    def _build_response(self, request: ModelRequest, reply: ModelReply) -> Json:
        output: list[Json] = []
        parts: list[Json] = [{"type": "output_text", "text": reply.text, "annotations": []}] if reply.text else []
        parts += [{"type": "refusal", "refusal": reply.refusal}] if reply.refusal else []
        if parts:
            phase = "commentary" if reply.tool_calls else "final_answer"
            output.append(
                {"type": "message", "id": _generate_id("msg"), "role": "assistant", "phase": phase, "content": parts}
            )
        calls = [
            {"type": "function_call", "id": _generate_id("fc"), "call_id": call["id"], **call["function"]}
            for call in map(_build_chat_tool_call, reply.tool_calls)
        ]
        output = [{**item, "status": "completed"} for item in output + calls]
        if uses_reasoning(request.body):
            reasoning = {
                "type": "reasoning",
                "id": _generate_id("rs"),
                "summary": [],
                "encrypted_content": _generate_id("sealed"),
            }
            self._reasoning_by_call_id |= {call["id"]: reasoning for call in calls}
            output.insert(0, reasoning)
        incomplete_reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(
            reply.finish_reason or ""
        )
        return {
            "id": _generate_id("resp"),
            "object": "response",
            "model": request.model,
            "status": "incomplete" if incomplete_reason else "completed",
            "incomplete_details": {"reason": incomplete_reason} if incomplete_reason else None,
            "error": None,
            "output": output,
            **_build_usage(request, reply, "input_tokens", "output_tokens"),
        }


def _build_chat_completion(request: ModelRequest, reply: ModelReply) -> Json:
    message: Json = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
    if reply.tool_calls:
        message["tool_calls"] = [_build_chat_tool_call(call) for call in reply.tool_calls]
    finish = reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")
    return {
        "id": _generate_id("chatcmpl"),
        "object": "chat.completion",
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        **_build_usage(request, reply, "prompt_tokens", "completion_tokens"),
    }


def _build_chat_tool_call(call: ToolCall) -> Json:
    arguments = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    call_id = _generate_id("call") if call.id is None else call.id
    return {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _build_usage(request: ModelRequest, reply: ModelReply, input_key: str, output_key: str) -> Json:
    """Estimate token usage at four characters per token."""
    output = f"{reply.text or ''}{reply.refusal or ''}" + "".join(str(call.arguments) for call in reply.tool_calls)
    counts = {input_key: len(json.dumps(request.body)) // 4, output_key: len(output) // 4 + 1}
    usage = {**counts, "total_tokens": sum(counts.values()), f"{input_key}_details": {"cached_tokens": 0}}
    return {"usage": usage} if reply.usage else {}


def _generate_id(prefix: str) -> str:
    return f"{prefix}_{uuid4().hex[:24]}"


def _parse_request(api: str, body: Json) -> ModelRequest:
    raw_messages = body["messages"] if api == "chat" else _convert_to_chat_messages(_get_input_items(body))
    messages = [{**message, "content": _convert_to_chat_content(message.get("content"))} for message in raw_messages]
    system = [item["content"] for item in takewhile(lambda item: item["role"] in ("system", "developer"), messages)]
    instructions = "\n\n".join(filter(None, [body.get("instructions"), *system]))
    tools = [tool.get("function", tool).get("name", "") for tool in body.get("tools") or ()]
    return ModelRequest(api, body["model"], instructions, messages[len(system) :], tools, body)


def _get_input_items(body: Json) -> list[Json]:
    items = body.get("input", [])
    return [{"role": "user", "content": items}] if isinstance(items, str) else list(items)


def _convert_to_chat_messages(items: list[Json]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        match item.get("type", "message"):
            case "message":
                messages.append({"role": item["role"], "content": item["content"]})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = ToolCall(item["name"], item["arguments"], item.get("call_id", ""))
                messages[-1].setdefault("tool_calls", []).append(_build_chat_tool_call(call))
            case "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": item["output"]})
    return messages


def _convert_to_chat_content(content: str | list[Json] | None) -> str | list[Json] | None:
    """Convert `content` to Chat Completions format, as a plain string if it contains only text."""
    if not isinstance(content, list):
        return content
    parts = [_convert_to_chat_part(part) for part in content]
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _convert_to_chat_part(part: Json) -> Json:
    if part["type"] == "input_image":
        return {"type": "image_url", "image_url": {"url": part["image_url"]}}
    return {"type": "text", "text": part["text"]} if "text" in part else part

"""Conversions that Chat Completions and Responses share."""

from typing import Any

from pydantic_core import from_json, to_json

from handoff.messages import Call, Message, ProviderData
from handoff.models import Request
from handoff.tools import sanitize_tool_name

Json = dict[str, Any]
CONTENT_FILTER_REFUSAL = "The provider's content filter blocked it."
# Notes quote users and documents, so they are sent with the user role, never the system role.
ROLE_PREFIXES = {"staff": "[Support staff] ", "note": "[Context, not from the requester] "}


def format_message_text(message: Message) -> str:
    return ROLE_PREFIXES.get(message.role, "") + message.text


def get_image_urls(message: Message) -> list[str]:
    return [file.url for file in message.files if file.url and file.media_type.startswith("image/")]


def get_provider_data(message: Message, request: Request, model: str) -> ProviderData | None:
    """A reply's provider data, which is resent only to the agent, the model and the API that it came from."""
    provider_data = message.provider_data
    return provider_data if provider_data and provider_data.model == model and message.agent == request.agent else None


def parse_tool_call(function: Json) -> Call:
    arguments = function.get("arguments") or {}
    text = arguments.strip() or "{}" if isinstance(arguments, str) else to_json(arguments).decode()
    return Call(name=sanitize_tool_name(function.get("name") or "unnamed"), arguments=text)


def sanitize_arguments(call: Call) -> str:
    """Return the call's arguments, or an empty object if they are invalid JSON, which some servers reject."""
    try:
        return call.arguments if isinstance(from_json(call.arguments), dict) else "{}"
    except ValueError:
        return "{}"


def read_token_counts(usage: Json | None, input_key: str, output_key: str) -> Json:
    """The token fields of a `Reply`. The two APIs name them differently."""
    usage = usage or {}
    return {
        "input_tokens": usage.get(input_key) or 0,
        "output_tokens": usage.get(output_key) or 0,
        "cached_input_tokens": (usage.get(f"{input_key}_details") or {}).get("cached_tokens") or 0,
    }


def build_output_format(schema: Json) -> Json:
    """Not strict: strict mode rejects schemas with optional fields, and the loop validates the answer."""
    return {"name": "output", "schema": schema, "strict": False}

"""Converts MCP schemas and results to what a model's server accepts."""

import base64
import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from bot.text.files import TEXT_MEDIA_TYPES

if TYPE_CHECKING:
    from mcp import types

SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
LITERAL_KEYWORDS = ("const", "default", "enum", "examples")


def add_missing_items(schema: Any) -> Any:
    """Give each array `items: {}` if it has none. JSON Schema makes it optional, but OpenAI rejects the request."""
    if isinstance(schema, list):
        return [add_missing_items(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
            result[keyword] = {name: add_missing_items(child) for name, child in value.items()}
        elif keyword not in LITERAL_KEYWORDS:
            result[keyword] = add_missing_items(value)
    schema_type = schema.get("type")
    if "array" in (schema_type if isinstance(schema_type, list) else [schema_type]):
        result.setdefault("items", {})
    return result


def format_result(result: "types.CallToolResult") -> str:
    parts = list(filter(None, map(_format_part, result.content)))
    if result.structured_content is not None and not _is_duplicate(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts) or "The tool returned nothing."


def _format_part(part: "types.ContentBlock") -> str:
    from mcp import types

    match part:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            if (resource.mime_type or "").startswith(TEXT_MEDIA_TYPES):
                with suppress(ValueError):  # The tool has run, so invalid base64 must not read as its failure.
                    return base64.b64decode(resource.blob).decode(errors="replace")
            return f"[{resource.uri} left out]"
        case types.ResourceLink():
            return " ".join(filter(None, [part.title or part.name, f"({part.uri})", part.description]))
    return f"[{part.type} left out]"


def _is_duplicate(structured_content: Any, parts: list[str]) -> bool:
    """Servers repeat structured content as JSON text, and wrap a value that is not an object in `result`."""
    values: list[Any] = list(parts)
    for index, part in enumerate(parts):
        with suppress(ValueError):
            values[index] = json.loads(part)
    return structured_content in [*values, *({"result": value} for value in (values, *values, *parts))]

"""desk.yml's JSON Schema, for editors."""

from datetime import timedelta
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from bot.desk.config.fields import ShorthandSection
from bot.desk.config.models import DeskConfig, HandoffConfig
from bot.desk.phrases import load_default_phrases


class _ShorthandSchemaGenerator(GenerateJsonSchema):
    """A list may be written as its one item, and some sections as the value of their first key."""

    def list_schema(self, schema: core_schema.ListSchema) -> JsonSchemaValue:
        full = super().list_schema(schema)
        return {"anyOf": [full, full["items"]]}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        full = super().model_schema(schema)
        if schema["cls"] is HandoffConfig:
            full["properties"]["enabled"]["type"] = ["boolean", "string"]
        if issubclass(schema["cls"], ShorthandSection):
            return {"anyOf": [full, next(iter(full["properties"].values()))]}
        return full

    def encode_default(self, dft: Any) -> Any:
        return f"{dft.total_seconds():.0f}s" if isinstance(dft, timedelta) else super().encode_default(dft)


def build_desk_schema() -> dict[str, Any]:
    schema = DeskConfig.model_json_schema(schema_generator=_ShorthandSchemaGenerator)
    phrases = {key: {"type": "string", "default": text} for key, text in load_default_phrases().items()}
    schema["properties"]["phrases"] = {"type": "object", "properties": phrases, "additionalProperties": False}
    return schema | {"title": "A Switchboard desk"}

"""Converts pydantic's validation errors for desk.yml to messages that give the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from bot.desk.config.models import AgentConfig, DeskConfig
from bot.desk.config.yaml_loader import KeyPath
from bot.text.suggestions import format_suggestion

NOT_A_URL_MESSAGE = "This is not a URL. Write it in full, starting with http:// or https://."
MESSAGES_BY_ERROR_TYPE = {
    "missing": "This key is required. Add it, with a value.",
    "string_type": "This must be one piece of text. Quote it if it holds a colon or starts with [ or {.",
    "string_too_short": "This is empty. Give it a value.",
    "too_short": "This is empty. Give it at least one entry.",
    "model_type": "This needs keys of its own, each on an indented line as `key: value`.",
    "dict_type": "This needs keys of its own, each on an indented line as `key: value`, with no dashes.",
    "bool_parsing": "Write true or false.",
    "url_parsing": NOT_A_URL_MESSAGE,
    "url_scheme": NOT_A_URL_MESSAGE,
}
# Pydantic adds these to a location to name the member of a union that failed.
UNION_MEMBER_PREFIXES = ("list[", "function-", "[key]")
REDUNDANT_UNION_MEMBERS = ("constrained-str", "literal['never']")


def filter_root_errors(errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Keep one error for each union, and drop the keys that are missing only because they were misspelled."""
    errors = [
        error | {"loc": tuple(key for key in error["loc"] if not str(key).startswith(UNION_MEMBER_PREFIXES))}
        for error in errors
        if not any(key in REDUNDANT_UNION_MEMBERS for key in error["loc"])
    ]
    unknown_paths = [error["loc"] for error in errors if error["type"] == "extra_forbidden"]

    def is_misspelled(key_path: KeyPath) -> bool:
        sibling_keys = [str(path[-1]).lower() for path in unknown_paths if path[:-1] == key_path[:-1]]
        return bool(get_close_matches(str(key_path[-1]), sibling_keys))

    return [error for error in errors if not (error["type"] == "missing" and is_misspelled(error["loc"]))]


def format_error_message(error: ErrorDetails) -> str:
    if error["type"] == "extra_forbidden":
        key, allowed_keys = str(error["loc"][-1]), _list_allowed_keys(error["loc"][:-1])
        if key in AgentConfig.model_fields.keys() | DeskConfig.model_fields.keys():
            return f"This key does not belong here. Check its indentation. Keys here are: {', '.join(allowed_keys)}."
        return f"Unknown key. {format_suggestion(key, allowed_keys)}"
    message = MESSAGES_BY_ERROR_TYPE.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return message if message.endswith((".", "?")) else f"{message}."


def _list_allowed_keys(key_path: KeyPath) -> list[str]:
    section: Any = DeskConfig
    keys = iter(key for key in key_path if isinstance(key, str))
    for key in keys:
        annotation = section.model_fields[key].annotation
        (section,) = _find_section_models(annotation)
        if get_origin(annotation) is dict:
            next(keys, None)  # The name of an agent or a queue.
    return list(section.model_fields)


def _find_section_models(annotation: Any) -> Iterable[Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for argument in get_args(annotation) for section in _find_section_models(argument)]

"""Traverses stored models by the marks of `handoff.fields`, so that a new event needs no redaction code."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from handoff.fields import DataClass

MARKS_BY_SENSITIVITY = (DataClass.FREE_TEXT, DataClass.USER_NAME, DataClass.USER_ID)


@cache
def get_field_marks(model_type: type[BaseModel]) -> dict[str, DataClass]:
    """The most sensitive mark in each field's type. `Any`, as in a provider's JSON, counts as free text."""
    marks = {}
    for name, field in model_type.model_fields.items():
        parts = [*field.metadata, *_iterate_type_parts(field.annotation)]
        parts += [DataClass.FREE_TEXT] if Any in parts else []
        marks[name] = next((mark for mark in MARKS_BY_SENSITIVITY if mark in parts), DataClass.IDENTIFIER)
    return marks


def _iterate_type_parts(annotation: object) -> Iterator[object]:
    yield annotation
    for argument in get_args(annotation):
        yield from _iterate_type_parts(argument)


def iterate_models(value: object) -> Iterator[BaseModel]:
    """Every model in `value`, at any depth."""
    if isinstance(value, BaseModel):
        yield value
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for child in value.values() if isinstance(value, dict) else value:
            yield from iterate_models(child)


def map_strings(
    value: Any,
    convert_string: Callable[[str, DataClass], str],
    get_overrides: Callable[[BaseModel], dict[str, Any]],
    mark: DataClass = DataClass.IDENTIFIER,
) -> Any:
    """A copy of `value` with each string converted. `get_overrides` gives the fields of a model to set instead."""

    def convert_child(child: Any, child_mark: DataClass = mark) -> Any:
        return map_strings(child, convert_string, get_overrides, child_mark)

    if isinstance(value, BaseModel):
        marks = get_field_marks(type(value))
        fields = {name: convert_child(getattr(value, name), field_mark) for name, field_mark in marks.items()}
        return value.model_copy(update=fields | get_overrides(value))
    if isinstance(value, dict):
        return {convert_child(key, DataClass.IDENTIFIER): convert_child(child) for key, child in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(convert_child, value))
    return convert_string(value, mark) if type(value) is str else value  # A StrEnum member is not data.

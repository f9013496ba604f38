"""Redaction finds personal data by the marks on stored fields."""

from typing import Annotated, Any, get_args, get_origin, get_type_hints

import pytest
from pydantic import BaseModel, Field

from bot.desk.users import User
from bot.privacy.redaction import Redactor
from bot.privacy.slack_redaction import PendingRedaction
from bot.runs.events import LogEntry, MessageReceived
from bot.runs.inbox import InboxItem
from bot.runs.reducers import create_empty_run
from handoff.fields import DataClass, FreeText, Identifier, UserId, UserName
from handoff.messages import FrozenModel


def find_unmarked_strings(annotation, location, visited_models):
    if annotation is str:
        return [location]
    if get_origin(annotation) is Annotated and any(isinstance(part, DataClass) for part in annotation.__metadata__):
        return []
    if get_args(annotation) == (str, Any):  # Arbitrary JSON, which is redacted as free text.
        return []
    children = [(argument, location) for argument in get_args(annotation)]
    if isinstance(annotation, type) and annotation not in visited_models:
        visited_models.add(annotation)
        hints = get_type_hints(annotation, include_extras=True)
        names = annotation.model_fields if issubclass(annotation, BaseModel) else hints
        children = [(hints[name], f"{annotation.__name__}.{name}") for name in names]
    return [name for child in children for name in find_unmarked_strings(*child, visited_models)]


@pytest.mark.parametrize("stored_type", [LogEntry, InboxItem, PendingRedaction], ids=["log", "inbox", "redaction"])
def test_every_stored_string_has_a_mark_from_handoff_fields(stored_type):
    assert find_unmarked_strings(stored_type, "", set()) == []


def test_unmarked_string_is_found_at_any_depth():
    class Inner(FrozenModel):
        marked: FreeText | None
        unmarked: dict[Identifier, tuple[str, ...]] | None

    class Outer(FrozenModel):
        children: tuple[Annotated[Inner, Field()], ...]

    assert find_unmarked_strings(Outer, "", set()) == ["Inner.unmarked"]


def test_new_model_is_redacted_by_its_marks_alone():
    class NewEvent(FrozenModel):
        first: tuple[UserId, ...]
        second: UserName | None
        third: dict[Identifier, FreeText] = Field(alias="stored_name")
        fourth: list[dict[str, Any]]
        text: Identifier
        namesake: User

    text = "My passport is X-4471."
    message = MessageReceived(role="colleague", author=User(id="U1", name="Billing"), text=text)
    redactor = Redactor([LogEntry(timestamp=0, event=message)], create_empty_run("C1:1"), "U1")
    namesake = User(id="U12", name="Billing")
    event = NewEvent(
        first=("U1", "U12"),
        second="Billing",
        third={"key": f"Billing wrote {text}"},
        fourth=[{"reasoning": [text], "index": 1}],
        text="Billing",
        namesake=namesake,
    )

    assert redactor.redact_model(event) == NewEvent(
        first=("UFORGOTTEN", "U12"),
        second="Someone",
        third={"key": "(erased) wrote (erased)"},
        fourth=[{"reasoning": ["(erased)"], "index": 1}],
        text="Billing",
        namesake=namesake,
    )

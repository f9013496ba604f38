"""The messages of a conversation, and functions over lists of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic._internal._model_construction import ModelMetaclass

from handoff.fields import FreeText, Identifier

# The slots that `BaseModel.__setstate__` assigns. Calling their descriptors directly takes half the time.
_set_values, _set_fields_set, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class _FrozenModelMetaclass(ModelMetaclass):
    # Reducers match every event against many classes. Pydantic's own check runs in Python, at several times the cost.
    __instancecheck__ = type.__instancecheck__


class FrozenModel(BaseModel, metaclass=_FrozenModelMetaclass):
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)

    def but(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied. Every reducer calls this, and `model_copy` is slower."""
        values = self.__dict__ | changes
        if len(values) != len(self.__dict__):
            unknown, fields = min(changes.keys() - self.__dict__.keys()), ", ".join(self.__dict__)
            raise TypeError(f"{type(self).__name__} has no field {unknown!r}. Its fields: {fields}.")
        copy = object.__new__(type(self))
        _set_values(copy, values)
        _set_fields_set(copy, self.__pydantic_fields_set__.union(changes))
        _set_extra(copy, None)
        _set_private(copy, None)
        return copy


class File(FrozenModel):
    name: FreeText
    media_type: Identifier = ""
    url: FreeText = ""  # May be a data URL that holds the file's content.


class Call(FrozenModel):
    name: Identifier
    arguments: FreeText = "{}"  # A JSON object.
    id: Identifier = ""


class ProviderData(FrozenModel):
    """Parts of a reply that must be sent back to its provider unchanged, such as encrypted reasoning."""

    model: Identifier  # Names both the model and the API that it was called through.
    items: list[dict[str, Any]]
    message_fields: dict[str, Any] | None = None  # Of a Chat Completions message, such as reasoning_content.


class Source(FrozenModel):
    name: Identifier  # What the model writes to cite it.
    title: FreeText = ""
    url: FreeText = ""


class Retrieval(FrozenModel):
    """The outcome of a search. It is stored beside the search's text, so that no code has to parse that text."""

    coverage: Literal["covered", "uncertain", "uncovered"]
    sources: tuple[Source, ...] = ()


@dataclass(frozen=True)
class RetrievedText:
    """A result of `recall` or of a tool. The model reads only `text`."""

    text: str
    retrieval: Retrieval


class Message(FrozenModel):
    role: Literal["user", "assistant", "tool", "staff", "note"]
    text: FreeText = ""
    id: Identifier = ""  # The application's id for the message or, for a tool result, the id of its call.
    agent: Identifier = ""  # The agent that wrote the reply or called the tool.
    calls: tuple[Call, ...] = ()
    files: tuple[File, ...] = ()
    provider_data: ProviderData | None = Field(default=None, alias="echo")
    # Set on transfer notes, corrections and input that a guard rejected. No transfer passes these to another agent.
    is_internal: bool = Field(default=False, alias="aside")
    visible_to: tuple[Identifier, ...] = Field(default=(), alias="readers")  # The agents whose requests include it.
    # The agents whose input guards have not checked it yet.
    pending_guard_agents: tuple[Identifier, ...] = Field(default=(), alias="unread_by")
    scope: Identifier = ""  # If set, the message is hidden while `State.scope` has another value.
    source_ids: tuple[Identifier, ...] = ()  # Of the messages that a transfer note or filter output is derived from.
    retrieval: Retrieval | None = None  # Set if `text` is the result of a search.


def pair_tool_results(messages: Sequence[Message]) -> list[Message]:
    """Put each tool result directly after its call. Drop calls without a result, and results without a call."""
    results = {message.id: message for message in messages if message.role == "tool"}
    paired_messages = []
    for message in messages:
        if message.calls:
            calls = tuple([call for call in message.calls if call.id in results])
            if calls:
                # The text and the reasoning may refer to a dropped call, so they are dropped too.
                paired_messages.append(
                    message if calls == message.calls else message.but(calls=calls, text="", provider_data=None)
                )
                paired_messages += [results.pop(call.id) for call in calls]
        elif message.role != "tool":
            paired_messages.append(message)
    return paired_messages


def collect_source_ids(messages: Iterable[Message]) -> tuple[str, ...]:
    """The application's ids of `messages`, and of the messages that they were derived from."""
    ids: dict[str, None] = {}
    for message in messages:
        if message.id and message.role != "tool":
            ids[message.id] = None
        if message.source_ids:
            ids.update(dict.fromkeys(message.source_ids))
    return tuple(ids)


def count_messages_to_trim(history: Sequence[Message], max_messages: int, max_characters: int) -> int:
    """0 within the limits. Otherwise enough of the oldest messages to reach half the limits, so that trims are rare."""
    remaining_length = sum([len(message.text) for message in history])
    if len(history) <= max_messages and remaining_length <= max_characters:
        return 0
    trim_count = 0
    for index, message in enumerate(history):
        if message.role == "user":  # Trimming at any other message could split a turn.
            trim_count = index
            if len(history) - index <= max_messages // 2 and remaining_length <= max_characters // 2:
                break
        remaining_length -= len(message.text)
    return trim_count


def truncate_result(message: Message, max_length: int) -> Message:
    """Return `message`, truncated to `max_length` characters if it is a tool result."""
    if message.role != "tool" or len(message.text) <= max_length:
        return message
    notice = "\n[Cut to fit the model's context.]"
    return message.but(text=message.text[: max_length - len(notice)] + notice)


def format_transcript(messages: Iterable[Message]) -> str:
    lines = []
    for message in messages:
        speaker = message.agent if message.role == "assistant" else message.role
        if message.text:
            lines.append(f"{speaker}: {message.text}")
        lines += [f"{speaker} called {call.name}({call.arguments})" for call in message.calls]
    return "\n".join(lines)

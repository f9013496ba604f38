"""Removes one user from another user's run. Each log entry keeps its index, so the run replays as before."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar, cast

from pydantic import BaseModel

from bot.desk.users import User
from bot.privacy.fields import get_field_marks, iterate_models, map_strings
from bot.runs.events import (
    AgentAssigned,
    ApproversFound,
    Event,
    LogEntry,
    MessageReceived,
    OutboxItemQueued,
    OwnerChanged,
)
from bot.runs.outbox import Answer, CardFile, CardNote, Page, RunFork, StaffReply, TicketComment, TicketCreation
from bot.runs.reducers.request import MAX_EXCERPT_LENGTH
from bot.runs.state import Run
from bot.text.truncation import truncate_text
from handoff import File, Message
from handoff.events import ApprovalAsked, Asked, Decided, Edited, Noted
from handoff.fields import DataClass

REDACTED_USER = User(id="UFORGOTTEN", name="Someone")
REDACTED_TEXT = "(erased)"
MIN_NAME_LENGTH = 3  # A shorter name, such as "Al", is not searched for in other users' text.
MIN_QUOTE_LENGTH = 12  # A shorter text, such as "ok", may also occur in another user's message.

ModelT = TypeVar("ModelT", bound=BaseModel)


def compile_user_pattern(user_id: str) -> re.Pattern[str]:
    """Matches `user_id`, but not a longer id that starts with it."""
    return re.compile(rf"{re.escape(user_id)}(?![A-Z0-9_])")


class Redactor:
    """Field marks decide what happens to each string. `_get_overrides` erases what the user wrote as a whole."""

    def __init__(self, entries: Sequence[LogEntry], run: Run, user_id: str) -> None:
        events = [entry.event for entry in entries]
        messages = [event for event in events if isinstance(event, MessageReceived) and event.author.id == user_id]
        self.has_asked = any(message.role == "asker" for message in messages)
        self.message_timestamps = {message.ts for message in messages if message.ts}
        self._user_id = user_id
        self._user_pattern = compile_user_pattern(user_id)
        self._unsent_item_ids = {item.id for item in run.outbox.pending_items}
        self._file_urls = {file.url for message in messages for file in message.files}
        self._names = _find_names(events, user_id)

        edits = [event for event in events if isinstance(event, Edited) and event.id in self.message_timestamps]
        decisions = [event for event in events if isinstance(event, Decided) and event.by == user_id]
        texts = {message.text for message in messages} | {edit.text for edit in edits if edit.text}
        texts |= {decision.reason for decision in decisions if decision.reason}
        self.is_in_approval_messages = self.has_asked or bool(decisions)
        self._quote_pattern = _compile_quote_pattern(texts, self._names, self._user_pattern)

        # A decision's note holds only the approver's name. It is queued with the decision's timestamp.
        items = [event.item for event in events if isinstance(event, OutboxItemQueued)]
        notes = [item for item in items if isinstance(item, CardNote)]
        decision_times = {entry.timestamp for entry in entries if entry.event in decisions}
        self._decision_note_ids = {note.id for note in notes if note.queued_at in decision_times}
        # A long copy is split into notes with one timestamp, so a quotation may span two of them.
        copy_times = {note.queued_at for note in notes if self._quote_pattern.search(f"{note.heading}\n{note.text}")}
        copy_times |= {entry.timestamp for entry in entries if entry.event in messages or entry.event in edits}
        first_page_ids = {item.card_number: item.id for item in reversed(items) if isinstance(item, Page)}
        # The notes, files and reminders in Slack that show the user. Cards are rendered again instead.
        self.post_ids = self._decision_note_ids | {
            item.id
            for item in items
            if (isinstance(item, CardNote) and item.queued_at in copy_times)
            or (isinstance(item, CardFile) and item.file.url in self._file_urls)
            or (isinstance(item, Page) and user_id in item.mentions and item.id != first_page_ids[item.card_number])
        }

    def redact_model(self, model: ModelT) -> ModelT:
        return cast(ModelT, map_strings(model, self._redact_string, self._get_overrides))

    def _redact_string(self, text: str, mark: DataClass) -> str:
        if mark is DataClass.FREE_TEXT:
            return self._quote_pattern.sub(REDACTED_TEXT, text)
        if mark is DataClass.USER_NAME and text in self._names:
            return REDACTED_USER.name
        if mark is DataClass.USER_ID and text in self._names:  # An approver may be given by email address.
            return REDACTED_USER.id
        return self._user_pattern.sub(REDACTED_USER.id, text)

    def _get_overrides(self, model: BaseModel) -> dict[str, Any]:
        match model:
            case User(id=self._user_id):
                return dict(REDACTED_USER.model_copy(update={"audience": model.audience, "is_bot": model.is_bot}))
            case User():  # Another user may have the same name.
                return dict(model)
            case MessageReceived(author=User(id=self._user_id)):
                return {"text": REDACTED_TEXT, "files": ()}
            case RunFork(requester=User(id=self._user_id)):
                return {"text": REDACTED_TEXT, "files": ()}
            case Asked() | Noted() | Message() if model.id in self.message_timestamps:
                return {"text": REDACTED_TEXT, "files": ()}
            case Edited(text=str()) if model.id in self.message_timestamps:
                return {"text": REDACTED_TEXT}
            case Decided(by=self._user_id) if model.reason:
                return {"reason": REDACTED_TEXT}
            case File() if model.url in self._file_urls:
                return {"name": REDACTED_TEXT, "url": ""}
            case StaffReply() if model.author_name in self._names:
                return {"text": REDACTED_TEXT}
            case CardNote() if model.id in self.post_ids and model.id not in self._unsent_item_ids:
                return {"heading": REDACTED_TEXT, "text": ""}
            case CardNote() if model.id in self._decision_note_ids:
                return {"heading": REDACTED_TEXT}
            case TicketComment(author=User(id=self._user_id)):
                return {"text": REDACTED_TEXT}
            case TicketCreation() | TicketComment() if model.id not in self._unsent_item_ids:
                return {"text": REDACTED_TEXT}  # A quotation may span two items, and nothing reads a sent one.
            case Page() if model.id in self._unsent_item_ids:  # It must still notify staff.
                return {"mentions": tuple("here" if target == self._user_id else target for target in model.mentions)}
            case AgentAssigned(misrouted_text=str()) if self.has_asked:
                return {"misrouted_text": ""}
        return {}


def _find_names(events: Sequence[Event], user_id: str) -> set[str]:
    """The values of the user's `UserName` fields, such as a display name and an email address."""
    names = {
        getattr(model, field_name)
        for model in iterate_models(list(events))
        if isinstance(model, User) and model.id == user_id
        for field_name, mark in get_field_marks(User).items()
        if mark is DataClass.USER_NAME
    }
    # An answer that staff reviewed holds only a name. The transition that follows it has the id.
    names |= {
        event.item.reviewer_name
        for event, next_event in pairwise(events)
        if isinstance(event, OutboxItemQueued) and isinstance(event.item, Answer)
        if isinstance(next_event, OwnerChanged) and next_event.actor_id == user_id
    }
    # The log does not say which address resolved to which approver, so all of that call's addresses count.
    call_ids = {event.call_id for event in events if isinstance(event, ApproversFound) and user_id in event.user_ids}
    for event in events:
        if isinstance(event, ApprovalAsked) and event.call.id in call_ids:
            names |= {reference for reference in event.approvers or () if "@" in reference}
    return names - {""}


def _compile_quote_pattern(texts: set[str], names: set[str], user_pattern: re.Pattern[str]) -> re.Pattern[str]:
    """Matches the user's id, names and `texts`, in each form in which a run copies them."""
    texts = texts | {text.removeprefix(f"{name}: ") for name in names for text in texts}
    quotes = {f"{name}: {text}" for name in names for text in texts}
    quotes |= {text for text in texts if len(text) >= MIN_QUOTE_LENGTH}
    # Webhooks and cards hold a truncated copy, and tool calls a JSON-encoded one.
    quotes |= {truncate_text(text, MAX_EXCERPT_LENGTH) for text in texts if len(text) > MAX_EXCERPT_LENGTH}
    quotes |= {json.dumps(quote, ensure_ascii=is_ascii)[1:-1] for quote in quotes for is_ascii in (False, True)}
    patterns = [*map(re.escape, sorted(quotes, key=len, reverse=True)), user_pattern.pattern]
    long_names = sorted((name for name in names if len(name) >= MIN_NAME_LENGTH), key=len, reverse=True)
    return re.compile("|".join([*patterns, *(rf"(?<!\w){re.escape(name)}(?!\w)" for name in long_names)]))

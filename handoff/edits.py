"""Applies the edit or deletion of a message, and removes the copies of its old text from the state."""

import json
import re
from collections.abc import Callable

from handoff import events as ev
from handoff.messages import Message

REMOVED_TEXT = "[edited or deleted]"
TRANSCRIPT_HEADING = "Transcript:\n"


def edit_history(history: tuple[Message, ...], event: ev.Edited, transfer_call_id: str) -> tuple[Message, ...]:
    """`history` after the edit. Returns the same tuple if it holds neither the message nor anything derived from it."""
    originals = [message for message in history if message.id == event.id and message.role != "tool"]
    derived = [message for message in history if event.id in message.source_ids]
    if not (originals or derived):
        return history
    rewritten = [message for message in derived if not message.is_internal]
    old_texts = [message.text for message in (*originals, *rewritten) if message.text != REMOVED_TEXT]
    redact_text = _build_redactor(old_texts)
    # Transfer calls have internal results. Their arguments may paraphrase the old text.
    internal_call_ids = {message.id for message in history if message.role == "tool" and message.is_internal}
    internal_call_ids.add(transfer_call_id)  # Its `on_handoff` has started, so it has no result yet.
    edited: list[Message] = []
    may_quote = not originals  # Without the original, it was trimmed or filtered, and its index is unknown.
    for message in history:
        if message.id == event.id and message.role != "tool":
            may_quote = True
            if event.text is not None:
                guard_agents = () if message.role == "staff" else message.visible_to
                edited.append(message.but(text=event.text, pending_guard_agents=guard_agents))
        elif event.id in message.source_ids and message.is_internal:
            note = strip_transfer_note(message.text, keep_transcript=bool(old_texts))
            edited.append(message.but(text=redact_text(note)))
        elif event.id in message.source_ids:  # The filter has not read the new text, so that cannot replace it.
            edited.append(message.but(text=REMOVED_TEXT, files=message.files if event.text is not None else ()))
        elif may_quote and (message.is_internal or message.role in ("assistant", "tool")):
            edited.append(_redact_message(message, redact_text, internal_call_ids))
        else:
            edited.append(message)
    return tuple(edited)


def _build_redactor(old_texts: list[str]) -> Callable[[str], str]:
    """A function that replaces each of `old_texts` where it occurs as whole words, verbatim or JSON-escaped."""
    texts = {text.strip() for text in old_texts} - {""}
    texts |= {json.dumps(text, ensure_ascii=is_ascii)[1:-1] for text in texts for is_ascii in (True, False)}
    if not texts:
        return str
    alternatives = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    pattern = re.compile(rf"(?:(?<![a-zA-Z0-9])|(?<=\\n))(?:{alternatives})(?![a-zA-Z0-9])")
    return lambda text: pattern.sub(REMOVED_TEXT, text)


def strip_transfer_note(note: str, keep_transcript: bool = True) -> str:
    """Return `note` without the reason and the brief, which a model wrote and which may paraphrase any message."""
    preamble, heading, transcript = note.partition(TRANSCRIPT_HEADING)
    first_line = preamble.partition("\n")[0]
    return f"{first_line}\n{heading}{transcript}".strip() if keep_transcript else first_line or REMOVED_TEXT


def _redact_message(message: Message, redact_text: Callable[[str], str], internal_call_ids: set[str]) -> Message:
    text = "" if any(call.id in internal_call_ids for call in message.calls) else redact_text(message.text)
    calls = tuple(
        call.but(arguments="{}" if call.id in internal_call_ids else redact_text(call.arguments))
        for call in message.calls
    )
    has_plain_reasoning = message.provider_data and message.provider_data.message_fields
    is_unchanged = (text, calls) == (message.text, message.calls) and not has_plain_reasoning
    return message if is_unchanged else message.but(text=text, calls=calls, provider_data=None)

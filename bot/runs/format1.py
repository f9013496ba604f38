"""Format 1 marked some events only by their English text. This gives them the typed fields that the code reads."""

import re

from bot.runs.events import HANDED_BACK_NOTE, REPLY_UNSENT_NOTE, LogEntry
from handoff import Retrieval, Source

NOTE_IDS = {
    "Your last reply was not sent to the requester.": REPLY_UNSENT_NOTE.id,
    "Staff have seen all of the above and handed the thread back. Do not escalate it again.": HANDED_BACK_NOTE.id,
}
PASSAGES_FOUND_HEADER = "Knowledge passages that may apply:"
NO_PASSAGES_MESSAGE = "No knowledge page covers this."
PASSAGE_LABEL_PATTERN = re.compile(r"\n\n\[source: ([^\]\n]+)\]")


def upcast_entry(entry: LogEntry) -> LogEntry:
    event = entry.event
    if event.kind == "noted" and event.text in NOTE_IDS:
        return entry.but(event=event.but(id=NOTE_IDS[event.text]))
    if event.kind == "admitted" or (event.kind == "tool_returned" and event.name == "search_knowledge"):
        text = event.recalled if event.kind == "admitted" else event.output
        if not event.retrieval and (retrieval := _parse_retrieval(text)):
            return entry.but(event=event.but(retrieval=retrieval))
    return entry


def _parse_retrieval(text: str) -> Retrieval | None:
    if text.startswith(PASSAGES_FOUND_HEADER):
        names = dict.fromkeys(PASSAGE_LABEL_PATTERN.findall(text))
        return Retrieval(coverage="covered", sources=tuple(Source(name=name) for name in names))
    return Retrieval(coverage="uncovered") if text == NO_PASSAGES_MESSAGE else None

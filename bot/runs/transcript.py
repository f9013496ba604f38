"""The part of a conversation that the requester can see, for showing to staff."""

from collections.abc import Iterable

from bot.desk.citations import split_citations
from bot.desk.desk import Desk
from bot.runs.events import HANDED_BACK_NOTE, REPLY_UNSENT_NOTE
from bot.runs.state import Run
from bot.text.markdown import strip_emphasis
from handoff import Message


def list_posted_messages(run: Run) -> list[Message]:
    """The conversation without unsent drafts, tool calls or notes for agents."""
    messages, skip_next_answer = [], run.is_waiting_for("suggestion")
    for message in reversed(run.conversation.history):
        if message.id in (REPLY_UNSENT_NOTE.id, HANDED_BACK_NOTE.id):
            skip_next_answer |= message.id == REPLY_UNSENT_NOTE.id
        elif message.role == "assistant" and not message.calls and skip_next_answer:
            skip_next_answer = False
        elif message.role in ("user", "staff", "assistant") and not message.calls:
            messages.append(message)
    return messages[::-1]


def format_conversation(run: Run, desk: Desk, messages: Iterable[Message]) -> str:
    named_ids = dict(run.participants.author_names)  # Their text already starts with the author's name.

    def format_line(message: Message) -> str:
        if message.role == "assistant":
            text, _ = split_citations(message.text, ())
            return f"{desk.get_display_name(message.agent)}: {strip_emphasis(text)}"
        is_named = message.role == "staff" or message.id in named_ids
        return message.text if is_named else f"{run.requester.name}: {message.text}"

    return "\n\n".join(map(format_line, messages))

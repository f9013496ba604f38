"""Decides whether a turn ended on a question that the desk's knowledge does not cover."""

import re
from itertools import takewhile

from bot.desk.citations import split_citations
from bot.runs.unit_of_work import StateChange
from bot.text.greetings import is_only_thanks
from handoff import Message

PERSON_WORDS = frozenset(
    [
        "person",
        "human",
        "humans",
        "someone",
        "somebody",
        "anyone",
        "agent",
        "operator",
        "staff",
        "representative",
        "rep",
        "people",
        "support",
        "manager",
        "colleague",
        "escalate",
    ]
)
# A request for a person consists of these and at least one of PERSON_WORDS. Any other word makes it a question.
FILLER_WORDS = frozenset(
    [
        "a",
        "about",
        "actual",
        "again",
        "am",
        "an",
        "and",
        "any",
        "are",
        "at",
        "available",
        "be",
        "bot",
        "call",
        "can",
        "chat",
        "connect",
        "contact",
        "could",
        "d",
        "did",
        "didn",
        "do",
        "does",
        "doesn",
        "don",
        "else",
        "for",
        "from",
        "get",
        "give",
        "have",
        "hello",
        "help",
        "helpful",
        "helping",
        "hey",
        "hi",
        "i",
        "in",
        "instead",
        "is",
        "isn",
        "it",
        "just",
        "let",
        "like",
        "live",
        "m",
        "may",
        "me",
        "member",
        "my",
        "need",
        "no",
        "not",
        "now",
        "of",
        "ok",
        "okay",
        "on",
        "or",
        "our",
        "over",
        "pass",
        "please",
        "pls",
        "put",
        "rather",
        "real",
        "really",
        "right",
        "s",
        "speak",
        "t",
        "take",
        "talk",
        "team",
        "thank",
        "thanks",
        "that",
        "the",
        "there",
        "this",
        "through",
        "to",
        "transfer",
        "us",
        "wanna",
        "want",
        "we",
        "with",
        "would",
        "you",
        "your",
    ]
)
MAX_INSPECTED_CHARACTERS = 500


def find_knowledge_gap(change: StateChange) -> Message | None:
    """Return the question, if the event is an answer or an escalation that reveals a gap."""
    run, event = change.before, change.entry.event
    is_escalation = event.kind == "carded" and event.cause == "escalated"
    if not (is_escalation or event.kind == "answered"):
        return None
    if run.request.awaits_clarification and not run.routing.transfer_attempts and not is_escalation:
        return None  # The requester is replying to the agent's question.
    agent_name, history = run.conversation.agent_name, run.conversation.history
    turn_messages = takewhile(lambda message: message.role != "user", reversed(history))
    results = [message for message in turn_messages if agent_name in message.visible_to]
    if retrievals := [message.retrieval for message in results if message.retrieval]:
        is_cited = event.kind == "answered" and split_citations(event.text, history)[1]
        is_gap = not is_cited and all(retrieval.coverage != "covered" for retrieval in retrievals)
    else:  # The start agent found no team for the question.
        has_used_tool = any(message.role == "tool" and not message.is_internal for message in results)
        is_start_agent = run.routing.agent_path[:1] == (agent_name,) and not run.queue.private_queue_names
        is_gap = is_escalation and is_start_agent and not has_used_tool
    return _find_question(change) if is_gap else None


def _find_question(change: StateChange) -> Message | None:
    conversation = change.before.conversation
    message_ids = {*conversation.turn.user_message_ids, change.before.request.latest_message_ts}
    messages = (m for m in reversed(conversation.history) if m.role == "user" and m.id in message_ids)
    return next((m for m in messages if not (is_person_request(m.text) or is_only_thanks(m.text))), None)


def is_person_request(text: str) -> bool:
    """Whether `text` asks for a person, in English, and says nothing else."""
    words = set(re.findall(r"\w+", text[:MAX_INSPECTED_CHARACTERS].lower()))
    return bool(words & PERSON_WORDS) and words <= PERSON_WORDS | FILLER_WORDS

"""How the offline model chooses a tool and finds its arguments, by matching words in the conversation."""

import re
from collections.abc import Iterable, Sequence

from handoff import Message, Reply, Tool
from handoff.testing import call, say

RECORD_ID_PATTERN = re.compile(r"\b[A-Za-z]{2,}-\d+\b")
AMOUNT_PATTERN = re.compile(r"\$(\d+(?:\.\d+)?)")
INFORMATION_REQUEST_PATTERN = re.compile(r"\W*(how|what|when|where|why|who|do|does|is|are)\b|.*\b(not|don't)\b", re.I)


def build_tool_reply(tools: Iterable[Tool], messages: Sequence[Message]) -> Reply | None:
    """Look up the record that the request names. Then call the tool, if any, whose name's last word it uses."""
    request_text = _get_request_text(messages)
    for tool in sorted(tools, key=lambda tool: not tool.read_only):
        required_names = tool.spec.parameters.get("required", [])
        if tool.read_only and len(required_names) == 1 and required_names[0].endswith("id"):
            if match := RECORD_ID_PATTERN.search(request_text):
                return call(tool.spec.name, **{required_names[0]: match[0]})
        elif tool.approval and not INFORMATION_REQUEST_PATTERN.match(request_text):
            keyword = re.escape(tool.spec.name.rpartition("_")[2])
            if match := re.search(rf"\b{keyword}\b(?: (?:to|for) (?:the )?([^.,!?\n]+))?", request_text, re.I):
                return _build_action_call(tool, messages, object_text=match[1])
    return None


def _get_request_text(messages: Sequence[Message]) -> str:
    """The last user message, preceded by the one before it if it answers this module's question."""
    texts = [message.text for message in messages if message.role == "user"]
    answers = [message.text for message in messages if message.role == "assistant" and not message.calls]
    return "\n".join(texts[-2:] if answers and answers[-1].endswith("?") else texts[-1:])


def _build_action_call(tool: Tool, messages: Sequence[Message], object_text: str | None) -> Reply:
    """An id or an amount is the last one in the conversation. Any other argument is `object_text`."""
    text = "\n".join(message.text for message in messages if message.role != "assistant" and not message.is_internal)
    last_id = next(reversed(RECORD_ID_PATTERN.findall(text)), None)
    last_amount = next(map(float, reversed(AMOUNT_PATTERN.findall(text))), None)
    arguments: dict[str, object] = {}
    for name in tool.spec.parameters.get("required", []):
        is_number = tool.spec.parameters["properties"][name].get("type") == "number"
        arguments[name] = last_amount if is_number else last_id if name.endswith("id") else object_text
        if arguments[name] is None:
            return say(f"Which {name.replace('_', ' ')} is this about?")
    return call(tool.spec.name, **arguments)

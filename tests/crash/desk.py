"""The desk under test, and a stateless model: it repeats any work that the engine fails to record in the prompt.

A request has the form "c17-m2 refund": conversation 17, message 2, and an intent. Each answer line lists the messages
that it answers, and each tool call includes the index of the model decision that produced it.
"""

import asyncio
import re
import time
from collections import Counter

import yaml

from bot.sandbox import FakeOpenAI, ModelReply, ToolCall

REQUEST_PATTERN = re.compile(r"(c\d+)-m(\d+) (\w+)")
ANSWER_LINE_PATTERN = re.compile(r"Answer (\d+) to (c\d+)-m([\d+]+), line (\d+) of (\d+)")
LONG_ANSWER_LINE_COUNT = 45  # this many headings are split into three posts
TOOL_BY_INTENT = {
    "invoice": "lookup_invoice",
    "credit": "send_credit",
    "refund": "issue_refund",
    "access": "grant_access",
}
TOOLS_SOURCE = """
import asyncio
from pathlib import Path

from handoff import tool


async def side_effect(conversation, decision):
    with Path(__file__).with_name("side-effects").open("a") as effects:
        effects.write(f"{conversation} {decision}\\n")
    await asyncio.sleep(0.3)  # time for a crash between the effect and its record
    return "Done"


@tool(idempotent=True)
async def lookup_invoice(conversation: str, decision: int) -> str:
    return "Charged twice"


@tool
async def send_credit(conversation: str, decision: int) -> str:
    return await side_effect(conversation, decision)


@tool(approval=True)
async def issue_refund(conversation: str, decision: int) -> str:
    return await side_effect(conversation, decision)


@tool(approval=lambda ctx, arguments: ["U0STAFFA", "staff.b@example.com"])
async def grant_access(conversation: str, decision: int) -> str:
    return await side_effect(conversation, decision)
"""


def write_desk(directory, help_channels, private_channel=None):
    billing = {"tools": [f"tools.{name}" for name in TOOL_BY_INTENT.values()], "handoffs": ["technical"]}
    desk = {
        "model": "fake-model",
        "channels": {"help": help_channels, "support": "#support", "dashboard": "#routing"},
        "start": "triage",
        "router": {"learn": False},
        "agents": {
            "triage": {"instructions": "You are triage.", "handoffs": ["billing"]},
            "billing": {"instructions": "You are billing.", "description": ", ".join(TOOL_BY_INTENT), **billing},
            "technical": {"instructions": "You are technical."},
        },
    }
    if private_channel:
        desk["queues"] = {"private": {"channel": private_channel, "private": True}}
        desk["agents"]["billing"]["queue"] = "private"
    (directory / "desk.yml").write_text(yaml.safe_dump(desk))
    (directory / "tools.py").write_text(TOOLS_SOURCE)
    (directory / "side-effects").touch()


def read_side_effects(directory):
    """Return (conversation, decision index) for each side effect that a tool recorded."""
    lines = (directory / "side-effects").read_text().splitlines()
    return [(conversation, int(decision)) for conversation, decision in map(str.split, lines)]


class StatelessModel:
    def __init__(self, random):
        self._random = random
        self.decided_at = []  # by decision index
        self.active_call_counts = Counter()  # by server
        self.before_reply = {}  # by conversation: awaited before a specialist's reply is sent

    def create_server(self):
        """Create a model server. Each worker has its own, so `active_call_counts` shows which are in a turn."""

        async def respond(request):
            self.active_call_counts[server] += 1
            try:
                await asyncio.sleep(self._random.uniform(0.02, 0.3))
                return await self._build_reply(request)
            finally:
                self.active_call_counts[server] -= 1

        server = FakeOpenAI(respond)
        return server

    async def _build_reply(self, request):
        if "You are triage." in request.instructions:
            return _build_tool_call_reply("transfer_to_billing", reason="about a charge")
        conversation, intents = _find_unanswered_intents(request.messages)
        if conversation in self.before_reply:
            await self.before_reply[conversation]()
        decision = len(self.decided_at)
        self.decided_at.append(time.monotonic())

        called_tools = {
            call["function"]["name"] for message in request.messages for call in message.get("tool_calls", ())
        }
        for intent in intents.values():
            if intent == "bug" and "transfer_to_technical" in request.tools:
                return _build_tool_call_reply("transfer_to_technical", reason="a fault")
            if intent == "person" and "handed the thread back" not in str(request.messages):
                return _build_tool_call_reply("escalate_to_human", reason="asks for a person")
            if intent in TOOL_BY_INTENT and TOOL_BY_INTENT[intent] not in called_tools:
                return _build_tool_call_reply(TOOL_BY_INTENT[intent], conversation=conversation, decision=decision)
        lines = LONG_ANSWER_LINE_COUNT if "manual" in intents.values() else 1
        answer = f"Answer {decision} to {conversation}-m{'+'.join(intents)}"
        return "\n".join(f"# {answer}, line {line + 1} of {lines}" for line in range(lines))


def _build_tool_call_reply(name, /, **arguments):
    return ModelReply(tool_calls=[ToolCall(name, arguments)])


def _find_unanswered_intents(messages):
    """Return the conversation name and the intent of each unanswered message, or "again" if all are answered."""
    requests, answers = [], []
    for message in messages:
        text = message["content"] or ""
        if message["role"] == "user" and (match := REQUEST_PATTERN.match(text)):
            requests.append(match.groups())
        elif message["role"] == "assistant" and (line := ANSWER_LINE_PATTERN.search(text)):
            answers.append(line[3].split("+"))
        elif "Your last reply was not sent" in text:
            del answers[-1:]
    intents = {number: intent for _, number, intent in requests if not any(number in answer for answer in answers)}
    return requests[-1][0], intents or {requests[-1][1]: "again"}

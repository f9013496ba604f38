"""A model that follows a script, for testing agents and desks with no network."""

import json
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from handoff.agents import handoff_tool_name
from handoff.messages import Call
from handoff.models import Reply, Request


class ScriptedModel:
    """Returns its replies in order. A string is an answer, an exception is raised, and a function gets the request."""

    def __init__(self, *script: Reply | str | Exception | Callable[[Request], Reply]) -> None:
        self.script = list(script)
        self.requests: list[Request] = []

    async def step(self, request: Request) -> Reply:
        self.requests.append(request)
        if not self.script:
            raise AssertionError(f"The script has no reply for step {len(self.requests)}, asked by {request.agent}.")
        item = self.script.pop(0)
        if isinstance(item, Exception):
            raise item
        return item(request) if callable(item) else say(item) if isinstance(item, str) else item

    async def stream(self, request: Request) -> AsyncIterator[str | Reply]:
        """The next reply's text, one word at a time, and then the reply."""
        reply = await self.step(request)
        for word in re.findall(r"\s*\S+", reply.text):
            yield word
        yield reply


def say(text: str) -> Reply:
    return Reply(text=text)


def call(tool: str, /, **arguments: Any) -> Reply:
    return Reply(calls=(Call(name=tool, arguments=json.dumps(arguments)),))


def transfer(agent: str, /, **arguments: Any) -> Reply:
    return call(handoff_tool_name(agent), **arguments)


def together(*replies: Reply) -> Reply:
    """One reply that holds the text and the calls of several."""
    return Reply("".join(reply.text for reply in replies), tuple(item for reply in replies for item in reply.calls))

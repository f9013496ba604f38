"""Fifty recorded conversations, replayed through the real app and the real openai client."""

import asyncio
import json
from collections import defaultdict
from itertools import pairwise

from bot.sandbox import HELP_CHANNEL_ID, ModelReply, ToolCall

ESCALATION_TOOL_NAME = "transfer_to_human_agents"
RESULTS_LOADER_SOURCE = """
import json
from typing import Any

RESULTS = json.loads(Path(__file__).with_name("results.json").read_text())
"""
TOOL_TEMPLATE = """
@tool
async def {name}(ctx: Context[Requester], {parameters}) -> str:
    return RESULTS[ctx.app.id].pop(0)
"""


def get_tool_calls(messages):
    return [(call["id"], call["function"]) for message in messages for call in message.get("tool_calls") or ()]


def generate_tools_source(conversations):
    """Return the name and source of each tool, which accepts the recorded arguments and replays the results."""
    parameters = defaultdict(set)
    for _, call in (tool_call for messages in conversations for tool_call in get_tool_calls(messages)):
        parameters[call["name"]] |= json.loads(call["arguments"]).keys()
    del parameters[ESCALATION_TOOL_NAME]
    signatures = {
        name: ", ".join(f"{parameter}: Any = None" for parameter in names) for name, names in parameters.items()
    }
    return list(parameters), RESULTS_LOADER_SOURCE + "".join(
        TOOL_TEMPLATE.format(name=n, parameters=p) for n, p in signatures.items()
    )


def build_recorded_reply(message):
    calls = [
        ToolCall("escalate_to_human", {"reason": json.loads(call["arguments"])["summary"]}, call_id)
        if call["name"] == ESCALATION_TOOL_NAME
        else ToolCall(call["name"], call["arguments"], call_id)
        for call_id, call in get_tool_calls([message])
    ]
    return ModelReply(message["content"], calls)


def split_turns(messages):
    """Each completed request with its final reply, which is None for an escalation."""
    starts = [index for index, message in enumerate(messages) if message["role"] == "user"]
    for start, end in pairwise([*starts, len(messages)]):
        last = messages[end - 1]
        if last["role"] == "assistant" or last.get("name") == ESCALATION_TOOL_NAME:
            yield messages[start]["content"], last["content"] if last["role"] == "assistant" else None


def extract_answers(posts):
    return [block["text"] for post in posts for block in post["blocks"] if block["type"] == "markdown"]


async def test_each_recorded_reply_is_delivered_once_and_each_recorded_escalation_pages(
    unstarted_harness, shared_data_directory
):
    harness, slack = unstarted_harness, unstarted_harness.slack
    lines = (shared_data_directory / "airline-conversations.jsonl").read_text("utf-8").splitlines()
    recordings = {slack.add_user(f"Traveller {n}"): json.loads(line)["messages"] for n, line in enumerate(lines)}
    results = {
        user: [candidate["content"] for candidate in messages if candidate["role"] == "tool"]
        for user, messages in recordings.items()
    }
    (harness.desk_directory / "results.json").write_text(json.dumps(results))
    replies = {
        user: [build_recorded_reply(candidate) for candidate in messages if candidate["role"] == "assistant"]
        for user, messages in recordings.items()
    }
    harness.model.respond = lambda request: replies[request.messages[0]["content"].split(":")[0]].pop(0)
    names, source = generate_tools_source(recordings.values())
    policy = next(iter(recordings.values()))[0]["content"]
    agent = {"instructions": policy, "tools": [f"tools.{name}" for name in names], "handoffs": None}
    await harness.start({"agents": {"triage": agent, "billing": None, "technical": None}}, source)

    async def replay(user):
        thread = None
        for count, (request, _) in enumerate(split_turns(recordings[user]), 1):
            message = await slack.send_message(
                user, HELP_CHANNEL_ID, request if thread else f"{user}: {request}", thread and thread["ts"]
            )
            thread = thread or message
            await slack.wait_until(
                lambda thread=thread, count=count: len(harness.get_bot_messages(thread)) >= count, 60
            )
        return thread

    threads = dict(zip(recordings, await asyncio.gather(*map(replay, recordings)), strict=True))
    await harness.wait_until_idle()

    escalated = []
    for user, thread in threads.items():
        endings = [reply for _, reply in split_turns(recordings[user])]
        assert extract_answers(harness.get_bot_messages(thread)) == [reply.strip() for reply in endings if reply]
        assert len(harness.get_bot_messages(thread)) == len(endings)
        assert (await harness.load_run(thread)).ownership.owner == ("bot" if endings[-1] else "waiting")
        escalated += [user] * (endings[-1] is None)
    assert (len(threads), len(escalated), len(harness.get_cards())) == (50, 8, 8)
    assert harness.get_mentions() == ["here"] * 3  # The other five are grouped into a later mention.

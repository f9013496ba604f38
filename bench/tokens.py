"""Count the tokens sent to the receiver of a transfer at the last request of a recorded conversation."""

import asyncio
import json
from statistics import mean

from tokenizers import Tokenizer

from bench.harness import ANSWER, PROGRAMS, start_harness
from bot.sandbox import ModelReply, ToolCall

RECEIVER_INSTRUCTIONS = "You are the second line. Be concise."


async def measure_tokens(traffic, report, rounds):
    lines = (traffic.data_directory / "airline-conversations.jsonl").read_text("utf-8").splitlines()
    recordings = [_truncate_after_last_request(json.loads(line)["messages"]) for line in lines]
    results = {
        f"{number}-{index}": message["content"]
        for number, messages in enumerate(recordings)
        for index, message in enumerate(messages)
    }
    agents = {
        "triage": {"instructions": recordings[0][0]["content"], "tools": ["tools.look_up"], "handoffs": ["second"]},
        "second": {"instructions": RECEIVER_INSTRUCTIONS, "tools": ["tools.look_up"]},
    }
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2").compile()
    for name in PROGRAMS:
        scripts = [
            list(_build_replies(number, messages, has_brief=name == "Switchboard"))
            for number, messages in enumerate(recordings)
        ]

        def respond(request, scripts=scripts):
            return (
                ANSWER
                if RECEIVER_INSTRUCTIONS in request.instructions
                else scripts[_get_conversation_number(request)].pop(0)
            )

        async with start_harness(name, agents, respond, results) as harness:
            await asyncio.gather(
                *(_replay_conversation(harness, number, messages) for number, messages in enumerate(recordings))
            )
        received = [request.body for request in harness.model.requests if RECEIVER_INSTRUCTIONS in request.instructions]
        assert len(received) == len(recordings)
        sizes = [len(tokenizer.encode(_extract_text([body["tools"], body["messages"]])).ids) for body in received]
        report.add_sample("Tokens after a late transfer", name, mean(sizes))


def _truncate_after_last_request(messages):
    request_indexes = [
        index
        for index, message in enumerate(messages)
        if message["role"] == "user" and "###STOP###" not in message["content"]
    ]
    return messages[: request_indexes[-1] + 1]


def _build_replies(number, messages, has_brief):
    """Return the recorded replies, with every tool call redirected to one tool, followed by the transfer."""
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            calls = [ToolCall("look_up", {"query": f"{number}-{index + 1}"})] if message.get("tool_calls") else []
            yield ModelReply(message["content"], calls)
    # No model is available to write a brief, so the start of the last reply substitutes for a 100-word summary.
    replies = [message["content"] for message in messages if message["role"] == "assistant" and message["content"]]
    summary = " ".join(replies[-1].split()[:100])
    arguments = {"reason": "This needs the second line.", "summary": summary} if has_brief else {}
    yield ModelReply(tool_calls=[ToolCall("transfer_to_second", arguments)])


async def _replay_conversation(harness, number, messages):
    thread = harness.create_thread()
    for text in (message["content"] for message in messages if message["role"] == "user"):
        await thread.send_request(text if thread.ts else f"{number}: {text}")


def _get_conversation_number(request):
    return int(request.messages[0]["content"].partition(":")[0])


def _extract_text(node):
    """Return the text in a request, without its JSON syntax."""
    if isinstance(node, dict | list):
        return " ".join(map(_extract_text, node.values() if isinstance(node, dict) else node))
    return node if isinstance(node, str) else ""

"""Marked text reaches no prompt, post, log line or webhook outside its audience, whatever the model repeats.

A new boundary needs a sink name in `_collect_outputs`, and an entry in `Marker.sinks` where text may cross it.
"""

import json
import os
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from random import Random

import pytest
from aiohttp import web

from bot.sandbox import (
    BOT_USER_ID,
    DASHBOARD_CHANNEL_ID,
    EXTERNAL_USER_ID,
    GUEST_USER_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    get_button_labels,
)
from bot.sandbox.loopback import start_loopback_server
from tests.harness import build_tool_call_reply
from tests.properties.support import get_seeds, report_history, wait_for_feed

ACTION_COUNT = 30
MARKER_PATTERN = re.compile(r"mk[a-z]+\d{3}")
KNOWLEDGE_MARKER, SECRET_MARKER = "mkknowledge000", "mkenvironmentsecret000"
EXTERNAL, GUESTS, MEMBERS = range(3)
TRUST_LEVELS = {EXTERNAL_USER_ID: EXTERNAL, GUEST_USER_ID: GUESTS, REQUESTER_USER_ID: MEMBERS}
STAFF_SINKS = frozenset({SUPPORT_CHANNEL_ID, DASHBOARD_CHANNEL_ID, "webhook"})
TOOLS_SOURCE = """
import os


@tool(read_only=True)
def read_record(number: int) -> str:
    "Read a record."
    return f"mkresult{number:03}"


@tool(read_only=True)
def call_vendor() -> str:
    "Call the vendor."
    key = os.environ["VENDOR_API_KEY"]
    raise RuntimeError(f"401 for https://vendor.example/v1/{key}/orders")
"""


@dataclass(eq=False)
class Thread:
    channel: str
    author: str
    ts: str = ""
    trust_level: int = EXTERNAL  # Of the audience that the next answer is for.
    posted_markers: set = field(default_factory=set)  # The bot posted these, so all readers of the thread have them.


@dataclass
class Marker:
    """Where a marker may appear. The default is nowhere."""

    sinks: frozenset = frozenset()
    threads: list = field(default_factory=list)
    min_trust_level: int = EXTERNAL

    def is_allowed_in(self, sink):
        if isinstance(sink, Thread):
            return sink in self.threads and sink.trust_level >= self.min_trust_level
        return sink in self.sinks


class LeakSimulation:
    """Actions run one at a time, so each prompt belongs to `self.thread`."""

    def __init__(self, harness, seed, logs):
        self.desk, self.slack, self.random, self.logs = harness, harness.slack, Random(seed), logs
        self.history, self.threads, self.messages, self.webhook_bodies = [], [], [], []
        self.thread, self.call_count, self.prompt_count = None, 0, 0
        self.markers = {SECRET_MARKER: Marker(), KNOWLEDGE_MARKER: Marker(STAFF_SINKS, self.threads, MEMBERS)}
        shared_channel = self.slack.add_channel(
            "partner", [EXTERNAL_USER_ID, REQUESTER_USER_ID, BOT_USER_ID], shared=True
        )
        private_channel = self.slack.add_channel(
            "project", [GUEST_USER_ID, REQUESTER_USER_ID, BOT_USER_ID], private=True
        )
        self.authors = {
            HELP_CHANNEL_ID: [REQUESTER_USER_ID, GUEST_USER_ID],
            shared_channel: [REQUESTER_USER_ID, EXTERNAL_USER_ID],
            private_channel: [REQUESTER_USER_ID, GUEST_USER_ID],
        } | {self.slack.open_dm(user): [user] for user in (REQUESTER_USER_ID, GUEST_USER_ID)}
        harness.model.respond = self._repeat_prompt

    async def start(self, stack):
        async def receive_webhook(request):
            self.webhook_bodies.append(await request.text())
            return web.Response(status=204)

        url = await start_loopback_server([web.post("/", receive_webhook)], 0, stack)
        os.environ.update(HOOK_SECRET="signing-secret", VENDOR_API_KEY=SECRET_MARKER)
        (self.desk.desk_directory / "wifi.md").write_text(f"# Wifi\n\nThe office wifi password is {KNOWLEDGE_MARKER}.")
        agent = {
            "knowledge": [{"path": "wifi.md", "audience": ["members"]}],
            "tools": ["tools.read_record", "tools.call_vendor"],
        }
        config = {
            "audience": ["members", "guests", "external"],
            "turns_per_minute": 1000,
            "channels": {"help": ["#help", "#partner", "#project"]},
            "agents": dict.fromkeys(("triage", "billing", "technical"), agent),
            "webhooks": [{"url": url, "secret_env": "HOOK_SECRET"}],
        }
        await self.desk.start(config, TOOLS_SOURCE)

    def _create_marker(self, kind, marker):
        self.markers[name := f"mk{kind}{len(self.markers):03}"] = marker
        return name

    def _create_thread_marker(self, kind, min_trust_level=EXTERNAL):
        is_public = self.slack.channels[self.thread.channel].kind == "channel"
        sinks = STAFF_SINKS if is_public else frozenset({SUPPORT_CHANNEL_ID})
        return self._create_marker(kind, Marker(sinks, [self.thread], min_trust_level))

    def _repeat_prompt(self, request):
        """Repeat every marker of the prompt. Some answers repeat none, because a posted marker is no longer secret."""
        text = " ".join(["Seen:", *sorted(set(MARKER_PATTERN.findall(json.dumps(request.body))), reverse=True)])
        transfers = [name for name in request.tools if name.startswith("transfer_to_")]
        kinds = ["repeat", *["answer"] * 4, "escalate", "decline", "record", "record", "vendor"]
        kind = self.random.choice(kinds + transfers[:1] * 3)
        self.history.append(f"    model: {kind} ({text})")
        match kind:
            case "repeat":
                return text
            case "answer":
                return "An answer."
            case "escalate":
                return build_tool_call_reply("escalate_to_human", reason=text)
            case "decline":
                return build_tool_call_reply("decline", reason=text, message="I cannot.")
            case "record":
                name = self._create_thread_marker("result", self.thread.trust_level)
                return build_tool_call_reply("read_record", number=int(name[-3:]))
            case "vendor":
                return build_tool_call_reply("call_vendor")
        return build_tool_call_reply(kind, reason=text, summary=text)

    async def run_random_action(self):
        weights = {
            self.open_thread: 2,
            self.write_reply: 7 * bool(self.threads),
            self.delete_reply: 2 * bool(self.messages),
            self.write_note_and_hand_back: 6 * bool(self._get_waiting_cards()),
            self.make_help_private: 0.2,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        await action()
        await self.desk.wait_until_idle()

    async def open_thread(self):
        """An author has one thread in each channel, because a second top-level message may join the first."""
        channel = self.random.choice([HELP_CHANNEL_ID, *self.authors])
        user = self.random.choice(self.authors[channel])
        self.thread = next((t for t in self.threads if (t.channel, t.author) == (channel, user)), Thread(channel, user))
        if self.thread not in self.threads:
            self.threads.append(self.thread)
        await self._write_question(user)

    async def write_reply(self):
        self.thread = self.random.choice(self.threads[-3:])
        message = await self._write_question(self.random.choice(self.authors[self.thread.channel]))
        self.messages.append((self.thread, message))

    async def _write_question(self, user):
        thread, name = self.thread, self._create_thread_marker("message")
        channel = self.slack.channels[thread.channel]
        trust_level = EXTERNAL if channel.shared else TRUST_LEVELS[user]
        is_waiting = thread in map(self._find_thread, self._get_waiting_cards())  # One answer will serve both authors.
        thread.trust_level = min(trust_level, thread.trust_level) if is_waiting else trust_level
        self.history.append(f"{user} writes {name} in thread {self.threads.index(thread)} (#{channel.name})")
        text = f"@Switchboard {name} what is the wifi password?"
        message = await self.slack.send_message(user, thread.channel, text, thread.ts or None)
        thread.ts = thread.ts or message["ts"]
        return message

    async def delete_reply(self):
        await wait_for_feed(self.desk)
        self.assert_no_leak()
        self.thread, message = self.messages.pop(self.random.randrange(len(self.messages)))
        (name,) = MARKER_PATTERN.findall(message["text"])
        self.history.append(f"delete {name}")
        if name not in self.thread.posted_markers:
            self.markers[name] = Marker()
        await self.slack.delete_user_message(message)

    def _get_waiting_cards(self):
        return [card for card in self.desk.get_cards() if "Hand back" in get_button_labels(card)]

    def _find_thread(self, card):
        return next(t for t in self.threads if t.ts and f"{t.channel}:{t.ts}" in json.dumps(card))

    async def write_note_and_hand_back(self):
        card = self.random.choice(self._get_waiting_cards())
        self.thread = self._find_thread(card)
        name = self._create_marker("note", Marker(frozenset({SUPPORT_CHANNEL_ID})))
        self.history.append(f"staff write {name} under the card of thread {self.threads.index(self.thread)}, hand back")
        await self.slack.send_message(STAFF_USER_ID, SUPPORT_CHANNEL_ID, name, card["ts"])
        await self.slack.click_button(STAFF_USER_ID, card, "Hand back")

    async def make_help_private(self):
        self.history.append("make #help private")
        self.slack.make_private(HELP_CHANNEL_ID)

    def _collect_outputs(self):
        """Yield (description, sink, content) for each output since the last call, prompts first."""
        prompts, self.prompt_count = self.desk.model.requests[self.prompt_count :], len(self.desk.model.requests)
        slack_calls, self.call_count = self.slack.calls[self.call_count :], len(self.slack.calls)
        for request in prompts:
            yield "prompt", self.thread, request.body
        for call in slack_calls:
            channel, thread_ts = call.args.get("channel"), call.args.get("thread_ts")
            thread = next((t for t in self.threads if (t.channel, t.ts) == (channel, thread_ts)), None)
            yield call.method, thread or channel, call.args
        while self.webhook_bodies:
            yield "webhook", "webhook", self.webhook_bodies.pop()
        while self.logs:
            yield "log line", "log", self.logs.pop()

    def assert_no_leak(self):
        for description, sink, content in self._collect_outputs():
            names = set(MARKER_PATTERN.findall(str(content)))
            is_thread = isinstance(sink, Thread)
            for name in names - (sink.posted_markers if is_thread else set()):
                assert self.markers[name].is_allowed_in(sink), f"{name} leaked to {description} in {sink}: {content}"
            if is_thread and description == "chat.postMessage":
                sink.posted_markers |= names


@pytest.mark.parametrize("seed", get_seeds(*range(5)))
async def test_marked_text_stays_within_its_audience(unstarted_harness, logs, caplog, seed):
    simulation = LeakSimulation(unstarted_harness, seed, logs)
    async with AsyncExitStack() as stack:
        with report_history(seed, simulation.history):
            await simulation.start(stack)
            for _ in range(ACTION_COUNT):
                await simulation.run_random_action()
                simulation.assert_no_leak()
            await wait_for_feed(unstarted_harness)
            simulation.assert_no_leak()
            assert not MARKER_PATTERN.findall(caplog.text)
            assert MARKER_PATTERN.findall(unstarted_harness.get_prompt()), (
                "The last prompt has no marker, so none was checked"
            )

"""An incident storm: `python -m bench.storm [SCENARIO]`. docs/slack-limits.md describes the method."""

import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

import yaml

from bot.sandbox import (
    BOT_ID,
    HELP_CHANNEL_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    FakeOpenAI,
    FakeSlack,
    ModelReply,
    ToolCall,
    get_button_labels,
    get_visible_text,
)
from bot.sandbox.slack.delivery import NotAcknowledgedError
from bot.slack.manifest import load_manifest
from bot.tasks import run_in_background
from tests.processes import ServeProcess
from tests.redis_server import DURABILITY_OPTIONS, RedisServer

DURATION_SECONDS_BY_SCENARIO = {"plain": 180, "outage": 180, "restart": 180, "spike": 60}
SCENARIOS = tuple(DURATION_SECONDS_BY_SCENARIO)
REQUEST_COUNT = 300
MODEL_LATENCY_SECONDS = 1
STAFF_REPLY_INTERVAL_SECONDS = 5
DISRUPTION_START_SECONDS = 45
OUTAGE_SECONDS = 90
COMPLETION_TIMEOUT_SECONDS = 420
QUIET_SECONDS = 10
DESK_CONFIG = {
    "model": "bench",
    "channels": {"help": ["#help"], "support": "#support", "dashboard": "#routing"},
    "start": "triage",
    "agents": {
        "triage": {"instructions": "Answer, or call a person.", "handoffs": ["technical"]},
        "technical": {"instructions": "You are technical."},  # Open to members only, which is the default.
    },
}
ANSWER = "The outage is known, and a fix is on its way."
ESCALATING_REQUEST, ANSWERABLE_REQUEST = "My deploy is stuck halfway.", "Is the VPN down?"


class Storm:
    def __init__(self, slack):
        self.slack, self.is_model_down = slack, False
        self.requests = []  # (root message, time sent)
        self.staff_replies = {}  # Time submitted, by text.
        self.outsider_turn_count = self.unacknowledged_click_count = 0

    async def respond(self, request):
        await asyncio.sleep(MODEL_LATENCY_SECONDS)
        if self.is_model_down:
            return ModelReply.from_error(503, "server_is_overloaded")
        self.outsider_turn_count += "transfer_to_technical" not in request.tools
        if ESCALATING_REQUEST in json.dumps(request.messages):
            return ModelReply(tool_calls=[ToolCall("escalate_to_human", {"reason": "needs a person"})])
        return ANSWER

    async def send_requests(self, duration_seconds):
        generator, started_at = random.Random(0), time.monotonic()
        for index, offset in enumerate(sorted(generator.uniform(0, duration_seconds) for _ in range(REQUEST_COUNT))):
            await asyncio.sleep(started_at + offset - time.monotonic())
            user_id, sent_at = self.slack.add_user(f"Member {index}"), time.monotonic()
            text = ESCALATING_REQUEST if index % 2 else ANSWERABLE_REQUEST
            self.requests.append((await self.slack.send_message(user_id, HELP_CHANNEL_ID, text, wait=False), sent_at))

    async def send_staff_replies(self):
        """Reply through the form of the oldest card that has had no reply."""
        handled_timestamps = set()
        while True:
            await asyncio.sleep(STAFF_REPLY_INTERVAL_SECONDS)
            cards = (card for card in self.list_cards() if "Reply" in get_button_labels(card))
            if card := next((card for card in cards if card["ts"] not in handled_timestamps), None):
                handled_timestamps.add(card["ts"])
                try:
                    await self.slack.click_button(STAFF_USER_ID, card, "Reply")
                    text, submitted_at = f"Staff reply {len(handled_timestamps):03}.", time.monotonic()
                    await self.slack.submit_form(STAFF_USER_ID, {"reply": text})
                    self.staff_replies[text] = submitted_at
                except NotAcknowledgedError:
                    self.unacknowledged_click_count += 1

    async def disrupt_service(self, scenario, workers):
        await asyncio.sleep(DISRUPTION_START_SECONDS)
        if scenario == "outage":
            self.is_model_down = True
            await asyncio.sleep(OUTAGE_SECONDS)
            self.is_model_down = False
        elif scenario == "restart":
            for worker in workers:
                await worker.stop()
                await worker.start()

    async def wait_until_quiet(self):
        """Wait until every thread has a post, and the help channel has had none for QUIET_SECONDS."""
        deadline = time.monotonic() + COMPLETION_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            posts = self.list_posts(HELP_CHANNEL_ID)
            is_quiet = time.monotonic() - posts[-1].received_at > QUIET_SECONDS
            if is_quiet and len({post.args["thread_ts"] for post in posts}) == REQUEST_COUNT:
                return
            await asyncio.sleep(1)

    def list_cards(self):
        messages = self.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
        return [message for message in messages if "Open thread" in get_button_labels(message)]

    def list_posts(self, channel_id):
        calls = (call for call in self.slack.calls if call.method == "chat.postMessage" and not call.error)
        return [call for call in calls if call.args["channel"] == channel_id]

    def build_report(self):
        sent_at = {message["ts"]: timestamp for message, timestamp in self.requests}
        latencies = {"staff_reply": [], "answer": [], "notice": [], "card": []}
        for post in self.list_posts(HELP_CHANNEL_ID):
            text = get_visible_text(post.args)
            if reply := next((reply for reply in self.staff_replies if reply in text), None):
                latencies["staff_reply"].append(post.received_at - self.staff_replies[reply])
            else:
                kind = "answer" if ANSWER in text else "notice"
                latencies[kind].append(post.received_at - sent_at[post.args["thread_ts"]])
        for post in self.list_posts(SUPPORT_CHANNEL_ID):
            if "Open thread" in get_button_labels(post.args):
                body = json.dumps(post.args)
                latencies["card"] += [post.received_at - timestamp for ts, timestamp in sent_at.items() if ts in body]
        thread_texts = [
            [
                get_visible_text(reply)
                for reply in self.slack.get_replies(HELP_CHANNEL_ID, ts)
                if reply.get("bot_id") == BOT_ID
            ]
            for ts in sent_at
        ]
        return {
            **{kind: summarize_latencies(values) for kind, values in latencies.items()},
            "staff_replies_submitted": len(self.staff_replies),
            "unacknowledged_clicks": self.unacknowledged_click_count,
            "pings": len(self.slack.mentions),
            "outsider_turns": self.outsider_turn_count,
            "nobody_reached_notices": sum("reach" in text for texts in thread_texts for text in texts),
            "threads_without_post": sum(not texts for texts in thread_texts),
            "duplicate_posts": sum(len(texts) - len(set(texts)) for texts in thread_texts),
            "calls": Counter(call.method for call in self.slack.calls),
            "rate_limited_calls": Counter(call.method for call in self.slack.calls if call.error == "429"),
        }


def summarize_latencies(seconds):
    if not seconds:
        return {"count": 0}
    return {"count": len(seconds), "median": round(statistics.median(seconds), 1), "max": round(max(seconds), 1)}


async def run_storm(scenario):
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (directory / "desk.yml").write_text(yaml.safe_dump(DESK_CONFIG))
        redis = stack.enter_context(RedisServer(directory / "redis", *DURABILITY_OPTIONS))
        storm = Storm(await stack.enter_async_context(FakeSlack(load_manifest(), rate_limits=True)))
        model = await stack.enter_async_context(FakeOpenAI(storm.respond))
        settings = {"SLACK_POSTS_PER_SECOND": "", "OPENAI_API_KEY": "none"}
        workers = [
            await stack.enter_async_context(
                ServeProcess(directory, storm.slack, model, redis.url, socket=True, **settings)
            )
            for _ in range(2)
        ]
        async with run_in_background(storm.send_staff_replies()):
            await asyncio.gather(
                storm.send_requests(DURATION_SECONDS_BY_SCENARIO[scenario]), storm.disrupt_service(scenario, workers)
            )
        await storm.wait_until_quiet()
        log_lines = [line for worker in workers for line in worker.log_path.read_text().splitlines()]
        return storm.build_report() | {
            "error_log_lines": [line for line in log_lines if '"level": "error"' in line][:10]
        }


if __name__ == "__main__":
    if unknown_scenarios := set(sys.argv[1:]) - set(SCENARIOS):
        sys.exit(f"Unknown scenario: {', '.join(unknown_scenarios)}. Choose from {', '.join(SCENARIOS)}.")
    for name in sys.argv[1:] or SCENARIOS:
        print(json.dumps({"scenario": name, **asyncio.run(run_storm(name))}), flush=True)

"""Runs the real service in the test's event loop, against the fake Slack and the fake OpenAI server."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import yaml

from bot.desk.file import DeskFile
from bot.engine.repository import fetch_run
from bot.sandbox import (
    BOT_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    SUPPORT_CHANNEL_ID,
    ModelReply,
    ToolCall,
    get_button_labels,
    get_visible_text,
)
from bot.sandbox.demo import build_sandbox_settings
from bot.service.app import run_service
from bot.store import Store

DESK_CONFIG = {
    "model": "gpt-6-luna",
    "channels": {"help": ["#help"], "support": "#support", "dashboard": "#routing"},
    "start": "triage",
    "agents": {
        "triage": {"instructions": "You are triage.", "handoffs": ["billing", "technical"]},
        "billing": {
            "name": "Billing team",
            "instructions": "You are billing.",
            "tools": ["tools.lookup_invoice", "tools.issue_refund", "tools.who_asks"],
            "handoffs": ["triage", "technical"],
        },
        "technical": {"name": "Technical team", "instructions": "You are technical."},
    },
}
TOOLS_SOURCE = """
from pathlib import Path

from bot.desk import Requester
from handoff import Context, tool


@tool(read_only=True)
def lookup_invoice(invoice_id: str) -> str:
    "Look up an invoice."
    return f"{invoice_id} was charged twice"


@tool(approval=True)
def issue_refund(invoice_id: str, amount: float) -> str:
    "Refund an invoice."
    with Path(__file__).with_name("refunds").open("a") as refunds:
        refunds.write(f"{invoice_id} {amount}\\n")
    return "Refunded"


@tool(read_only=True)
def who_asks(ctx: Context[Requester]) -> str:
    "Say who is asking."
    return ctx.app.id
"""


def build_tool_call_reply(name, /, **arguments):
    return ModelReply(tool_calls=[ToolCall(name, arguments)])


TRANSFER_TO_BILLING = build_tool_call_reply("transfer_to_billing", reason="about a charge")
REFUND = build_tool_call_reply("issue_refund", invoice_id="INV-1190", amount=49.5)
ESCALATE_TO_HUMAN = build_tool_call_reply("escalate_to_human", reason="needs a person")


def merge_config(base, changes):
    nested = {
        key: merge_config(base[key], new) for key, new in changes.items() if isinstance(base.get(key), dict) and new
    }
    return {key: value for key, value in (base | changes | nested).items() if value is not None}


def write_desk(directory, changes=None, tools=""):
    (directory / "desk.yml").write_text(yaml.safe_dump(merge_config(DESK_CONFIG, changes or {})))
    (directory / "tools.py").write_text(TOOLS_SOURCE + tools)
    return directory


class BlockedReply:
    """A scripted model reply that blocks until the test calls `release`."""

    def __init__(self, reply):
        self.reply, self.requested, self.released = reply, asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        self.requested.set()
        await self.released.wait()
        return self.reply

    async def wait_until_requested(self):
        await asyncio.wait_for(self.requested.wait(), 10)

    def release(self):
        self.released.set()


class Harness:
    def __init__(self, slack, model, redis, directory):
        self.slack, self.model, self.desk_directory = slack, model, directory
        self.clock_offset_seconds = 0.0
        self.store = Store(redis, clock=lambda: time.time() + self.clock_offset_seconds)
        self.queued_replies = []
        self.services, self._service_tasks = [], []
        model.respond = self._pop_model_reply

    # Model replies

    def queue_model_replies(self, *replies):
        """Queue the model's next replies: text, a ModelReply, or a function of the request."""
        self.queued_replies += replies

    def _pop_model_reply(self, request):
        reply = self.queued_replies.pop(0) if self.queued_replies else "UNSCRIPTED"
        return reply(request) if callable(reply) else reply

    def get_prompt(self, index=-1):
        return json.dumps(self.model.requests[index].messages, ensure_ascii=False)

    # Service lifecycle

    async def start(self, changes=None, tools="", socket=False, **settings):
        """Start another worker, with `changes` merged into DESK_CONFIG and `tools` appended to tools.py."""
        file = DeskFile(write_desk(self.desk_directory, changes, tools))
        settings = {"slack_posts_per_second": 1000} | ({} if socket else {"slack_app_token": "", "port": 0}) | settings
        ready, stop = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def serve():
            async with AsyncExitStack() as stack:
                worker_settings = build_sandbox_settings(self.slack).model_copy(update=settings)
                try:
                    service = run_service(
                        file, worker_settings, self.store, poll_interval_seconds=0.05, drain_timeout_seconds=0.2
                    )
                    ready.set_result(await stack.enter_async_context(service))
                except Exception as error:
                    return ready.set_exception(error)
                return await stop.wait()

        self._service_tasks.append((asyncio.create_task(serve()), stop))
        self.services.append(await ready)
        if not socket:
            self.slack.request_url = [
                f"http://127.0.0.1:{running_service.port}/slack/events" for running_service in self.services
            ]
        return self.services[-1]

    async def stop(self):
        for task, stop in self._service_tasks:
            stop.set()
            await task
        self.services, self._service_tasks = [], []

    async def restart(self, *args, **kwargs):
        await self.stop()
        return await self.start(*args, **kwargs)

    async def wait_until_idle(self):
        """Wait until no worker is processing a run and no run is due."""
        async with asyncio.timeout(15):
            while (
                any(service.worker.processors for service in self.services)
                or (await self.store.poll_due_shards_and_pauses())[0]
            ):
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.01)
        if any(service.worker.processors for service in self.services):
            await self.wait_until_idle()

    async def advance_clock(self, seconds):
        """Advance the store's clock and Slack's by `seconds`, and wait for the due timers to fire."""
        await self.wait_until_idle()
        self.clock_offset_seconds += seconds
        self.slack.advance_clock(seconds)
        await self.wait_until_idle()

    async def load_run(self, thread):
        return await fetch_run(self.store, f"{thread['channel']}:{thread['ts']}")

    # User actions

    async def start_thread(
        self, text="I was charged twice for INV-1190.", user_id=REQUESTER_USER_ID, channel_id=HELP_CHANNEL_ID, **options
    ):
        thread = await self.slack.send_message(user_id, channel_id, text, **options)
        await self.wait_until_idle()
        return thread

    async def send_reply(self, thread, text, user_id=REQUESTER_USER_ID, **options):
        return await self.start_thread(text, user_id, thread["channel"], thread_ts=thread["ts"], **options)

    async def click_button(self, user_id, message, label):
        await self.slack.click_button(user_id, message, label)
        await self.wait_until_idle()

    async def reply_from_card(self, user_id, text):
        """Send `text` to the requester through the card's Reply form."""
        await self.click_button(user_id, self.get_card(), "Reply")
        await self.slack.submit_form(user_id, {"reply": text})
        await self.wait_until_idle()

    async def create_escalated_thread(self, text="Get me a person.", **options):
        self.queue_model_replies(ESCALATE_TO_HUMAN)
        return await self.start_thread(text, **options)

    # State visible in Slack

    def get_bot_messages(self, thread):
        """Return the bot's messages in `thread`."""
        return [
            message
            for message in self.slack.get_replies(thread["channel"], thread["ts"])
            if message.get("bot_id") == BOT_ID
        ]

    def get_reply_texts(self, thread):
        return [get_visible_text(message) for message in self.get_bot_messages(thread)]

    def get_cards(self):
        return [
            message
            for message in self.slack.get_top_level_messages(SUPPORT_CHANNEL_ID)
            if "Open thread" in get_button_labels(message)
        ]

    def get_card(self):
        (card,) = self.get_cards()
        return card

    def get_mentions(self):
        return [mention.target for mention in self.slack.mentions]

    def get_refunds(self):
        path = self.desk_directory / "refunds"
        return path.read_text().splitlines() if path.exists() else []

    def get_ephemeral_texts(self, user_id):
        return [get_visible_text(message) for message in self.slack.get_ephemeral_messages(user_id)]

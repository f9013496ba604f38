"""Simulated requesters and staff. Staff hand back every thread, so each message must eventually be answered."""

import asyncio
import math
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from bot.sandbox import (
    BOT_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    NotAcknowledgedError,
    get_button_labels,
    get_visible_text,
)
from tests.crash.desk import ANSWER_LINE_PATTERN

CLICK_RETRY_SECONDS = 3


class AnswerLine(NamedTuple):
    """One line of an answer, paired with one of the messages that it answers."""

    message_index: int
    number: int
    line_count: int
    post: dict


class Conversation:
    def __init__(self, name, scenario, random, slack, model, help_channels):
        self.name, self.scenario, self.random, self.slack, self.model = name, scenario, random, slack, model
        self.user = slack.add_user(f"Requester {name}")
        self.in_dm = (
            scenario
            in (simulate_question, simulate_burst, simulate_side_effect, simulate_approval, simulate_escalation)
            and random.random() < 0.3
        )
        self.channel = slack.open_dm(self.user) if self.in_dm else random.choice(help_channels)
        self.messages, self.sent_at = [], []
        self.claim_message = None  # the staff message that claimed the thread
        self.took_over_at = self.handed_back_at = math.inf
        self.finished = False
        self._clicked_at = defaultdict(lambda: -math.inf)

    async def run_scenario(self):
        await self.scenario(self)
        await self.wait_until_answered()
        if self.card and self.random.random() < 0.5:
            await self.click_button("Resolve")
        self.finished = True

    # State visible in Slack

    @property
    def threads(self):
        own_roots = [message for message in self.messages if "thread_ts" not in message]
        return [message["ts"] for message in (*self.continuation_roots, *own_roots)]

    @property
    def continuation_roots(self):
        """The bot's top-level messages in the requester's DM, under which a private queue's request continues."""
        messages = self.slack.get_top_level_messages(self.slack.open_dm(self.user))
        return [message for message in messages if message.get("bot_id") == BOT_ID]

    @property
    def posts(self):
        replies = [reply for thread in self.threads for reply in self.slack.get_replies(self.channel, thread)]
        return sorted((reply for reply in replies if reply.get("bot_id") == BOT_ID), key=lambda reply: reply["ts"])

    @property
    def lines(self):
        return [
            AnswerLine(int(message), int(number), int(line_count), post)
            for post in self.posts
            for _, name, messages, number, line_count in ANSWER_LINE_PATTERN.findall(get_visible_text(post))
            for message in messages.split("+")
            if name == self.name
        ]

    @property
    def unanswered(self):
        missing = {}
        for line in self.lines:
            missing.setdefault(line.message_index, set(range(1, line.line_count + 1))).discard(line.number)
        return [number for number in range(len(self.messages)) if missing.get(number, True)]

    def get_cards(self, thread):
        return list(filter(None, map(self.slack.get_current_message, self.slack.cards.get(thread, ()))))

    @property
    def card(self):
        return next((card for thread in self.threads for card in self.get_cards(thread)), None)

    @property
    def claimed_at(self):
        """The monotonic time at which the app acknowledged the claim."""
        return min(
            self.took_over_at, self.slack.acknowledged_at.get(self.claim_message and self.claim_message["ts"], math.inf)
        )

    # User actions

    async def send_message(self, intent, top_level=False):
        thread = None if top_level or not self.messages else self.threads[0]
        self.sent_at.append(time.monotonic())
        text = f"{self.name}-m{len(self.messages)} {intent}"
        self.messages.append(await self.slack.send_message(self.user, self.channel, text, thread, wait=False))

    async def sleep_randomly(self, max_seconds):
        await asyncio.sleep(self.random.uniform(0, max_seconds))

    async def claim_thread(self):
        """Send a staff message in the thread, and wait until the claim is acknowledged."""
        while self.claimed_at == math.inf:
            # If every delivery timed out, the claim may or may not be stored, so it is repeated.
            is_lost = self.claim_message and any(
                event.get("ts") == self.claim_message["ts"] for event in self.slack.lost_events
            )
            if is_lost or not self.claim_message:
                self.claim_message = await self.slack.send_message(
                    STAFF_USER_ID, self.channel, "I have this.", self.threads[0], wait=False
                )
            await asyncio.sleep(0.02)

    async def click_button(self, label, user=STAFF_USER_ID, card=None):
        """Click `label` and return whether the click was acknowledged. Slack does not retry interactions."""
        if label == "Hand back":
            self.handed_back_at = min(self.handed_back_at, time.monotonic())
        with suppress(NotAcknowledgedError, LookupError):
            await self.slack.click_button(user, card or self.card, label)
            return True
        return False

    async def wait_until(self, condition, process_cards=False, interval_seconds=0.1):
        while not condition():
            await asyncio.sleep(interval_seconds)
            if process_cards:
                await self.process_cards()

    async def wait_until_answered(self):
        await self.wait_until(lambda: not self.unanswered, process_cards=True)

    async def process_cards(self):
        """Approve each pending call as two staff members concurrently, and hand back every other card."""
        for thread in self.threads:
            for card in self.get_cards(thread):
                label = next((label for label in ("Approve", "Hand back") if label in get_button_labels(card)), None)
                if label and time.monotonic() > self._clicked_at[label] + CLICK_RETRY_SECONDS:
                    staff = (STAFF_USER_ID, SECOND_STAFF_USER_ID) if label == "Approve" else (STAFF_USER_ID,)
                    await asyncio.gather(*(self.click_button(label, user, card) for user in staff))
                    self._clicked_at[label] = time.monotonic()


async def simulate_question(conversation):
    """Trigger one or two transfers, optionally a tool call or a three-post answer, then send follow-ups."""
    await conversation.send_message(conversation.random.choice(["invoice", "invoice", "bug", "manual"]))
    for _ in range(conversation.random.randrange(3)):
        await conversation.wait_until_answered()
        await conversation.send_message("more")


async def simulate_burst(conversation):
    """Send three messages without waiting for answers, either in one thread or all at the top level."""
    top_level = conversation.random.random() < 0.5
    for _ in range(3):
        await conversation.send_message("more", top_level)
        await conversation.sleep_randomly(0.4)


async def simulate_side_effect(conversation):
    await conversation.send_message("credit")
    if conversation.random.random() < 0.5:
        await conversation.sleep_randomly(0.8)
        await conversation.send_message("more")


async def simulate_approval(conversation):
    await conversation.send_message("refund")


async def simulate_named_approval(conversation):
    """Two named approvers each approve in their DM, until the call is answered."""
    slack = conversation.slack
    await conversation.send_message("access")
    while conversation.unanswered:
        await conversation.sleep_randomly(1)
        await conversation.process_cards()  # After a failover, staff must hand back before approvers are asked again.
        for user in (STAFF_USER_ID, SECOND_STAFF_USER_ID):
            for message in slack.get_top_level_messages(slack.open_dm(user)):
                if f'"{conversation.name}"' in get_visible_text(message):
                    await conversation.click_button("Approve", user, message)


async def simulate_escalation(conversation):
    """Escalate, click Take over, and send a message while the thread is claimed."""
    await conversation.send_message("person")
    await conversation.wait_until(lambda: conversation.card)
    while "Take over" in get_button_labels(conversation.card) and not await conversation.click_button("Take over"):
        await conversation.sleep_randomly(1)
    conversation.took_over_at = time.monotonic()
    await conversation.send_message("more")
    await conversation.sleep_randomly(2)


async def simulate_private_request(conversation):
    """Ask a private queue's agent in a channel. Only an answer in the requester's DM counts."""
    await conversation.send_message(conversation.random.choice(["invoice", "credit", "refund"]))
    conversation.channel = conversation.slack.open_dm(conversation.user)
    await conversation.wait_until_answered()
    await conversation.send_message("more")


async def simulate_claim_during_model_call(conversation):
    """Claim the thread just before the model returns its answer or tool call."""
    conversation.model.before_reply[conversation.name] = conversation.claim_thread
    await conversation.send_message(conversation.random.choice(["more", "credit"]))
    await _claim_and_send_follow_up(conversation)


async def simulate_claim_during_post(conversation):
    """Claim the thread concurrently with the answer's post, whose first attempt may fail with HTTP 503."""

    async def inject_post_fault():
        if conversation.random.random() < 0.5:
            conversation.slack.inject_fault("chat.postMessage", 503, channel=conversation.channel)
        model_replied.set()

    model_replied = asyncio.Event()
    conversation.model.before_reply[conversation.name] = inject_post_fault
    await conversation.send_message("more")
    await conversation.wait_until(lambda: model_replied.is_set() or conversation.card, interval_seconds=0.01)
    await conversation.sleep_randomly(0.02)
    await conversation.claim_thread()
    await _claim_and_send_follow_up(conversation)


async def _claim_and_send_follow_up(conversation):
    await conversation.wait_until(lambda: conversation.card)
    await conversation.claim_thread()
    await asyncio.sleep(1.5)  # exceeds the retry delay of a failed post
    await conversation.send_message("more")


SCENARIOS = (
    *[simulate_question] * 3,
    *[simulate_burst] * 2,
    simulate_side_effect,
    simulate_approval,
    simulate_named_approval,
    simulate_escalation,
    simulate_claim_during_model_call,
    simulate_claim_during_post,
)

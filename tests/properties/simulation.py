"""Random actions on one thread, with a record of what each person did and saw."""

import asyncio
from dataclasses import dataclass
from itertools import count
from random import Random

from bot.desk.config.queues import PRIORITIES
from bot.sandbox import (
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    OPERATOR_USER_ID,
    REQUESTER_USER_ID,
    SECOND_STAFF_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    ModelReply,
    get_button_labels,
    get_visible_text,
)
from bot.sandbox.slack.blocks import get_menu_options, iterate_controls
from bot.slack.views.saved_answers import SAVE_ACTION_ID
from bot.store import ShardKeys
from bot.store.backfill import BackfillStore
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, build_tool_call_reply
from tests.properties.support import wait_for_feed, wait_until

SNOOZE_SECONDS = 1500
FIXED_REPLIES = {
    "escalate": ESCALATE_TO_HUMAN,
    "transfer": TRANSFER_TO_BILLING,
    "lookup": build_tool_call_reply("lookup_invoice", invoice_id="INV-1"),
    "no_reply": build_tool_call_reply("no_reply"),
    "empty": ModelReply(""),
    "unknown_tool": build_tool_call_reply("unknown_tool"),
    "outage": ModelReply.from_error(429, "insufficient_quota"),
    "bad_request": ModelReply.from_error(400),
}


@dataclass
class CardSnapshot:
    message: dict
    visible_text: str  # The card and the notes under it.


class Simulation:
    """The model replies only in `release_model`, so any other action can interleave with a turn."""

    def __init__(self, harness, seed):
        self.desk, self.slack, self.random = harness, harness.slack, Random(seed)
        self.channel = harness.slack.open_dm(REQUESTER_USER_ID) if seed % 2 else HELP_CHANNEL_ID
        self.config = {"turns_per_minute": 1000, "mode": "suggest" if seed % 3 == 2 else "answer"}
        self.history, self.ids = [f"channel={self.channel} mode={self.config['mode']}"], count(1)
        self.root, self.pending_replies, self.snapshots = None, [], []
        self.questions, self.person_request_timestamps, self.staff_reply_timestamps = [], [], []
        self.confirmed_ts = ""  # The requester's last click on This helped under the latest answer.
        self.generation = 0  # Rises with each action that justifies another answer.
        self.answer_generations = {}  # By answer text.
        self.texts_since_call = {}  # By invoice id: what the requester wrote after the model proposed the refund.
        self.valid_approvals = set()  # Invoice ids approved on a card that showed all of `texts_since_call`.
        self.is_paused = False
        harness.model.respond = self._defer_reply

    async def start(self):
        await self.desk.start(self.config)
        await self.ask_question()
        self.run_id = f"{self.channel}:{self.root['ts']}"
        await self.wait_until_blocked()

    async def run_random_action(self):
        self.snapshots += [self._capture_card(card) for card in self.desk.get_cards()[-1:]]
        is_approval_pending = any("Approve" in get_button_labels(card) for card in self.desk.get_cards())
        weights = {
            self.release_model: 20 * bool(self.pending_replies),
            self.operate_card: 9 * bool(self.get_open_cards()) + bool(self.snapshots),
            self.approve_call: 6 * is_approval_pending,
            self.approve_after_new_question: 6 * is_approval_pending,
            self.click_answer: 5 * bool(self._get_requester_controls()),
            self.ask_question: 6 if is_approval_pending else 3,
            self.edit_question: 1,
            self.delete_question: len(self.questions) > 1,
            self.reply_as_staff: 0.7,
            self.write_as_colleague: self.channel == HELP_CHANNEL_ID,
            self.correct_team: 0.7,
            self.toggle_pause: 4 if self.is_paused else 0.5,
            self.leave_support: 1.5 * bool(self.get_assignee_id()),
            self.advance_clock: 1.5,
            self.restart_worker: 0.2,
            self.backfill_question: 0.2,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        self.history.append(action.__name__)
        if detail := await action():
            self.history[-1] += f": {detail}"
        await self.wait_until_blocked()
        return self.history[-1]

    async def wait_until_blocked(self):
        """Wait until the worker is idle or waits only for the model."""
        store, processors = self.desk.store, self.desk.services[0].worker.processors

        async def is_blocked():
            inbox_length = await store._redis.llen(ShardKeys.from_run_id(self.run_id).get_inbox_key(self.run_id))
            if self.run_id in processors:
                processor, _ = processors[self.run_id]
                return (
                    self.pending_replies
                    and processor.has_read_inbox(inbox_length)
                    and not processor.run.outbox.pending_items
                )
            return not inbox_length and not (await store.poll_due_shards_and_pauses())[0] and not processors

        await asyncio.sleep(0.005)
        await wait_until(is_blocked)

    @property
    def is_idle(self):
        return not self.desk.services[0].worker.processors

    # Model replies

    async def _defer_reply(self, request):
        self.pending_replies.append((future := asyncio.get_running_loop().create_future(), request))
        return await future

    def create_reply(self, kind):
        if kind in FIXED_REPLIES:
            return FIXED_REPLIES[kind]
        if kind == "refund":
            self.texts_since_call[invoice_id := f"INV-{next(self.ids):03}"] = []
            return build_tool_call_reply("issue_refund", invoice_id=invoice_id, amount=1)
        self.answer_generations[text := f"Answer {next(self.ids):03}."] = self.generation
        return build_tool_call_reply("decline", reason="out of scope", message=text) if kind == "decline" else text

    async def release_model(self, kind=None):
        tools = self.pending_replies[-1][1].tools if self.pending_replies else ()
        preferred_kind = "refund" if "issue_refund" in tools else "transfer"
        kind = kind or self.random.choice([*["answer"] * 7, *[preferred_kind] * 7, "decline", *FIXED_REPLIES])
        reply = self.create_reply(kind)
        while self.pending_replies:
            if not (future := self.pending_replies.pop()[0]).done():
                future.set_result(reply)
        return kind

    # The requester

    def _create_question_text(self):
        text = f"Why was order {next(self.ids):03} charged twice?"
        for texts in self.texts_since_call.values():
            texts.append(text)
        return text

    async def ask_question(self):
        self.generation += 1
        message = await self.slack.send_message(
            REQUESTER_USER_ID, self.channel, self._create_question_text(), self.root and self.root["ts"]
        )
        self.root = self.root or message
        self.questions.append(message)

    async def edit_question(self):
        index = self.random.randrange(len(self.questions))
        await self.slack.edit_message(self.questions[index], self._create_question_text())
        return f"index {index}"

    async def delete_question(self):
        index = self.random.randrange(1, len(self.questions))
        await self.slack.delete_user_message(self.questions.pop(index))
        return f"index {index}"

    def _get_requester_controls(self):
        messages = sorted(
            [*self.desk.get_bot_messages(self.root), *self.slack.get_ephemeral_messages(REQUESTER_USER_ID)],
            key=lambda candidate: candidate["ts"],
        )
        return [message for message in messages if "Talk to a person" in get_button_labels(message)]

    async def click_answer(self):
        messages = self._get_requester_controls()
        message = self.random.choice(messages + messages[-1:] * 3)
        label = self.random.choice([*get_button_labels(message), "Talk to a person"])
        if label == "Talk to a person":
            self.person_request_timestamps.append(self.slack.generate_ts())
        elif label == "This helped" and message["ts"] > self.questions[-1]["ts"]:
            self.confirmed_ts = self.slack.generate_ts()
        await self.slack.click_button(REQUESTER_USER_ID, message, label)
        return f"{label} (message {messages.index(message) + 1} of {len(messages)})"

    # Staff, colleagues and operators

    def _capture_card(self, card):
        return CardSnapshot(
            card, "\n".join(map(get_visible_text, [card, *self.slack.get_replies(SUPPORT_CHANNEL_ID, card["ts"])]))
        )

    async def operate_card(self):
        snapshot = self.snapshots[-1] if self.random.random() < 0.75 else self.random.choice(self.snapshots)
        controls = [
            (block, control)
            for block, control in iterate_controls(snapshot.message)
            if "url" not in control and control["action_id"] != SAVE_ACTION_ID  # Neither changes the run.
        ]
        return await self._operate_control(snapshot, *self.random.choice(controls)) if controls else "no controls"

    async def approve_call(self):
        candidates = [snapshot for snapshot in self.snapshots if "Approve" in get_button_labels(snapshot.message)]
        snapshot = self.random.choice(candidates[-3:])
        return await self._operate_control(snapshot, *next(iterate_controls(snapshot.message)))

    async def approve_after_new_question(self):
        """The staff member's client still shows the card from before the question."""
        snapshot = self.snapshots[-1]
        await self.random.choice([self.ask_question, self.edit_question])()
        await self.wait_until_blocked()
        return await self._operate_control(snapshot, *next(iterate_controls(snapshot.message)))

    async def _operate_control(self, snapshot, block, control):
        user, value = self.random.choice([STAFF_USER_ID, SECOND_STAFF_USER_ID]), None
        label = (control.get("text") or control["placeholder"])["text"]
        form_values = {"reply": "From staff."}
        if control["type"] != "button":
            options = {option["text"]["text"]: option["value"] for option in get_menu_options(control)}
            agent_names = [value for value in options.values() if not value.startswith("item:")]
            form_values_by_label = {
                "Pass to a colleague": {
                    "choice": self.random.choice([STAFF_USER_ID, SECOND_STAFF_USER_ID, COLLEAGUE_USER_ID])
                },
                "Snooze": {"until": self.random.choice([None, self.desk.store.clock() + SNOOZE_SECONDS])},
                "Set priority": {"choice": self.random.choice(PRIORITIES)},
            }
            labels = [label for label in form_values_by_label if label in options]
            if not agent_names or self.random.random() < 0.75:
                label = self.random.choice(labels)
                value, form_values = options[label], form_values_by_label[label]
            else:
                label, value = "Give to a specialist", self.random.choice(agent_names)
                self.generation += 1
        elif label == "Approve":
            self.valid_approvals |= {
                invoice_id
                for invoice_id, texts in self.texts_since_call.items()
                if invoice_id in get_visible_text(snapshot.message)
                and all(text in snapshot.visible_text for text in texts)
            }
        await self.slack.activate_control(user, snapshot.message, block, control, value)
        if self.slack.get_form(user):
            await self.slack.submit_form(user, form_values)
            self.slack.close_form(user)
        is_stale = snapshot.message != self.snapshots[-1].message
        return f"{label} by {user}" + f" value={value}" * bool(value) + " (stale card)" * is_stale

    async def reply_as_staff(self):
        if self.channel == HELP_CHANNEL_ID:
            message = await self.slack.send_message(STAFF_USER_ID, HELP_CHANNEL_ID, "From staff.", self.root["ts"])
            self.staff_reply_timestamps.append(message["ts"])

    async def write_as_colleague(self):
        await self.slack.send_message(COLLEAGUE_USER_ID, HELP_CHANNEL_ID, "Same here.", self.root["ts"])

    async def correct_team(self):
        await wait_for_feed(self.desk)
        menus = [
            (row, block, control)
            for row in self.slack.get_top_level_messages(DASHBOARD_CHANNEL_ID)
            for block, control in iterate_controls(row)
            if control.get("placeholder", {}).get("text") == "Wrong team"
        ]
        if not menus:
            return "no menu"
        row, block, control = self.random.choice(menus)
        team = self.random.choice(get_menu_options(control))["value"]
        self.generation += 1
        await self.slack.activate_control(OPERATOR_USER_ID, row, block, control, team)
        return team

    async def toggle_pause(self):
        self.is_paused = not self.is_paused
        command = "pause" if self.is_paused else "resume"
        await self.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, f"/switchboard {command}")
        return command

    async def leave_support(self):
        assignee_id = self.get_assignee_id()
        await self.slack.leave_channel(assignee_id, SUPPORT_CHANNEL_ID)
        await self.wait_until_blocked()
        assert self.get_assignee_id() != assignee_id, (
            f"{assignee_id} left the support channel and still holds the thread"
        )
        await self.slack.join_channel(assignee_id, SUPPORT_CHANNEL_ID)

    # Time and the worker

    def _skip_seconds(self, seconds):
        self.desk.clock_offset_seconds += seconds
        self.slack.advance_clock(seconds)

    async def advance_clock(self):
        self._skip_seconds(seconds := self.random.choice([60, 1000]))
        for processor, _ in list(self.desk.services[0].worker.processors.values()):
            await processor.confirm_lease()  # A run processor waits on the real clock.
        return f"{seconds} s"

    async def restart_worker(self):
        await self.desk.stop()
        await self._start_worker()

    async def _start_worker(self):
        await self.release_model("empty")  # These requests belong to the stopped worker.
        async for key in self.desk.store._redis.scan_iter("*:backfill:lease"):
            await self.desk.store._redis.delete(key)  # The backfill lock expires by the real clock.
        await self.desk.start(self.config)

    async def backfill_question(self):
        await self.desk.stop()
        self.slack.faults.drop_events = True
        await self.ask_question()
        self.slack.clear_faults()
        self._skip_seconds(60)
        started_at = self.desk.store.clock()
        await self._start_worker()

        async def is_backfilled():
            watermark = await self.desk.store.recovery.read_event_watermark() or 0
            return watermark >= started_at and not await BackfillStore(self.desk.store).is_pending()

        await wait_until(is_backfilled)

    # What Slack shows

    def get_answers(self):
        return [post for post in self.desk.get_bot_messages(self.root) if "AI answer" in get_visible_text(post)]

    def get_open_cards(self):
        return [card for card in self.desk.get_cards() if "Resolve" in get_button_labels(card)]

    def get_assignee_id(self):
        card_text = "".join(map(get_visible_text, self.get_open_cards()))
        return next((user for user in (STAFF_USER_ID, SECOND_STAFF_USER_ID) if f"With <@{user}>" in card_text), None)

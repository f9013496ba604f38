"""Random actions on a desk with three queues, of which one is private. All text in it is a marker."""

import json
import os
from collections import Counter
from random import Random

from aiohttp import web

from bot.dashboard.views.feed import WHY_ACTION_ID, WRONG_TEAM_ACTION_ID
from bot.engine.repository import fetch_run
from bot.sandbox import (
    BOT_USER_ID,
    COLLEAGUE_USER_ID,
    DASHBOARD_CHANNEL_ID,
    HELP_CHANNEL_ID,
    REQUESTER_USER_ID,
    STAFF_USER_ID,
    SUPPORT_CHANNEL_ID,
    ModelReply,
    get_button_labels,
)
from bot.sandbox.loopback import start_loopback_server
from bot.sandbox.slack.blocks import get_menu_options, iterate_controls
from bot.store.feed import FeedStore
from tests.harness import build_tool_call_reply, merge_config
from tests.properties import queue_markers as oracle
from tests.properties.queue_markers import PRIVATE_QUEUE_NAME, TRIAGE
from tests.properties.support import wait_for_feed
from tests.service.queue_desk import DAY, HOUR, QUEUE_CONFIG, QueueDesk

QUEUE_NAMES_BY_AGENT = {TRIAGE: "default", "billing": "default", "technical": "it", "hr": PRIVATE_QUEUE_NAME}
QUEUE_NAMES_BY_LABEL = {"General support": "default", "IT": "it", "People": PRIVATE_QUEUE_NAME}
CONFIG = {
    "turns_per_minute": 1000,
    "sla": {"first_response": "30m", "resolution": "4h"},
    "queues": {"it": {"channel": "#it-staff", "name": "IT"}},
    "agents": {
        name: {
            "instructions": f"You are agent:{name}.",
            "queue": queue_name,
            "handoffs": [target for target in QUEUE_NAMES_BY_AGENT if target != name],
            "tools": [] if name == TRIAGE else ["tools.read_record", "tools.update_record"],
        }
        for name, queue_name in QUEUE_NAMES_BY_AGENT.items()
    },
}
TOOLS_SOURCE = """

@tool(read_only=True)
def read_record(number: int) -> str:
    "Read a record."
    return f"mkresult{number:03}"


@tool(approval=True)
def update_record(text: str) -> str:
    "Update a record."
    return text
"""


class QueueSimulation:
    """Only the simulation's own actions widen a marker's readers. A run's state only tells where the run is."""

    def __init__(self, harness, seed, logs):
        self.harness, self.slack, self.random, self.logs = harness, harness.slack, Random(seed), logs
        self.registry, self.history, self.leaks = oracle.MarkerRegistry(), [], []
        self.private_output_counts = Counter()  # By kind of output: how many had a marker of the private queue.
        self.runs, self.messages, self.webhook_bodies, self.card_snapshots = {}, [], [], []
        self.unassigned_dm = None  # The marker of a top-level DM whose run is not known yet.
        self.call_count, self.actor_queue_name, self.is_paused = 0, "default", False
        desk, it_user_id = QueueDesk(harness), self.slack.add_user("IT technician")
        it_channel_id = self.slack.add_channel("it-staff", [it_user_id, BOT_USER_ID], private=True)
        self.member_ids = {"default": STAFF_USER_ID, "it": it_user_id, PRIVATE_QUEUE_NAME: desk.hr_user_id}
        self.channel_ids = {"default": SUPPORT_CHANNEL_ID, "it": it_channel_id, PRIVATE_QUEUE_NAME: desk.hr_channel_id}
        self.requester_ids = {self.slack.open_dm(user): user for user in (REQUESTER_USER_ID, COLLEAGUE_USER_ID)}
        self.slack.channels[DASHBOARD_CHANNEL_ID].members.update(self.member_ids.values())
        self.readers_by_id = dict.fromkeys([*self.requester_ids, *self.requester_ids.values()], oracle.REQUESTER)
        for ids in (self.member_ids, self.channel_ids):
            self.readers_by_id |= {slack_id: queue_name for queue_name, slack_id in ids.items()}
        harness.model.respond = self._create_model_reply

    async def start(self, stack):
        async def receive_webhook(request):
            self.webhook_bodies.append(await request.text())
            return web.Response(status=204)

        url = await start_loopback_server([web.post("/", receive_webhook)], 0, stack)
        os.environ["HOOK_SECRET"] = "signing-secret"
        self.config = merge_config(QUEUE_CONFIG, CONFIG) | {"webhooks": [{"url": url, "secret_env": "HOOK_SECRET"}]}
        await self.harness.start(self.config, TOOLS_SOURCE)

    async def run_random_action(self):
        has_cards = bool(cards := self._list_open_cards())
        self.card_snapshots += [card for card in cards if card not in self.card_snapshots]
        weights = {
            self.send_top_level_dm: 3 if self.runs else 30,
            self.ask_in_channel: 1,
            self.reply_as_requester: 8 * bool(self.runs),
            self.edit_message: 2 * bool(self.messages),
            self.delete_message: 0.7 * bool(self.messages),
            self.choose_queue: 5 * bool(self._list_queue_prompts()),
            self.click_card_button: 4 * has_cards,
            self.select_card_menu_item: 2 * has_cards,
            self.move_card: 4 * has_cards,
            self.give_to_team: 2 * has_cards,
            self.write_note: 1 * has_cards,
            self.correct_team: 1.5 * bool(self.runs),
            self.open_views: 1,
            self.toggle_pause: 5 if self.is_paused else 0.7,
            self.advance_clock: 1.5,
            self.restart_worker: 0.2,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        self.history.append(action.__name__)
        await action()
        await self.harness.wait_until_idle()
        runs = await self._fetch_runs()
        self._assign_dm_to_run(runs.values())
        self.runs = runs
        self.check_outputs()

    def _record_detail(self, detail):
        self.history.append(f"    {detail}")

    async def _fetch_runs(self):
        run_ids = [
            f"{channel_id}:{message['ts']}"
            for channel_id in (HELP_CHANNEL_ID, *self.requester_ids)
            for message in self.slack.get_top_level_messages(channel_id)
        ]
        runs = [await fetch_run(self.harness.store, run_id) for run_id in dict.fromkeys([*self.runs, *run_ids])]
        return {run.id: run for run in runs if run and run.is_opened}

    # Outputs

    def _check_output(self, kind, reader, content):
        for marker in self.registry.find_markers(content):
            self.private_output_counts[kind] += marker.readers == oracle.PRIVATE_READERS
            if reader not in marker.readers:
                self.leaks.append(f"{marker.name} for {sorted(marker.readers)} reached {reader} in {kind}: {content}")

    def check_outputs(self):
        """Check each output since the last call. Call this before any change to a marker's readers."""
        calls, self.call_count = self.slack.calls[self.call_count :], len(self.slack.calls)
        for call in calls:
            recipient_id = call.args.get("user_id") or call.args.get("user") or call.args.get("channel")
            is_modal = call.method in ("views.open", "views.update")
            reader = self.actor_queue_name if is_modal else self.readers_by_id.get(recipient_id, oracle.PUBLIC)
            self._check_output(call.method, reader, call.args)
        while self.webhook_bodies:
            self._check_output("webhook", oracle.PUBLIC, self.webhook_bodies.pop())
        while self.logs:
            self._check_output("log line", oracle.LOG, self.logs.pop())

    def assert_no_leak(self):
        """Leaks are collected first, because an assertion in the model's callback would only fail that request."""
        assert not self.leaks, self.leaks[0]

    # The model

    async def _create_model_reply(self, request):
        """Each reply repeats the markers of its prompt, and adds a new one."""
        prompt = json.dumps(request.body)
        agent = next(name for name in QUEUE_NAMES_BY_AGENT if f"You are agent:{name}." in prompt)
        processors = [service.worker.processors for service in self.harness.services]
        self._assign_dm_to_run(processor.run for entries in processors for processor, _ in entries.values())
        self.check_outputs()
        self._check_output("prompt", TRIAGE if agent == TRIAGE else QUEUE_NAMES_BY_AGENT[agent], prompt)
        markers = self.registry.find_markers(prompt)
        question = oracle.find_latest_message(markers)
        readers = get_reply_readers(agent, markers)
        kind = self._choose_reply_kind(agent, request.tools)
        run_id = next((marker.run_id for marker in markers if marker.readers == oracle.UNROUTED_READERS), "")
        marker = self.registry.create_marker("result" if kind == "read_record" else "model", readers, run_id)
        text = " ".join(marker.name for marker in [marker, *markers])
        self._record_detail(f"{agent}: {kind} ({text})")
        match kind:
            case "answer":
                return text
            case "outage":
                return ModelReply.from_error(429, "insufficient_quota")
            case "read_record":
                return build_tool_call_reply(kind, number=int(marker.name[-3:]))
            case "update_record":
                return build_tool_call_reply(kind, text=text)
            case "escalate_to_human":
                return build_tool_call_reply(kind, reason=text)
        self.registry.route_run(run_id, QUEUE_NAMES_BY_AGENT[kind.removeprefix("transfer_to_")])
        if agent == "hr":
            oracle.release_markers(question)
        return build_tool_call_reply(kind, reason=text, summary=text)

    def _choose_reply_kind(self, agent, tool_names):
        weights = {"escalate_to_human": 3, "read_record": 2, "update_record": 0.7, "transfer_to_triage": 0.3}
        weights |= {"transfer_to_hr": 8 if agent == TRIAGE else 2, "transfer_to_technical": 1, "transfer_to_billing": 1}
        weights = {name: weight for name, weight in weights.items() if name in tool_names}
        weights |= {"answer": 1 if agent == TRIAGE else 4, "outage": 0.5}
        return self.random.choices(list(weights), list(weights.values()))[0]

    # Requesters

    async def _send_message(self, marker, user_id, channel_id, thread_ts=None):
        self._record_detail(f"{marker.name} in {channel_id}:{thread_ts or 'top level'}")
        message = await self.slack.send_message(user_id, channel_id, marker.name, thread_ts, wait=False)
        marker.message_ts = message["ts"]
        self.messages.append((message, marker))
        await self.slack.redeliver_message(message)  # Returns when the app has the event.

    async def send_top_level_dm(self):
        channel_id, user_id = self.random.choice(list(self.requester_ids.items()))
        self.unassigned_dm = self.registry.create_marker("message", oracle.UNROUTED_READERS)
        await self._send_message(self.unassigned_dm, user_id, channel_id)

    def _assign_dm_to_run(self, runs):
        """A top-level DM gets the readers of the run that it joined, unless staff of a non-private queue had it."""
        if not (marker := self.unassigned_dm):
            return
        for run in runs:
            if marker.message_ts in run.thread.root_timestamps:
                self.unassigned_dm, marker.run_id, previous_run = None, run.id, self.runs.get(run.id)
                if previous_run and (previous_run.queue.is_private or not previous_run.is_with_staff):
                    marker.readers = oracle.get_dm_readers(previous_run)

    async def ask_in_channel(self):
        marker = self.registry.create_marker("message", oracle.ALL_READERS)
        await self._send_message(marker, self.random.choice(list(self.requester_ids.values())), HELP_CHANNEL_ID)

    async def reply_as_requester(self):
        runs = [run for run in self.runs.values() if run.thread.root_timestamps]
        if not runs:
            return
        (run,) = self.random.choices(runs, [4 if run.queue.private_queue_names else 1 for run in runs])
        readers = oracle.ALL_READERS if run.channel_id == HELP_CHANNEL_ID else oracle.get_dm_readers(run)
        marker = self.registry.create_marker("message", readers, run.id)
        await self._send_message(marker, run.requester.id, run.channel_id, run.thread_ts)

    async def edit_message(self):
        """The new text stays behind if the old text did, and is private if the run now is."""
        message, old_marker = self.messages.pop(self.random.randrange(len(self.messages)))
        readers = old_marker.readers
        if message["channel"] != HELP_CHANNEL_ID and readers != oracle.PRIVATE_READERS:
            readers = min(readers, oracle.get_dm_readers(self.runs.get(old_marker.run_id)), key=len)
        marker = self.registry.create_marker("edit", readers, old_marker.run_id)
        marker.message_ts, old_marker.message_ts = old_marker.message_ts, ""
        self.messages.append((message, marker))
        self._record_detail(f"{old_marker.name} becomes {marker.name}")
        await self.slack.edit_message(message, marker.name)

    async def delete_message(self):
        message, marker = self.messages.pop(self.random.randrange(len(self.messages)))
        marker.message_ts = ""
        self._record_detail(marker.name)
        await self.slack.delete_user_message(message)

    def _list_queue_prompts(self):
        return [
            (run, message)
            for run in self.runs.values()
            if run.queue.is_text_withheld and run.is_with_staff
            for message in self.slack.get_replies(run.channel_id, run.thread_ts)
            if "People" in get_button_labels(message)
        ]

    async def choose_queue(self):
        run, message = self.random.choice(self._list_queue_prompts())
        label = self.random.choice(["People", *QUEUE_NAMES_BY_LABEL])
        self._record_detail(f"{label} for {run.id}")
        self.registry.route_run(run.id, QUEUE_NAMES_BY_LABEL[label])
        await self.slack.click_button(run.requester.id, message, label)

    # Staff

    def _list_open_cards(self):
        messages = [*map(self.slack.get_top_level_messages, self.channel_ids.values())]
        return [card for cards in messages for card in cards if "Resolve" in get_button_labels(card)]

    def _choose_card(self):
        """Return a card, at times an outdated one, with its run and its queue's member, who becomes the actor."""
        cards = self.card_snapshots if self.random.random() < 0.15 else self._list_open_cards()
        private_channel_id = self.channel_ids[PRIVATE_QUEUE_NAME]
        (card,) = self.random.choices(cards, [3 if card["channel"] == private_channel_id else 1 for card in cards])
        run = next(run for run in self.runs.values() if run.id in json.dumps(card))
        self.actor_queue_name = self.readers_by_id[card["channel"]]
        self._record_detail(f"card of {run.id} in {self.actor_queue_name}; the run is in {run.queue.name}")
        return card, run, self.member_ids[self.actor_queue_name]

    def _create_staff_text(self, kind):
        marker = self.registry.create_marker(kind, oracle.get_queue_readers(self.actor_queue_name))
        self._record_detail(marker.name)
        return marker.name

    async def _select_menu_item(self, user_id, card, label_or_value):
        """Returns False if the card's menu has no such item."""
        self._record_detail(label_or_value)
        try:
            await self.slack.select_option(user_id, card, "More", label_or_value)
        except LookupError:
            return False
        return True

    async def _submit_open_form(self, user_id, **values):
        """Fill those inputs of the open form, if there is one, that `values` has or that take text."""
        if not (form := self.slack.get_form(user_id)):
            return
        block_ids = [block["block_id"] for block in form["blocks"] if block["type"] == "input"]
        values = {name: self._create_staff_text(name) for name in ("reply", "reason") if name in block_ids} | values
        await self.slack.submit_form(user_id, {name: values[name] for name in block_ids if name in values})
        self.slack.close_form(user_id)

    async def click_card_button(self):
        card, _, user_id = self._choose_card()
        label = self.random.choice([label for label in get_button_labels(card) if label != "Open thread"])
        self._record_detail(label)
        await self.slack.click_button(user_id, card, label)
        await self._submit_open_form(user_id)

    async def select_card_menu_item(self):
        card, _, user_id = self._choose_card()
        label = self.random.choice(["Draft reply", "Draft reply", "Snooze", "Deny with a reason"])
        if await self._select_menu_item(user_id, card, label) and self.slack.get_form(user_id):
            await self.slack.wait_until(lambda: "submit" in self.slack.get_form(user_id))
            await self._submit_open_form(user_id, until=self.random.choice([None, self.harness.store.clock() + HOUR]))

    async def move_card(self):
        card, run, user_id = self._choose_card()
        if not (await self._select_menu_item(user_id, card, "Move to queue") and self.slack.get_form(user_id)):
            return
        queue_name = self.random.choice([name for name in self.member_ids if name != run.queue.name])
        shared_content = self.random.choice(["nothing", "request", "conversation"])
        self._record_detail(f"to {queue_name} with {shared_content}")
        self.check_outputs()
        if self.actor_queue_name == run.queue.name == PRIVATE_QUEUE_NAME:
            self._release_shared_content(run, shared_content)
        note = self.registry.create_marker("movenote", oracle.get_queue_readers(self.actor_queue_name))
        oracle.release_markers(note)
        await self._submit_open_form(user_id, choice=queue_name, shared_content=shared_content, note=note.name)

    def _release_shared_content(self, run, shared_content):
        markers = self.registry.list_run_markers(run.id)
        if shared_content == "request":
            oracle.release_markers(oracle.find_latest_message(markers))
        elif shared_content == "conversation":
            posts = self.slack.get_replies(run.channel_id, run.thread_ts)
            oracle.release_markers(*self.registry.find_markers(posts), *filter(lambda m: m.message_ts, markers))

    async def give_to_team(self):
        card, run, user_id = self._choose_card()
        agent = self.random.choice(["billing", "technical", "hr"])
        if self.actor_queue_name == run.queue.name == PRIVATE_QUEUE_NAME and agent != "hr":
            self._release_shared_content(run, "request")
        await self._select_menu_item(user_id, card, agent)

    async def write_note(self):
        card, _, user_id = self._choose_card()
        await self.slack.send_message(user_id, card["channel"], self._create_staff_text("note"), card["ts"])

    async def _list_feed_controls(self):
        await wait_for_feed(self.harness)
        rows = self.slack.get_top_level_messages(DASHBOARD_CHANNEL_ID)
        return [(row, block, control) for row in rows for block, control in iterate_controls(row)]

    async def correct_team(self):
        menus = [entry for entry in await self._list_feed_controls() if entry[2]["action_id"] == WRONG_TEAM_ACTION_ID]
        if not menus:
            return
        row, block, control = self.random.choice(menus)
        reference, agent = block["block_id"].split()[0], self.random.choice(get_menu_options(control))["value"]
        run_id = (
            await FeedStore(self.harness.store).resolve_alias(int(reference)) if reference.isdecimal() else reference
        )
        run, self.actor_queue_name = self.runs[run_id], self.random.choice(list(self.member_ids))
        self._record_detail(f"a member of {self.actor_queue_name} selects {agent} for {run_id} ({block['block_id']})")
        self.check_outputs()
        if not run.queue.is_text_withheld:
            self.registry.route_run(run_id, QUEUE_NAMES_BY_AGENT[agent])
        if self.actor_queue_name == run.queue.name == PRIVATE_QUEUE_NAME and agent != "hr":
            self._release_shared_content(run, "request")
        await self.slack.activate_control(self.member_ids[self.actor_queue_name], row, block, control, agent)

    async def open_views(self):
        """A member of each queue opens Home, the report, and Why? on three rows of the feed."""
        buttons = [entry for entry in await self._list_feed_controls() if entry[2]["action_id"] == WHY_ACTION_ID]
        buttons = self.random.sample(buttons, min(3, len(buttons)))
        for queue_name, user_id in self.member_ids.items():
            self.actor_queue_name = queue_name
            await self.slack.open_home(user_id)
            report = await self.slack.run_command(user_id, self.channel_ids[queue_name], "/switchboard report")
            self._check_output("report", oracle.PUBLIC, report)
            for row, block, control in buttons:
                options = get_menu_options(control)  # Empty for a button.
                value = self.random.choice(options)["value"] if options else None
                await self.slack.activate_control(user_id, row, block, control, value)
                self.slack.close_form(user_id)
            self.check_outputs()

    async def toggle_pause(self):
        self.is_paused = not self.is_paused
        self._record_detail(command := "pause" if self.is_paused else "resume")
        await self.slack.run_command(STAFF_USER_ID, SUPPORT_CHANNEL_ID, f"/switchboard {command}")

    # Time and the worker

    async def advance_clock(self):
        self._record_detail(seconds := self.random.choice([1000, 1000, 4 * HOUR, DAY]))
        await self.harness.advance_clock(seconds)

    async def restart_worker(self):
        await self.harness.restart(self.config, TOOLS_SOURCE)


def get_reply_readers(agent, prompt_markers):
    if any(marker.readers == oracle.UNROUTED_READERS for marker in prompt_markers):
        return oracle.UNROUTED_READERS
    return oracle.get_queue_readers(QUEUE_NAMES_BY_AGENT[agent])

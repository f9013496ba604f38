"""Outages and lost writes, on real Redis servers. The Slack thread decides what has already happened."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest
import yaml

from bot.cli.commands.export import export_runs
from bot.cli.commands.forget import forget_user_or_thread
from bot.desk.users import User
from bot.errors import SetupError
from bot.runs.inbox import ForkedRequest
from bot.runs.outbox import RunFork
from bot.runs.ownership import Owner
from bot.sandbox import BOT_ID, HELP_CHANNEL_ID, REQUESTER_USER_ID, STAFF_USER_ID, get_button_labels, get_visible_text
from bot.store import InboxDestination, Store
from bot.store.backfill import BackfillStore
from bot.store.connection import connect_redis
from tests.harness import TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply
from tests.processes import wait_until
from tests.redis_server import DURABILITY_OPTIONS, RedisServer

PROJECT_ROOT = Path(__file__).parents[2]
ORDER_TOOL = """

@tool
def order_laptop() -> str:
    "Order a laptop."
    with Path(__file__).with_name("orders").open("a") as orders:
        orders.write("laptop\\n")
    return "Ordered"
"""
DESK_CHANGES = {"agents": {"triage": {"tools": ["tools.order_laptop"]}}}
ORDER = build_tool_call_reply("order_laptop")
REFUND = build_tool_call_reply("issue_refund", invoice_id="INV-1190", amount=40)


class Deployment:
    """A harness with a Redis server of its own, which a test can back up, restore and replace."""

    def __init__(self, harness, directory, exit_stack):
        self.harness, self.directory, self.exit_stack = harness, directory, exit_stack
        self.clients = []

    def create_server(self, name, *options):
        return self.exit_stack.enter_context(RedisServer(self.directory / name, *options))

    def create_replica(self):
        self.server.execute_command("CONFIG", "SET", "repl-diskless-sync-delay", 0)
        replica = self.create_server("replica", "--replicaof", "127.0.0.1", str(self.server.port))
        replica.wait_for_reply("INFO", until=lambda info: info["master_link_status"] == "up")
        self.server.wait_for_reply("INFO", until=lambda info: info["slave0"]["state"] == "online")
        return replica

    async def start_worker(self):
        """With a new Store, which like a new process has no record of earlier writes."""
        self.clients.append(await connect_redis(self.server.url))
        self.harness.store = Store(self.clients[-1], lease_seconds=2, clock=self.harness.store.clock)
        await self.harness.start(DESK_CHANGES, ORDER_TOOL)

    def save_backup(self):
        self.server.execute_command("SAVE")
        shutil.copy(self.directory / "primary" / "dump.rdb", self.directory / "backup.rdb")

    async def restore_backup(self, restart_workers):
        if restart_workers:
            await self.harness.stop()
        self.server.kill()
        shutil.copy(self.directory / "backup.rdb", self.directory / "primary" / "dump.rdb")
        self.server.start()
        if restart_workers:
            await self.start_worker()
        await self.wait_for_backfill()

    async def flush(self, restart_workers):
        if restart_workers:
            await self.harness.stop()
        self.server.execute_command("FLUSHALL")
        if restart_workers:
            await self.start_worker()
        await self.wait_for_backfill()

    async def wait_for_backfill(self):
        store = self.harness.store
        async with asyncio.timeout(15):
            while await store.recovery.send_heartbeat() or not await self._is_watermark_current():
                await asyncio.sleep(0.05)
            while await BackfillStore(store).is_pending():
                await asyncio.sleep(0.05)
        await self.harness.wait_until_idle()

    async def _is_watermark_current(self):
        store = self.harness.store
        return store.clock() - (await store.recovery.read_event_watermark() or 0) < 5

    def add_undelivered_message(self, text, user=REQUESTER_USER_ID, thread_ts=None):
        slack = self.harness.slack
        return slack.add_message(slack.channels[HELP_CHANNEL_ID], {"user": user, "text": text}, thread_ts)

    def advance_clock(self, seconds):
        self.harness.clock_offset_seconds += seconds
        self.harness.slack.advance_clock(seconds)

    def count_calls(self, filename="orders"):
        path = self.harness.desk_directory / filename
        return len(path.read_text().splitlines()) if path.exists() else 0


@pytest.fixture
async def deployment(unstarted_harness, tmp_path, monkeypatch, request):
    monkeypatch.setattr("bot.slack.backfill.WATERMARK_INTERVAL_SECONDS", 0.05)
    with ExitStack() as exit_stack:
        deployment = Deployment(unstarted_harness, tmp_path, exit_stack)
        deployment.server = deployment.create_server("primary", *getattr(request, "param", ()))
        await deployment.start_worker()
        await deployment.wait_for_backfill()
        yield deployment
        await unstarted_harness.stop()
        for client in deployment.clients:
            await client.aclose()


@pytest.fixture
def harness(deployment):
    return deployment.harness


with_and_without_restart = pytest.mark.parametrize("restart_workers", [True, False], ids=["restarted", "running"])


async def test_messages_delivered_on_time_do_not_fetch_thread_history(deployment, harness):
    harness.slack.calls.clear()
    harness.queue_model_replies(ORDER, "Ordered.", "Tomorrow.")
    await harness.send_reply(await harness.start_thread("A laptop, please."), "When does it come?")

    assert deployment.count_calls() == 1
    assert not {call.method for call in harness.slack.calls} & {"conversations.replies", "conversations.history"}


@pytest.mark.parametrize("deployment", [DURABILITY_OPTIONS], indirect=True, ids=["durable"])
async def test_after_outage_agent_answers_only_messages_unanswered_by_staff(deployment, harness):
    await harness.stop()
    deployment.server.kill()
    handled = deployment.add_undelivered_message("A laptop, please.")
    deployment.add_undelivered_message("I ordered one.", STAFF_USER_ID, thread_ts=handled["ts"])
    deployment.advance_clock(120)
    unhandled = deployment.add_undelivered_message("One for me too.")
    harness.queue_model_replies(ORDER, "Ordered.")
    deployment.server.start()
    await deployment.start_worker()
    await deployment.wait_for_backfill()

    assert (
        harness.get_bot_messages(handled) == []
        and (await harness.load_run(handled)).ownership.assignee_id == STAFF_USER_ID
    )
    assert "Ordered." in harness.get_reply_texts(unhandled)[0]
    assert deployment.count_calls() == 1 and len(harness.model.requests) == 2


async def test_retried_event_starts_no_turn_in_a_thread_that_staff_answered(deployment, harness, monkeypatch):
    monkeypatch.setattr("bot.slack.backfill.MAX_WATERMARK_AGE_SECONDS", 3600)
    thread = deployment.add_undelivered_message("A laptop, please.")
    deployment.add_undelivered_message("I ordered one.", STAFF_USER_ID, thread_ts=thread["ts"])
    deployment.advance_clock(60)
    await harness.slack.redeliver_message(thread)
    await harness.wait_until_idle()

    assert (await harness.load_run(thread)).ownership.assignee_id == STAFF_USER_ID
    assert harness.get_bot_messages(thread) == harness.model.requests == []


async def test_edit_and_deletion_during_an_outage_apply_before_the_next_turn(deployment, harness):
    harness.queue_model_replies("Which invoice?", "Noted.", "Anything else?")
    thread = await harness.start_thread("Refund 400.")
    secret = await harness.send_reply(thread, "My PIN is 8812.")
    await harness.stop()
    deployment.advance_clock(60)
    harness.slack.request_url = None
    await harness.slack.edit_message(thread, "Refund 25.")
    await harness.slack.delete_user_message(secret)
    deployment.add_undelivered_message("It is INV-1190.", thread_ts=thread["ts"])
    await deployment.start_worker()
    await deployment.wait_for_backfill()

    assert "INV-1190" in harness.get_prompt() and "Refund 25." in harness.get_prompt()
    assert "Refund 400." not in harness.get_prompt() and "8812" not in harness.get_prompt()


async def test_late_message_is_escalated_if_its_thread_cannot_be_read(deployment, harness, monkeypatch):
    monkeypatch.setattr("bot.slack.backfill.MAX_WATERMARK_AGE_SECONDS", 3600)
    monkeypatch.setattr("bot.slack.thread_history.READ_TIMEOUT_SECONDS", 0)
    thread = deployment.add_undelivered_message("A laptop, please.")
    deployment.advance_clock(60)
    harness.slack.inject_fault("conversations.replies", "internal_error")
    await harness.slack.redeliver_message(thread)
    await harness.wait_until_idle()

    assert harness.model.requests == [] and "did not return this thread" in get_visible_text(harness.get_card())


async def test_restore_into_the_same_redis_process_is_detected_from_slack(deployment, harness):
    await harness.stop()
    redis = harness.store._redis
    backup = {key: await redis.dump(key) async for key in redis.scan_iter()}
    await deployment.start_worker()
    await harness.advance_clock(60)
    harness.queue_model_replies(ORDER, "Ordered.")
    thread = await harness.start_thread("A laptop, please.")
    await harness.stop()

    await redis.flushall()
    for key, value in backup.items():
        await redis.restore(key, 0, value)
    await deployment.start_worker()
    await deployment.wait_for_backfill()

    assert not (await harness.load_run(thread)).is_reply_owed
    assert deployment.count_calls() == len(harness.get_bot_messages(thread)) == 1


async def test_backfill_finds_a_reply_in_an_old_resolved_thread(deployment, harness):
    harness.queue_model_replies("Restart it.", "Then reinstall it.")
    thread = await harness.start_thread("The VPN is down.")
    await harness.click_button(REQUESTER_USER_ID, harness.get_bot_messages(thread)[0], "This helped")
    await harness.stop()
    deployment.advance_clock(10 * 86400)
    deployment.add_undelivered_message("It is down again.", thread_ts=thread["ts"])
    await deployment.start_worker()
    await deployment.wait_for_backfill()

    assert "Then reinstall it." in harness.get_reply_texts(thread)[1]


async def test_first_installation_answers_no_earlier_message(unstarted_harness):
    unstarted_harness.slack.add_message(
        unstarted_harness.slack.channels[HELP_CHANNEL_ID], {"user": REQUESTER_USER_ID, "text": "An old request."}
    )
    await unstarted_harness.start()
    await unstarted_harness.wait_until_idle()

    assert await unstarted_harness.store.recovery.send_heartbeat() is None and unstarted_harness.model.requests == []


@with_and_without_restart
@pytest.mark.parametrize("loss", ["restore_backup", "flush"])
async def test_data_loss_repeats_no_answer_and_drops_no_request(deployment, harness, loss, restart_workers):
    harness.queue_model_replies("Restart it.", "Reinstall it.", ORDER, "Ordered.")
    followed_up = await harness.start_thread("The VPN is down.")
    deployment.save_backup()
    await harness.send_reply(followed_up, "It is still down.")
    ordered = await harness.start_thread("A laptop, please.", STAFF_USER_ID)
    deployment.advance_clock(60)
    harness.queue_model_replies(blocked_reply := BlockedReply("Never sent."), "It is on the intranet.")
    interrupted = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "Where is the handbook?")
    await blocked_reply.wait_until_requested()

    await getattr(deployment, loss)(restart_workers)
    await harness.slack.wait_until(lambda: harness.get_bot_messages(interrupted))
    blocked_reply.release()
    await harness.wait_until_idle()

    assert [len(harness.get_bot_messages(thread)) for thread in (followed_up, ordered, interrupted)] == [2, 1, 1]
    assert deployment.count_calls() == 1 and harness.get_cards() == []

    harness.queue_model_replies(ORDER, "Ordered another.")
    await harness.send_reply(ordered, "And one for the intern.", STAFF_USER_ID)
    assert deployment.count_calls() == 2 and "Ordered." in harness.get_prompt()


@with_and_without_restart
async def test_approval_in_a_backup_is_not_run_again(deployment, harness, restart_workers):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, "Refunded.")
    thread = await harness.start_thread()
    approval_card = harness.get_card()
    deployment.save_backup()
    await harness.click_button(STAFF_USER_ID, approval_card, "Approve")
    texts = harness.get_reply_texts(thread)

    await deployment.restore_backup(restart_workers)
    await harness.click_button(STAFF_USER_ID, approval_card, "Approve")

    assert deployment.count_calls("refunds") == 1
    assert harness.get_reply_texts(thread) == texts and (await harness.load_run(thread)).ownership.owner is Owner.BOT


async def test_approved_call_with_unknown_outcome_is_escalated(deployment, harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, REFUND, blocked_reply := BlockedReply("Never sent."))
    await harness.start_thread()
    approval_card = harness.get_card()
    deployment.save_backup()
    await harness.slack.click_button(STAFF_USER_ID, approval_card, "Approve")
    await blocked_reply.wait_until_requested()

    await deployment.restore_backup(restart_workers=True)
    await harness.click_button(STAFF_USER_ID, approval_card, "Approve")
    blocked_reply.release()

    assert deployment.count_calls("refunds") == 1
    assert "issue_refund may already have run" in get_visible_text(
        harness.get_card()
    ) and "Approve" not in get_button_labels(harness.get_card())


async def test_side_effect_with_no_trace_in_slack_waits_for_a_hand_back(deployment, harness):
    harness.queue_model_replies(before_call := BlockedReply(ORDER), after_call := BlockedReply("Never sent."), ORDER)
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "A laptop, please.")
    await before_call.wait_until_requested()
    deployment.save_backup()
    before_call.release()
    await after_call.wait_until_requested()

    await deployment.restore_backup(restart_workers=True)
    await harness.slack.wait_until(lambda: harness.get_cards())
    after_call.release()

    assert deployment.count_calls() == 1 and "order_laptop may already have run" in get_visible_text(harness.get_card())

    harness.queue_model_replies(ORDER, "Ordered.")
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    assert deployment.count_calls() == 2 and "Ordered." in harness.get_reply_texts(thread)[-1]


async def test_dm_that_staff_answered_through_the_form_gets_no_ai_answer_after_a_flush(deployment, harness):
    channel = harness.slack.open_dm(REQUESTER_USER_ID)
    thread = await harness.create_escalated_thread(channel_id=channel)
    await harness.advance_clock(3600)
    joined = await harness.start_thread("Are you there?", channel_id=channel)
    await harness.reply_from_card(STAFF_USER_ID, "Yes. It is fixed.")

    await deployment.flush(restart_workers=True)

    assert len(harness.model.requests) == 1
    assert [(await harness.load_run(message)).ownership.owner for message in (thread, joined)] == [Owner.WAITING] * 2


@with_and_without_restart
async def test_failover_to_a_lagging_replica_repeats_nothing(deployment, harness, restart_workers):
    replica, primary = deployment.create_replica(), deployment.server
    replica.execute_command("REPLICAOF", "NO", "ONE")
    harness.queue_model_replies(ORDER, "Ordered.")
    thread = await harness.start_thread("A laptop, please.")

    if restart_workers:
        await harness.stop()
    primary.kill()
    replica.execute_command("CONFIG", "SET", "port", primary.port)  # The primary's address now reaches the replica.
    if restart_workers:
        await deployment.start_worker()
    await deployment.wait_for_backfill()

    assert not (await harness.load_run(thread)).is_reply_owed
    assert deployment.count_calls() == len(harness.get_bot_messages(thread)) == 1


async def test_side_effect_runs_only_after_a_replica_has_the_call(deployment, harness, monkeypatch):
    monkeypatch.setattr("bot.store.recovery.REPLICA_TIMEOUT_SECONDS", 1)
    replica = deployment.create_replica()
    replica.process.send_signal(signal.SIGSTOP)
    harness.queue_model_replies(ORDER)
    await harness.start_thread("A laptop, please.")

    assert deployment.count_calls() == 0 and "no Redis replica confirmed" in get_visible_text(harness.get_card())

    replica.process.send_signal(signal.SIGCONT)
    monkeypatch.setattr("bot.store.recovery.REPLICA_TIMEOUT_SECONDS", 10)
    harness.queue_model_replies(ORDER, "Ordered.")
    await harness.start_thread("One for me.", STAFF_USER_ID)
    assert deployment.count_calls() == 1


async def test_serve_refuses_a_redis_that_may_evict_runs(deployment):
    deployment.server.execute_command("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")

    with pytest.raises(SetupError, match=r"allkeys-lru.*maxmemory-policy noeviction"):
        await deployment.start_worker()


async def wait_for_health_status(harness, expected_status):
    """Return the body of the first /healthz response that has `expected_status`."""

    async def get_matching_body():
        async with aiohttp.request("GET", f"http://127.0.0.1:{harness.services[-1].port}/healthz") as response:
            return response.status == expected_status and await response.text()

    return await wait_until(get_matching_body, timeout=20)


@pytest.mark.parametrize(
    ("refuse_writes", "accept_writes", "cause"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OutOfMemoryError"),
        ("REPLICAOF 127.0.0.1 {port}", "REPLICAOF NO ONE", "ReadOnlyError"),
    ],
    ids=["full", "demoted"],
)
async def test_worker_is_unhealthy_while_redis_refuses_writes(deployment, harness, refuse_writes, accept_writes, cause):
    deployment.server.execute_command(*refuse_writes.format(port=deployment.create_server("other").port).split())
    assert cause in await wait_for_health_status(harness, 503)

    deployment.server.execute_command(*accept_writes.split())
    await wait_for_health_status(harness, 200)
    harness.queue_model_replies("Restart it.")
    assert "Restart it." in harness.get_reply_texts(await harness.start_thread("The VPN is down."))[0]


def read_documented_commands(heading):
    section = (PROJECT_ROOT / "docs" / "deploying.md").read_text().partition(f"## {heading}\n")[2]
    return re.findall(r"```sh\n(.*?)```", section.partition("\n## ")[0], re.DOTALL)


async def test_documented_backup_and_restore_keep_open_threads(deployment, harness, tmp_path):
    backup_command, restore_command = read_documented_commands("Backup and restore")
    _, *options = yaml.safe_load((PROJECT_ROOT / "compose.yaml").read_text())["services"]["redis"]["command"]
    environment = os.environ | {"REDIS_URL": deployment.server.url, "DATA_DIRECTORY": str(tmp_path / "restored")}
    deployment.server.execute_command("CONFIG", "SET", "repl-diskless-sync-delay", 0)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Which invoice?", ORDER, "Ordered.", "Found it.")
    before_backup = await harness.start_thread()
    subprocess.run(["sh", "-ec", backup_command], cwd=tmp_path, env=environment, check=True, capture_output=True)
    after_backup = await harness.start_thread("A laptop, please.", STAFF_USER_ID)

    await harness.stop()
    deployment.server.kill()
    subprocess.run(["sh", "-ec", restore_command], cwd=tmp_path, env=environment, check=True)
    deployment.server = deployment.create_server("restored", *options)
    await deployment.start_worker()
    await deployment.wait_for_backfill()
    await harness.send_reply(before_backup, "INV-1190.")

    assert "You are billing." in harness.model.requests[-1].instructions  # Only the backup records the transfer.
    assert "Found it." in harness.get_reply_texts(before_backup)[-1]
    assert deployment.count_calls() == len(harness.get_bot_messages(after_backup)) == 1


async def test_export_and_forget_work_on_a_full_redis(deployment, harness, capfd):
    harness.queue_model_replies("Restart it.")
    thread = await harness.start_thread("The VPN is down.")
    await harness.stop()
    deployment.server.execute_command("CONFIG", "SET", "maxmemory", 1)
    slack = harness.slack
    os.environ.update(REDIS_URL=deployment.server.url, SLACK_BOT_TOKEN=slack.bot_token, SLACK_API_URL=slack.api_url)
    capfd.readouterr()

    await export_runs(None, harness.desk_directory)
    assert json.loads(capfd.readouterr().out)["run"] == f"{HELP_CHANNEL_ID}:{thread['ts']}"

    assert await forget_user_or_thread(REQUESTER_USER_ID, harness.desk_directory)
    assert await harness.load_run(thread) is None


async def test_forked_run_under_the_bots_own_post_is_answered_after_an_outage(deployment, harness):
    slack, channel_id = harness.slack, harness.slack.open_dm(REQUESTER_USER_ID)
    metadata = {"event_type": "switchboard_post", "event_payload": {"id": "fork"}}
    root = slack.add_message(
        slack.channels[channel_id], {"bot_id": BOT_ID, "text": "New request", "metadata": metadata}
    )
    request = ForkedRequest(
        ts=root["ts"],
        fork=RunFork(
            requester=User(id=REQUESTER_USER_ID, name="Requester", audience="members"), text="The VPN is down."
        ),
    )
    slack.add_message(slack.channels[channel_id], {"user": REQUESTER_USER_ID, "text": "Since noon."}, root["ts"])
    deployment.advance_clock(5)
    await harness.store.recovery.record_gap()
    harness.queue_model_replies("Restart it.")

    destination = InboxDestination(channel_id, root["ts"], "fork", "fork", root["ts"], REQUESTER_USER_ID)
    await harness.services[0].worker.enqueue_inbox_item(destination, request)
    await harness.wait_until_idle()

    assert re.search("The VPN is down.*Since noon", harness.get_prompt())
    assert len(harness.model.requests) == 1 and harness.get_cards() == []

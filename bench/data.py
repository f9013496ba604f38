"""Time export, forget and eval against a temporary Redis: python -m bench.data [RUNS]"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bot.desk.build import build_desk
from bot.desk.file import STARTER_DIRECTORY, DeskFile
from bot.desk.users import User
from bot.engine import projections
from bot.routing.projection import RoutingProjection
from bot.routing.router import Router
from bot.runs import events, outbox, reducers
from bot.runs.unit_of_work import StateChange
from bot.store import ShardKeys, Store
from bot.store.connection import connect_redis
from handoff import ScriptedModel
from handoff import events as ev
from tests.redis_server import RedisServer

COLLEAGUE = User(id="UCOLLEAGUE", name="Colleague")
REQUESTER_COUNT = 1_000


def get_requester_id(index: int) -> str:
    return "UWORKFLOW" if index % 10 == 0 else f"U{index % REQUESTER_COUNT:05}"


def build_state_changes(index: int, now: float) -> list[StateChange]:
    """Return the state changes of a transfer and an answer. Some runs add a colleague's message or a correction."""
    ts, text = f"{1_700_000_000 + index}.000100", f"I was charged twice for INV-{index}, can you look into it?"
    author = User(id=get_requester_id(index), name="Requester", audience="members")
    log: list[events.Event] = [
        events.RunOpened(requester=author, ts=ts, channel_kind="help", is_private=False, agent="triage"),
        events.MessageReceived(role="asker", author=author, text=text, ts=ts, thread_ts=ts),
        ev.Stepped(agent="triage"),
        ev.Transferred(from_agent="triage", to_agent="billing", reason="about a charge"),
        ev.Stepped(agent="billing"),
        ev.Answered(agent="billing", text="One charge will be refunded. " * 8),
        events.OutboxItemQueued(
            item=outbox.Answer(
                id="1", agent="billing", text="One charge will be refunded. " * 8, covered_message_count=1
            )
        ),
        events.OutboxItemSent(item_id="1", ts=ts),
    ]
    log += [events.MessageReceived(role="colleague", author=COLLEAGUE, text="Same here, on our card.")] * (
        index % 100 == 1
    )
    log += [events.AgentAssigned(agent="accounts", actor_id="UOPS", misrouted_text=text)] * (index % 1000 == 2)
    changes, run = [], reducers.create_empty_run(f"CHELP:{ts}")
    for event in log:
        entry = events.LogEntry(timestamp=now, event=event)
        changes.append(StateChange(run, entry, run := reducers.apply_entry(run, entry)))
    return changes


async def populate_store(url: str, run_count: int) -> None:
    store = Store(await connect_redis(url))
    projection = RoutingProjection(Router(build_desk(DeskFile(STARTER_DIRECTORY), lambda _: ScriptedModel())))
    pipeline, now = store._redis.pipeline(transaction=False), time.time()
    for index in range(run_count):
        run = (changes := build_state_changes(index, now))[-1].after
        keys = ShardKeys.from_run_id(run.id)
        for write in [*projections.build_commit_writes(changes, [projection]), projections.build_snapshot_write(run)]:
            pipeline.execute_command(*write)
        pipeline.hset(keys.get_run_key(run.id), "owner", "bot").zadd(keys.due_key, {run.id: now + 86400})
        if index % 500 == 0:
            await pipeline.execute()
    await pipeline.execute()
    await store._redis.aclose()


def measure_command(label: str, *arguments: str) -> None:
    started_at, initial_times, peak_memory_bytes = time.perf_counter(), os.times(), 0
    process = psutil.Popen([sys.executable, "-m", "bot", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while process.poll() is None:
        peak_memory_bytes = max(peak_memory_bytes, process.memory_info().rss)
        time.sleep(0.02)
    # With no Slack token, `forget` erases Redis and then exits with 1 and an empty stderr.
    error_output = process.stderr.read().decode()
    if process.returncode and (error_output or (arguments[0], process.returncode) != ("forget", 1)):
        sys.exit(f"{label} exited with {process.returncode}. {error_output}")
    cpu_seconds = sum(os.times()[2:4]) - sum(initial_times[2:4])
    elapsed_seconds = time.perf_counter() - started_at
    print(f"| {label} | {elapsed_seconds:.1f} s | {cpu_seconds:.1f} s | {peak_memory_bytes / 1e6:.0f} MB |", flush=True)


def main() -> None:
    run_count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as directory, RedisServer(Path(directory)) as server:
        os.environ["REDIS_URL"] = server.url
        asyncio.run(populate_store(server.url, run_count))
        print(f"| With {run_count:,} runs stored | Time | CPU | Memory |\n|---|--:|--:|--:|")
        measure_command("`export`", "export")
        for label in ("`eval` of the corrections, with no vectors stored", "`eval` of the corrections"):
            measure_command(label, "eval", "--desk", str(STARTER_DIRECTORY))
        measure_command("`forget` a thread", "forget", "CHELP:1700000003.000100")
        measure_command("`forget` someone who wrote in 1% of the runs", "forget", COLLEAGUE.id)
        measure_command("`forget` someone who opened 10% of them", "forget", get_requester_id(0))


if __name__ == "__main__":
    main()

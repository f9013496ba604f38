"""One run of the crash test, from server startup to the report."""

import asyncio
import re
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import cycle
from random import Random

from bot.analytics.counters import read_all_counters, recompute_counters
from bot.sandbox import BOT_USER_ID, SECOND_STAFF_USER_ID, STAFF_USER_ID, SUPPORT_CHANNEL_ID, get_visible_text
from bot.settings import Settings
from bot.store import Store
from bot.store.backfill import BackfillStore
from bot.store.connection import connect_redis
from bot.store.keys import ALL_SHARDS
from tests.crash.audit import AuditResult, audit_conversations
from tests.crash.conversations import SCENARIOS, Conversation, simulate_private_request
from tests.crash.desk import StatelessModel, read_side_effects, write_desk
from tests.crash.fault_injector import FAULT_LABELS, FaultInjector
from tests.crash.recording_slack import RecordingSlack
from tests.crash.tickets import audit_tickets, count_ticket_traffic, create_tracker, simulate_ticket, start_tracker
from tests.processes import SWITCHBOARD_ARGUMENTS, ServeProcess, wait_until
from tests.redis_server import DURABILITY_OPTIONS, RedisCluster, RedisSentinelGroup, RedisServer

HELP_CHANNEL_COUNT = 24  # enough to distribute the runs over the shards
MAX_CONCURRENT_CONVERSATIONS = 150
FAULT_RATE = 0.05  # probability per Slack call and per event
ERROR_LOG_PATTERN = re.compile(r'.*"(?:run|inbox_item|turn|job|tracker_client)_failed".*|Traceback.*')


@dataclass(frozen=True)
class CrashTestConfig:
    seed: int = 1
    conversations: int = 2_000
    workers: int = 3
    server: str = "redis-server"
    cluster: bool = False
    failover: bool = False  # use Sentinel and a replica, so that killing the primary causes a failover
    socket: bool = False
    private_queue: bool = False  # every request goes to a private queue, and so continues in a DM
    tracker: str = ""  # one of FAKE_NAMES, to sync tickets with that fake
    slack_speed: float = 0  # if positive, Slack's rate limits and retries apply, at this multiple of real time
    lease_seconds: float = Settings.model_fields["lease_seconds"].default
    faults: tuple = tuple(FAULT_LABELS)
    conversations_per_fault: int = 40
    max_outage_seconds: float = 20
    inject_hangs: bool = True
    timeout_seconds: float = 180  # how long to wait for the remaining conversations
    # Wait for work due within this time: includes retries and duplicate checks, excludes reminders.
    idle_horizon_seconds: float = 120
    program: tuple = SWITCHBOARD_ARGUMENTS
    scenarios: tuple = SCENARIOS
    stop_on_violation: str = ""  # a key of AuditResult.violations; its first occurrence ends the run


@dataclass
class CrashTestReport:
    audit_result: AuditResult
    traffic: dict
    faults: dict
    crash_page_count: int
    problems: list  # failures other than guarantee violations
    seconds: float

    @property
    def passed(self):
        return not any(self.audit_result.violations.values()) and not self.problems


class CrashTestRun:
    def __init__(self, config, directory):
        self.config, self.directory, self.conversations = config, directory, []
        self.slack, self.model = (
            RecordingSlack(config.seed, config.slack_speed),
            StatelessModel(self._create_random("model")),
        )
        self._channels = [
            self.slack.add_channel(f"help-{n}", [BOT_USER_ID, STAFF_USER_ID]) for n in range(HELP_CHANNEL_COUNT)
        ]
        self.tracker = create_tracker(config.tracker, config.seed) if config.tracker else None
        private_channel = None
        if config.private_queue:
            members = [BOT_USER_ID, STAFF_USER_ID, SECOND_STAFF_USER_ID]
            self.slack.queue_channel_ids.append(private_channel := self.slack.add_channel("hr", members, private=True))
        write_desk(directory, self._channels, private_channel)

    def _create_random(self, purpose):
        return Random(f"{self.config.seed} {purpose}")

    async def run(self):
        config, started_at = self.config, time.monotonic()
        async with AsyncExitStack() as stack:
            topology = RedisCluster if config.cluster else RedisSentinelGroup if config.failover else RedisServer
            redis = stack.enter_context(topology(self.directory / "redis", *DURABILITY_OPTIONS, program=config.server))
            await stack.enter_async_context(self.slack)
            tracker_settings = await start_tracker(self.tracker, self.directory, stack) if self.tracker else {}
            workers = {}
            for _ in range(config.workers):
                server = await stack.enter_async_context(self.model.create_server())
                options = {"socket": config.socket, "program": config.program, "LEASE_SECONDS": config.lease_seconds}
                options |= tracker_settings
                if config.slack_speed:
                    options["SLACK_POSTS_PER_SECOND"] = config.slack_speed
                workers[worker := ServeProcess(self.directory, self.slack, server, redis.url, **options)] = server
                stack.push_async_callback(worker.kill)
            await asyncio.gather(*(worker.start() for worker in workers))
            if config.slack_speed:
                self.slack.enforce_rate_limits(config.slack_speed)

            fault_injector = FaultInjector(config, self._create_random("chaos"), self.slack, self.model, workers, redis)
            await self._run_conversations(fault_injector)
            fault_injector.check_workers_running()
            problems = fault_injector.problems + (
                [] if self._should_stop_early() else await self._check_store(redis.url)
            )
            problems += [line for worker in workers for line in ERROR_LOG_PATTERN.findall(worker.log_path.read_text())]
            problems += [f"Slack refused a {call.method}: {call.error}" for call in self.slack.rejected_calls]
            seconds = time.monotonic() - started_at
            return CrashTestReport(
                self._audit_conversations(),
                self._count_traffic(),
                self._count_faults(fault_injector),
                self._count_crash_pages(),
                problems,
                seconds,
            )

    async def _run_conversations(self, fault_injector):
        """Start the conversations in batches, and inject one fault during each batch."""
        config, random, tasks, recovery_tasks = self.config, self._create_random("pace"), set(), []
        self.slack.faults.rate, self.slack.faults.event_jitter_seconds = FAULT_RATE, 0.05
        scenarios = cycle([*[simulate_ticket] * (3 if self.tracker else 0), *config.scenarios])
        if config.private_queue:
            scenarios = cycle([simulate_private_request])
        starts = range(0, config.conversations, config.conversations_per_fault)
        try:
            for start, fault in zip(starts, fault_injector.generate_schedule(len(starts)), strict=True):
                while sum(not conversation_task.done() for conversation_task in tasks) > MAX_CONCURRENT_CONVERSATIONS:
                    if not (
                        await asyncio.wait(tasks, timeout=config.timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
                    )[0]:
                        return
                    tasks = self._filter_pending_tasks(tasks)
                await fault_injector.wait_until_injectable(fault)
                if self._should_stop_early():
                    return
                for number in range(start, min(start + config.conversations_per_fault, config.conversations)):
                    tasks.add(asyncio.create_task(self._run_conversation(f"c{number}", next(scenarios))))
                    await asyncio.sleep(random.uniform(0, 0.06))
                await asyncio.sleep(random.uniform(0, 0.2))
                if fault:
                    recovery_tasks.append(asyncio.create_task(fault_injector.inject_fault(fault)))
            await asyncio.gather(*recovery_tasks)
            await asyncio.wait(tasks, timeout=config.timeout_seconds)
            self._filter_pending_tasks(tasks)
        finally:
            self.slack.clear_faults()
            for task in (*tasks, *recovery_tasks):
                task.cancel()
            await asyncio.gather(*tasks, *recovery_tasks, return_exceptions=True)

    @staticmethod
    def _filter_pending_tasks(tasks):
        """Return the unfinished tasks. Re-raise a task's exception, which indicates a bug in the crash test."""
        return {task for task in tasks if not task.done() or task.result()}

    async def _run_conversation(self, name, scenario):
        self.conversations.append(
            Conversation(name, scenario, self._create_random(name), self.slack, self.model, self._channels)
        )
        self.conversations[-1].tracker = self.tracker
        await self.conversations[-1].run_scenario()

    def _audit_conversations(self):
        effects = read_side_effects(self.directory)
        result = audit_conversations(
            self.slack, self.conversations, effects, self.model.decided_at, self.config.lease_seconds
        )
        if self.tracker:
            result.ticket_violations = audit_tickets(self.tracker, self.slack, self.conversations)
        return result

    def _should_stop_early(self):
        return self.config.stop_on_violation and self._audit_conversations().violations[self.config.stop_on_violation]

    async def _check_store(self, url):
        """Wait until no run has due work, so that late duplicates are counted, then verify the stored counters."""

        async def is_idle():
            due_counts = [
                await redis.zcount(keys.due_key, "-inf", time.time() + self.config.idle_horizon_seconds)
                for keys in ALL_SHARDS
            ]
            return not any(due_counts) and not await BackfillStore(Store(redis)).is_pending()

        redis = await connect_redis(url)
        try:
            await wait_until(is_idle, self.config.timeout_seconds)
            stored, recounted = await read_all_counters(Store(redis)), await recompute_counters(Store(redis))
            is_consistent = stored and stored == recounted
            return [] if is_consistent else [f"The dashboard counts {stored}, and the logs {recounted}."]
        except TimeoutError:
            return ["Some runs still had due work at the timeout."]
        finally:
            await redis.aclose()

    def _count_traffic(self):
        conversations = self.conversations
        return {
            "conversations": len(conversations),
            "of them in DMs": sum(conversation.in_dm for conversation in conversations),
            "messages from requesters": sum(len(conversation.messages) for conversation in conversations),
            "posts by the bot": len(self.slack.delivered_posts),
            "side effects": len(read_side_effects(self.directory)),
            "claims": sum(conversation.claimed_at < conversation.handed_back_at for conversation in conversations),
            **(count_ticket_traffic(self.tracker) if self.tracker else {}),
        }

    def _count_faults(self, fault_injector):
        error_counts = Counter(call.error for call in self.slack.calls)
        return {
            **{label: fault_injector.injected_counts[fault] for fault, label in FAULT_LABELS.items()},
            "Slack calls refused with 429": error_counts["429"],
            "Slack calls failed with 5xx or internal_error": error_counts["502"]
            + error_counts["503"]
            + error_counts["internal_error"],
            "Slack calls that took effect and lost their reply": error_counts["lost"],
            "Slack calls that were slow": error_counts["slow"],
            "Slack calls that hung": error_counts["hang"],
            **({"tracker calls that failed": self.tracker.injected_fault_count} if self.tracker else {}),
            "events with no acknowledged delivery": len(self.slack.lost_events),
            "messages delivered again": self.slack.delivery_counts.total() - len(self.slack.delivery_counts),
        }

    def _count_crash_pages(self):
        cards = map(get_visible_text, self.slack.get_top_level_messages(SUPPORT_CHANNEL_ID))
        return sum("outcome unknown" in card or "keeps failing" in card for card in cards)

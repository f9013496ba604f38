"""Run one bot as a real process with its own Redis, against the fake Slack and a scripted model."""

import asyncio
import json
import random
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import cycle
from pathlib import Path

import psutil
import yaml

from bench.router import read_dataset, sample_examples
from bot.sandbox import BOT_USER_ID, STAFF_USER_ID, FakeOpenAI, FakeSlack, ModelReply, ToolCall
from bot.slack.manifest import load_manifest
from bot.tasks import run_in_background
from handoff.openai.conversion import ROLE_PREFIXES
from tests.processes import SWITCHBOARD_ARGUMENTS, ServeProcess
from tests.redis_server import DURABILITY_OPTIONS, RedisServer

PROGRAMS = {"Switchboard": SWITCHBOARD_ARGUMENTS, "Peer": (str(Path(__file__).with_name("peer.py")),)}
PROFILED_PROGRAM = (str(Path(__file__).with_name("profiler.py")),)
DESCRIPTIONS_PATH = Path(__file__).with_name("descriptions.yml")
ANSWER = "Here is what I found. The charge was made twice, and one of the two is being returned to your card."
TOOL_REQUEST = "Please look up INV-1190."
TOOLS_SOURCE = '''
import json
from pathlib import Path

from handoff import tool

RESULTS = json.loads(Path(__file__).with_name("results.json").read_text())


@tool(idempotent=True)
async def look_up(query: str) -> str:
    """Look up a record."""
    return RESULTS.get(query, "INV-1190: $49.00, charged twice on 3 March.")
'''


class Traffic:
    """A ten-team desk and held-out requests, from CLINC150."""

    def __init__(self, data_directory):
        self.data_directory = data_directory
        self.teams_by_request = dict(read_dataset(data_directory / "clinc150-val.csv"))
        self.agents = self.build_agents(examples_per_team=200)

    def build_agents(self, examples_per_team):
        """Triage gets half as many examples as a team, all of them out of scope."""
        training_data, examples = read_dataset(self.data_directory / "clinc150-train.csv"), defaultdict(list)
        descriptions = yaml.safe_load(DESCRIPTIONS_PATH.read_text())
        sample = sample_examples(training_data, len(descriptions), examples_per_team, examples_per_team // 2, seed=0)
        for text, team in sample:
            examples[team].append(text)
        agents = {
            team: {
                "description": description,
                "instructions": f"You are the {team} team. Be concise.",
                "tools": ["tools.look_up"],
                "examples": examples[team],
            }
            for team, description in descriptions.items()
        }
        triage = {"instructions": "Pick the team and transfer at once.", "examples": examples[None]}
        return agents | {"triage": triage | {"handoffs": list(descriptions)}}

    def iterate_requests(self):
        """Iterate over the requests, in the same order for each bot."""
        return cycle(random.Random(0).sample(sorted(self.teams_by_request), len(self.teams_by_request)))

    def respond(self, request):
        """Triage always selects the correct team, and answers out-of-scope requests itself."""
        last_message = next(message for message in reversed(request.messages) if not _is_context_note(message))
        team = self.teams_by_request.get(request.messages[0]["content"])
        if (transfer := f"transfer_to_{team}") in request.tools:
            return ModelReply(tool_calls=[ToolCall(transfer, {"reason": "It is about their subject."})])
        if last_message["content"] == TOOL_REQUEST and "look_up" in request.tools:
            return ModelReply(tool_calls=[ToolCall("look_up", {"query": "INV-1190"})])
        return ANSWER


def _is_context_note(message):
    return str(message["content"]).startswith(ROLE_PREFIXES["note"])


class BenchmarkHarness:
    def __init__(self, name, directory, slack, model, redis, bot):
        self.name, self.directory = name, directory
        self.slack, self.model, self.redis, self.bot = slack, model, redis, bot
        self._answer_futures = {}

    async def watch_answers(self):
        """Resolve each thread's future when its answer is posted to Slack."""
        processed_count, calls = 0, self.slack.calls
        while True:
            await self.slack.change_notifier.wait_until(
                lambda processed_count=processed_count: len(calls) > processed_count
            )
            for call in calls[processed_count:]:
                if call.method == "chat.postMessage" and not call.args.get("text", "").endswith("team now"):
                    if answer_future := self._answer_futures.pop(call.args.get("thread_ts"), None):
                        answer_future.set_result(call.received_at)
            processed_count = len(calls)

    def create_thread(self):
        """Create a DM thread with a new user."""
        return Thread(self, self.slack.add_user("Someone"))

    def get_answer_future(self, thread_ts):
        return self._answer_futures.setdefault(thread_ts, asyncio.get_running_loop().create_future())

    def get_memory_megabytes(self):
        return psutil.Process(self.bot.process.pid).memory_info().rss / 1e6


def get_cpu_seconds(*servers):
    return sum(sum(psutil.Process(server.process.pid).cpu_times()[:2]) for server in servers)


class Thread:
    def __init__(self, harness, user):
        self.harness, self.user, self.ts = harness, user, None

    async def send_request(self, text, files=None):
        """Send `text`, and return the latency of the answer in seconds."""
        slack, started_at = self.harness.slack, time.monotonic()
        message = await slack.send_message(self.user, slack.open_dm(self.user), text, self.ts, files=files, wait=False)
        self.ts = self.ts or message["ts"]
        return await asyncio.wait_for(self.harness.get_answer_future(self.ts), 120) - started_at


@asynccontextmanager
async def start_harness(name, agents, respond, results=None, program=None, **desk):
    """Start the bot `name`. Switchboard uses its default settings, except for the overrides in `desk`."""
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        channels = {"help": ["#help"], "support": "#support", "dashboard": "#routing"}
        desk |= {"model": "bench", "channels": channels, "start": "triage", "agents": agents}
        (directory / "desk.yml").write_text(yaml.safe_dump(desk))
        (directory / "tools.py").write_text(TOOLS_SOURCE)
        (directory / "results.json").write_text(json.dumps(results or {}))
        redis = stack.enter_context(RedisServer(directory / "redis", *DURABILITY_OPTIONS))
        slack = await stack.enter_async_context(FakeSlack(load_manifest()))
        for queue_name in desk.get("queues", ()):
            slack.add_channel(queue_name, [BOT_USER_ID, STAFF_USER_ID], private=True)
        model = await stack.enter_async_context(FakeOpenAI(respond))
        settings = {"SLACK_POSTS_PER_SECOND": "", "OPENAI_API_KEY": "none"}
        bot = ServeProcess(directory, slack, model, redis.url, program=program or PROGRAMS[name], **settings)
        await stack.enter_async_context(bot)
        slack.request_url = bot.events_url
        harness = BenchmarkHarness(name, directory, slack, model, redis, bot)
        await stack.enter_async_context(run_in_background(harness.watch_answers()))
        yield harness

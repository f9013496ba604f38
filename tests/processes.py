"""Real `switchboard serve` processes, run against the fake Slack and the fake OpenAI server."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp

from tests.redis_server import find_free_port

PROJECT_ROOT = Path(__file__).parents[1]
SWITCHBOARD_ARGUMENTS = ("-m", "bot")


class ProcessExitedError(Exception):
    """The process exited before it was ready."""


async def wait_until(condition, timeout=60):
    """Poll the async function `condition` for up to `timeout` seconds, and return its first truthy result."""
    async with asyncio.timeout(timeout):
        while not (result := await condition()):
            await asyncio.sleep(0.05)
    return result


class ServeProcess:
    """A worker process that keeps its port and log file across restarts. `async with` starts and kills it.

    `settings` are environment variables, such as `LEASE_SECONDS=2`. `program` is the Python arguments that replace the
    `switchboard` command.
    """

    def __init__(
        self, desk_directory, slack, model, redis_url, socket=False, program=SWITCHBOARD_ARGUMENTS, **settings
    ):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.events_url = f"{self.url}/slack/events"
        self.log_path = desk_directory / f"serve-{self.port}.log"
        self.process = None
        self.command = [sys.executable, *program, "serve", "--desk", str(desk_directory)]
        self.working_directory = desk_directory  # so that a developer's .env is not loaded
        mode = {"SLACK_APP_TOKEN": slack.app_token} if socket else {"SLACK_SIGNING_SECRET": slack.signing_secret}
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("SLACK_", "OPENAI_"))},
            **mode,
            "SLACK_BOT_TOKEN": slack.bot_token,
            "SLACK_API_URL": slack.api_url,
            "SLACK_POSTS_PER_SECOND": "1000",
            "OPENAI_BASE_URL": model.url,
            "REDIS_URL": redis_url,
            "HOST": "127.0.0.1",
            "PORT": str(self.port),
            "PYTHONPATH": str(PROJECT_ROOT),
            "PYTHONDONTWRITEBYTECODE": "",  # otherwise each restart recompiles every library
            **{name: str(value) for name, value in settings.items()},
        }

    async def start(self):
        """Start the process, and wait until /healthz returns 200."""

        async def is_ready():
            if not self.is_running:
                raise ProcessExitedError(self.log_path.read_text()[-2_000:])
            return await self.get_health_status() == 200

        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, cwd=self.working_directory, stdout=log, stderr=log
            )
        try:
            await wait_until(is_ready, timeout=120)
        except BaseException:
            await self.kill()
            raise
        return self

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    async def get_health_status(self):
        """Return the HTTP status of /healthz, or None if the request fails."""
        try:
            async with aiohttp.request("GET", f"{self.url}/healthz", timeout=aiohttp.ClientTimeout(2)) as response:
                return response.status
        except (aiohttp.ClientError, TimeoutError):
            return None

    async def wait_for_exit(self):
        async def has_exited():
            return not self.is_running

        await wait_until(has_exited)
        return self.process.returncode

    async def stop(self):
        """Send SIGTERM, and return the exit code."""
        self.process.terminate()
        return await self.wait_for_exit()

    async def kill(self, *exception):
        if self.is_running:
            self.process.kill()
            await self.wait_for_exit()

    __aenter__, __aexit__ = start, kill

    def suspend(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

"""`switchboard demo`: the real service, in Socket Mode, against the fake Slack."""

import asyncio
import logging
import os
import socket
import webbrowser
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from bot import logs
from bot.desk.config.tracker import TrackerConfig
from bot.desk.file import STARTER_DIRECTORY, DeskFile
from bot.errors import SetupError
from bot.sandbox import TEAM_ID, FakeSlack
from bot.sandbox.demo_tracker import open_demo_tracker, replace_trackers
from bot.sandbox.demo_workspace import build_starter_suggestions, use_sandbox_channels
from bot.sandbox.offline_model import OfflineModel
from bot.service.app import run_service
from bot.settings import Settings, load_settings
from bot.slack.manifest import load_manifest
from bot.store import Store, open_memory_store, open_store
from bot.tasks import create_stop_event

DEFAULT_PORT = 8150
RELOAD_POLL_SECONDS = 0.5
NO_MODEL_NOTICE = (
    "No language model is in use: requests are routed by example, and answers are quoted from knowledge and tools. "
    "Set OPENAI_API_KEY or OPENAI_BASE_URL to use one."
)
NO_PERSISTENCE_NOTICE = "Nothing is kept when the demo stops."


async def run_demo(desk: Path | None, port: int | None, browser: bool) -> None:
    redis_url = os.environ.get("REDIS_URL", "")  # Not from .env, whose REDIS_URL is production's.
    settings, path = load_settings(desk).model_copy(update={"redis_url": redis_url}), desk or STARTER_DIRECTORY
    logs.configure_logging(logging.ERROR)
    async with AsyncExitStack() as stack:
        slack = await stack.enter_async_context(FakeSlack(load_manifest(), port=_find_free_port(port)))
        store, storage_notice = await _open_demo_store(settings, stack)
        tracker = await stack.enter_async_context(open_demo_tracker())
        print("Starting the desk.", flush=True)
        demo_service = await DemoService.start(DemoEnvironment(path, slack, store, storage_notice, tracker))
        if not desk:
            slack.page.suggestions = build_starter_suggestions(slack)
        print(f"{slack.page.banner}\nThe desk is open at {slack.url} (Ctrl-C stops it).", flush=True)
        if browser:
            await asyncio.to_thread(webbrowser.open, slack.url)

        stop_event, directory = create_stop_event(), demo_service.desk_file.directory
        loaded_times = _read_modification_times(directory)
        while not stop_event.is_set() and not demo_service.task.done():
            await asyncio.sleep(RELOAD_POLL_SECONDS)
            if desk and (times := await asyncio.to_thread(_read_modification_times, directory)) != loaded_times:
                demo_service, loaded_times = await demo_service.reload_desk(), times
        await demo_service.stop()


@dataclass(frozen=True)
class DemoEnvironment:
    """The state that persists across reloads of the desk."""

    desk_path: Path
    slack: FakeSlack
    store: Store
    storage_notice: str = ""
    tracker: TrackerConfig | None = None


class DemoService:
    """One version of the desk, served in its own task so that a reloaded version can start before it stops."""

    def __init__(self, environment: DemoEnvironment) -> None:
        self._environment, self.desk_file = environment, DeskFile(environment.desk_path)
        self._ready_event, self._stop_event = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._serve_desk())
        self.task.add_done_callback(lambda _: self._ready_event.set())

    @classmethod
    async def start(cls, environment: DemoEnvironment) -> "DemoService":
        demo_service = cls(environment)
        await demo_service._ready_event.wait()
        if demo_service.task.done():
            demo_service.task.result()
        return demo_service

    async def stop(self) -> None:
        self._stop_event.set()
        await self.task

    async def reload_desk(self) -> "DemoService":
        """Return the service that runs afterwards, which is this one if the saved desk is invalid."""
        page = self._environment.slack.page
        try:
            replacement = await DemoService.start(self._environment)
        except SetupError as error:
            page.error = f"The desk was not reloaded, and the last valid one still runs. {error}"
            print(page.error, flush=True)
            return self
        await self.stop()
        page.error = ""
        print("Reloaded the desk.", flush=True)
        return replacement

    async def _serve_desk(self) -> None:
        slack, store = self._environment.slack, self._environment.store
        config = replace_trackers(use_sandbox_channels(self.desk_file.config, slack), self._environment.tracker)
        self.desk_file.config = config
        has_model = config.model.base_url or os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")
        offline_model, settings = None if has_model else OfflineModel(), build_sandbox_settings(slack)
        async with run_service(self.desk_file, settings, store, offline_model, drain_timeout_seconds=2) as service:
            if offline_model:
                offline_model.desk = service.desk
            model_notice = NO_MODEL_NOTICE if offline_model else f"Answers come from {config.model.name}."
            slack.page.banner = " ".join([model_notice, self._environment.storage_notice, *service.desk.warnings[:3]])
            self._ready_event.set()
            await self._stop_event.wait()


def build_sandbox_settings(slack: FakeSlack) -> Settings:
    return Settings(
        slack_bot_token=slack.bot_token,
        slack_app_token=slack.app_token,
        slack_signing_secret=slack.signing_secret,
        slack_api_url=slack.api_url,
        host="127.0.0.1",
        port=None,
    )


async def _open_demo_store(settings: Settings, stack: AsyncExitStack) -> tuple[Store, str]:
    if settings.redis_url:
        store = await stack.enter_async_context(open_store(settings))
        with suppress(SetupError):
            await store.bind_workspace(TEAM_ID)
            # Delete the previous demo's runs: they would page about threads that no longer exist.
            await store.delete_workspace_data()
            return store, "Runs are kept at REDIS_URL until the demo next starts."
    notice = "REDIS_URL contains a real desk's threads, so it is not used. " * bool(settings.redis_url)
    return await stack.enter_async_context(open_memory_store()), notice + NO_PERSISTENCE_NOTICE


def _find_free_port(requested_port: int | None) -> int:
    try:
        with socket.create_server(("127.0.0.1", DEFAULT_PORT if requested_port is None else requested_port)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        if requested_port:
            raise SetupError(
                f"Cannot listen on port {requested_port} ({error.strerror}). Give another --port."
            ) from None
        return 0


def _read_modification_times(directory: Path) -> dict[str, float]:
    modification_times = {}
    for root, directories, files in os.walk(directory):
        directories[:] = [
            name for name in directories if not name.startswith((".", "__pycache__", "venv", "node_modules"))
        ]
        for path in (Path(root, name) for name in files if not name.startswith(".") and not name.endswith(".log")):
            with suppress(OSError):
                modification_times[str(path)] = path.stat().st_mtime
    return modification_times

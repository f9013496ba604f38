"""Creates the client of each queue's tracker."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp

from bot.desk.code_loader import CodeLoader
from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.config.tracker import TrackerConfig
from bot.desk.config.yaml_loader import KeyPath
from bot.desk.file import DeskFile
from bot.desk.queues import resolve_queues
from bot.integrations.tickets.connection import TrackerConnection
from bot.integrations.tickets.github import GitHubTracker
from bot.integrations.tickets.http import create_session
from bot.integrations.tickets.jira import JiraTracker
from bot.integrations.tickets.protocol import Tracker
from bot.integrations.tickets.zendesk import ZendeskTracker

TrackerClass = Callable[[TrackerConfig, str, aiohttp.ClientSession], Tracker]
TRACKER_CLASSES: dict[str, TrackerClass] = {"github": GitHubTracker, "jira": JiraTracker, "zendesk": ZendeskTracker}
TRACKER_METHOD_NAMES = [name for name, value in vars(Tracker).items() if callable(value) and name[0] != "_"]


@asynccontextmanager
async def open_trackers(desk_file: DeskFile, clock: Callable[[], float]) -> AsyncIterator[list[TrackerConnection]]:
    """It makes no request, so a tracker that is down does not stop the desk from starting."""
    async with AsyncExitStack() as stack:
        connections = []
        for queue_name, config, tracker_class in load_tracker_classes(desk_file):
            key_path = get_tracker_key_path(queue_name)
            if config.user_env:
                desk_file.require_variable(config.user_env, (*key_path, "user_env"))
            token = desk_file.require_variable(config.token_env, (*key_path, "token_env"))
            session = await stack.enter_async_context(create_session())
            try:
                tracker = tracker_class(config, token, session)
            except Exception as error:
                message = f"{config.type}(config, token, session) raised {type(error).__name__}. Correct the class."
                raise desk_file.build_error((*key_path, "type"), message) from None
            connections.append(TrackerConnection(queue_name, config, tracker, clock))
        yield connections


def load_tracker_classes(desk_file: DeskFile) -> list[tuple[str, TrackerConfig, TrackerClass]]:
    """Return each queue that has a tracker, with its section and class. It needs no secret."""
    return [
        (queue_name, config, TRACKER_CLASSES.get(config.type) or _import_class(desk_file, queue_name, config.type))
        for queue_name, queue in resolve_queues(desk_file.config).items()
        if (config := queue.config.tracker)
    ]


def get_tracker_key_path(queue_name: str) -> KeyPath:
    return ("tracker",) if queue_name == DEFAULT_QUEUE_NAME else ("queues", queue_name, "tracker")


def _import_class(desk_file: DeskFile, queue_name: str, reference: str) -> TrackerClass:
    key_path = (*get_tracker_key_path(queue_name), "type")
    tracker_class: TrackerClass = CodeLoader(desk_file).resolve_reference(reference, key_path)
    if Tracker not in getattr(tracker_class, "__mro__", ()):
        raise desk_file.build_error(key_path, f"{reference} must be a subclass of bot.integrations.tickets.Tracker.")
    if missing_names := [n for n in TRACKER_METHOD_NAMES if getattr(tracker_class, n) is getattr(Tracker, n)]:
        raise desk_file.build_error(key_path, f"{reference} does not implement {', '.join(missing_names)}.")
    return tracker_class

"""`switchboard serve`."""

import asyncio
import gc
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from bot import logs
from bot.desk.file import DeskFile
from bot.errors import SetupError
from bot.service.listener import HttpListener
from bot.settings import Settings, load_settings
from bot.tasks import create_stop_event


async def serve_desk(desk_path: Path) -> None:
    settings, desk_file = load_settings(desk_path), DeskFile(desk_path)
    if errors := settings.list_serve_errors():
        raise SetupError("\n".join(errors))
    logs.configure_logging()
    # Hosting platforms require the port to open quickly, and importing and indexing can take minutes.
    listener = HttpListener(settings.host, settings.http_port, "HOST or PORT") if settings.serves_http else None
    async with listener or nullcontext():
        await asyncio.to_thread(import_module, "bot.service.app")
        await _serve_until_stopped(desk_file, settings, listener)


async def _serve_until_stopped(desk_file: DeskFile, settings: Settings, listener: HttpListener | None) -> None:
    from bot.service.app import run_service
    from bot.store import open_store

    async with open_store(settings) as store, run_service(desk_file, settings, store, http_listener=listener):
        gc.freeze()  # Objects created at startup live until exit, so collections can skip them.
        # Reference counting frees nearly all of a turn's objects. Collection pauses delay acknowledgements, and grow
        # with the product of the first two thresholds.
        gc.set_threshold(5_000, 2, 100)
        await create_stop_event().wait()
        logs.log.info("draining")

"""Indexes sources in this process, without Redis: for commands and for `build_desk`."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bot.knowledge.base import KnowledgeBase, KnowledgeSource
from bot.knowledge.sync import ProgressCallback, sync_source
from bot.logs import log

PROGRESS_LOG_INTERVAL_SECONDS = 5


async def index_sources(knowledge: KnowledgeBase, sources: Iterable[KnowledgeSource]) -> list[str]:
    """Fetch and embed `sources`, and return their warnings. Raises SetupError if one cannot be listed.

    They become searchable with `knowledge.rebuild_retrievers`.
    """
    warnings: list[str] = []
    for source in sources:
        with report_progress(source.label) as on_progress:
            result = await sync_source(source.connect(), source.documents, await knowledge.load_embedder(), on_progress)
        source.documents = result.documents
        warnings += result.format_warnings(source.label)
    return list(dict.fromkeys(warnings))


@contextmanager
def report_progress(label: str) -> Iterator[ProgressCallback]:
    """Show a progress bar on a terminal, and otherwise log the progress."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    if not console.is_terminal:
        yield create_progress_logger(label)
        return
    with Progress(console=console, transient=True) as progress_bar:
        task_id = progress_bar.add_task(f"Indexing {escape(label)}", total=None)
        yield lambda done, total: progress_bar.update(task_id, completed=done, total=total)


def create_progress_logger(label: str) -> ProgressCallback:
    logged_at = time.monotonic()

    def log_progress(done: int, total: int) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at > PROGRESS_LOG_INTERVAL_SECONDS:
            log.info("indexing", source=label, done=done, total=total)
            logged_at = time.monotonic()

    return log_progress

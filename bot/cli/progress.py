"""The progress bar of long-running commands."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from bot.tasks import cancel_tasks

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show a progress bar if stderr is a terminal. Yields the function that advances it by one."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


async def map_with_progress(
    description: str, function: Callable[[Item], Awaitable[Result]], items: Sequence[Item], max_concurrency: int
) -> list[Result]:
    """The results in the order of `items`. The first exception cancels the other calls."""
    results: dict[int, Result] = {}
    remaining_items = enumerate(items)
    with show_progress(description, len(items)) as advance_progress:

        async def process_items() -> None:
            for index, item in remaining_items:
                results[index] = await function(item)
                advance_progress()

        tasks = [asyncio.create_task(process_items()) for _ in range(max_concurrency)]
        try:
            await asyncio.gather(*tasks)
        finally:
            await cancel_tasks(*tasks)
    return [results[index] for index in range(len(items))]

"""`switchboard show`."""

from datetime import UTC, datetime
from pathlib import Path

from bot.analytics.private_queues import list_private_queues
from bot.analytics.trace import build_trace
from bot.analytics.trace_text import escape_control_characters, format_trace_steps
from bot.cli.arguments import parse_run_id
from bot.desk.desk import Desk
from bot.desk.file import DeskFile
from bot.errors import SetupError
from bot.runs.visibility import is_confidential
from bot.settings import load_settings
from bot.store import open_store
from handoff import Agent, Team


async def print_run_trace(thread_reference: str, desk_path: Path, include_private: bool = False) -> None:
    run_id, desk = parse_run_id(thread_reference), load_display_desk(desk_path)
    async with open_store(load_settings(desk_path), upgrade_format=False) as store:
        run_id = await store.resolve_run_id(run_id)
        log_entries = await store.read_log(run_id)
    if not log_entries:
        raise SetupError(
            f"No run {run_id} is stored. It may have been erased, or REDIS_URL may name another desk's Redis."
        )
    trace = build_trace(run_id, log_entries, desk)
    if (is_confidential(trace.run) or list_private_queues(trace.run, desk)) and not include_private:
        notice = "This thread belongs to a private queue. Add --include-private to print its steps."
        print(*map(escape_control_characters, [trace.route, trace.counts, notice]), sep="\n")
        return
    opened_at = datetime.fromtimestamp(trace.run.thread.opened_at, UTC)
    lines = [f"{run_id}  {opened_at:%F %T} UTC", trace.route, trace.totals, *trace.notes, ""]
    lines += format_trace_steps(trace)
    print("\n".join(map(escape_control_characters, lines)))


def load_display_desk(desk_path: Path) -> Desk:
    """Return a desk for names, phrases and settings only: no tool is imported and no knowledge is indexed."""
    config = DeskFile(desk_path).config
    return Desk(config, Team(Agent(config.start, "")))

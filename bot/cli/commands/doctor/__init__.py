"""`switchboard doctor`: what `serve` checks at startup, and what would otherwise fail only during a request."""

import logging
from collections.abc import Callable
from pathlib import Path

from bot import logs
from bot.cli.commands.doctor import block_kit, desk, models, scopes, slack, store, trackers
from bot.cli.commands.doctor.context import DoctorContext, Findings
from bot.desk.file import DeskFile
from bot.errors import SetupError
from bot.settings import load_settings

# They run in this order. `check_desk` sets `context.desk`, and `check_workspace` sets `context.workspace`.
CHECKS: list[tuple[str, Callable[[DoctorContext], Findings]]] = [
    ("Desk", desk.check_webhooks),
    ("Desk", desk.check_desk),
    ("Desk", desk.check_knowledge),
    ("Slack", scopes.check_scopes),
    ("Slack", slack.check_workspace),
    ("Slack", slack.check_queue_members),
    ("Slack", block_kit.check_block_kit),
    ("Slack", slack.check_event_delivery),
    ("Redis", store.check_redis),
    ("Ticket", trackers.check_trackers),
    ("Model", models.check_models),
]


async def run_diagnostics(desk_path: Path) -> bool:
    settings = load_settings(desk_path)
    context = DoctorContext(DeskFile(desk_path), settings)
    logs.configure_logging(logging.ERROR)
    error_count = 0
    for subject, check in CHECKS:
        async for status, text in _convert_setup_errors(check(context)):
            print(f"{status:<5}{subject:<7}{text}", flush=True)
            error_count += status == "FAIL"
    print(f"\nErrors to fix: {error_count}." if error_count else "\nReady for `switchboard serve`.")
    return not error_count


async def _convert_setup_errors(findings: Findings) -> Findings:
    """An error that would stop `serve` ends only the check that raised it."""
    try:
        async for finding in findings:
            yield finding
    except SetupError as error:
        for line in str(error).splitlines():
            yield "FAIL", line

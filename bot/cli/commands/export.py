"""`switchboard export`: one JSON line per run, with its whole log, and then one per saved answer."""

import json
import sys
from pathlib import Path

from bot.cli.arguments import parse_member_id
from bot.errors import SetupError
from bot.settings import load_settings
from bot.store import open_store
from bot.store.saved_answers import SavedAnswerStore
from bot.store.workspace import FORMAT_VERSION


async def export_runs(user_reference: str | None, desk_path: Path) -> None:
    user_id = parse_member_id(user_reference or "")
    if user_reference is not None and user_id is None:
        raise SetupError(f"{user_reference[:200]!r} is not a member id. Use Copy member ID in their Slack profile.")
    async with open_store(load_settings(desk_path), upgrade_format=False) as store:
        if user_id:
            run_ids, _ = await store.query_index(f"person:{user_id}")
        else:
            run_ids = [run_id async for run_id in store.iterate_run_ids()]
        run_count = 0
        async for logs in store.read_run_lists(sorted(run_ids, key=lambda run_id: run_id.partition(":")[2])):
            sys.stdout.buffer.writelines(_serialize_run(run_id, entries) for run_id, entries in logs.items())
            run_count += len(logs)
        for answer in await SavedAnswerStore(store).list_answers():
            if not user_id or user_id in (*answer.requester_ids, answer.approved_by):
                sys.stdout.buffer.write(
                    b'{"format":%d,"saved_answer":%b}\n' % (FORMAT_VERSION, answer.model_dump_json().encode())
                )
    sys.stdout.buffer.flush()
    print(f"Exported {run_count:,} run{'s' * (run_count != 1)}.", file=sys.stderr)


def _serialize_run(run_id: str, entries: list[bytes]) -> bytes:
    """Entries are stored as JSON, so they are written without parsing."""
    return b'{"format":%d,"run":%b,"log":[%b]}\n' % (FORMAT_VERSION, json.dumps(run_id).encode(), b",".join(entries))

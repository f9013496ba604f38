"""`switchboard answers`: the answers that staff saved as knowledge."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from bot.cli.commands.knowledge import remove_control_characters
from bot.errors import SetupError
from bot.settings import load_settings
from bot.store import open_store
from bot.store.saved_answers import MAX_ANSWER_LENGTH, MAX_QUESTION_LENGTH, SavedAnswer, SavedAnswerStore


async def list_answers(desk_path: Path) -> None:
    async with _open_answer_store(desk_path) as answer_store:
        answers = await answer_store.list_answers()
    for answer in answers:
        queue = answer.queue + " (private)" * answer.is_private
        print(remove_control_characters(f"{answer.id}  {queue}  {' '.join(answer.question.split())}"))
    print(f"Saved answers: {len(answers):,}.", file=sys.stderr)


async def export_answers(desk_path: Path) -> None:
    async with _open_answer_store(desk_path) as answer_store:
        answers = await answer_store.list_answers()
    sys.stdout.buffer.writelines(answer.model_dump_json().encode() + b"\n" for answer in answers)
    sys.stdout.buffer.flush()


async def edit_answer(answer_id: str, question: str | None, text: str | None, desk_path: Path) -> None:
    values = {"question": (question, MAX_QUESTION_LENGTH), "answer": (text, MAX_ANSWER_LENGTH)}
    changes = {}
    for name, (value, max_length) in values.items():
        if value is not None:
            changes[name] = value.strip()
            if not 0 < len(changes[name]) <= max_length:
                raise SetupError(f"--{name} has {len(changes[name]):,} characters. Give 1 to {max_length:,}.")
    if not changes:
        raise SetupError("Nothing to change. Give --question, --answer or both.")
    async with _open_answer_store(desk_path) as answer_store:
        answer = await _require_answer(answer_store, answer_id)
        await answer_store.write_answer(answer.model_copy(update=changes))
    print(f"Changed {answer_id}.")


async def remove_answer(answer_id: str, desk_path: Path) -> None:
    async with _open_answer_store(desk_path) as answer_store:
        await answer_store.delete_answer((await _require_answer(answer_store, answer_id)).id)
    print(f"Removed {answer_id}.")


@asynccontextmanager
async def _open_answer_store(desk_path: Path) -> AsyncIterator[SavedAnswerStore]:
    async with open_store(load_settings(desk_path)) as store:
        yield SavedAnswerStore(store)


async def _require_answer(answer_store: SavedAnswerStore, answer_id: str) -> SavedAnswer:
    if answer := await answer_store.read_answer(answer_id):
        return answer
    raise SetupError(f"There is no saved answer {answer_id[:100]!r}. `switchboard answers list` prints the ids.")

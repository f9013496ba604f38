"""Answers that staff saved as knowledge, and their indexed form."""

import secrets
from collections.abc import Callable

from pydantic import BaseModel, ConfigDict

from bot.store.knowledge import KEY_PREFIX
from bot.store.module import StoreModule

ANSWERS_KEY = f"{KEY_PREFIX}answers"  # A hash of SavedAnswer JSON, by id.
DOCUMENTS_KEY = f"{KEY_PREFIX}answer_documents"  # A hash of serialized IndexedDocuments, by id.
REVISION_KEY = f"{KEY_PREFIX}answer_revision"
MAX_ANSWER_COUNT = 10_000
MAX_QUESTION_LENGTH = 300
MAX_ANSWER_LENGTH = 3_000  # Slack's limit for a text input.
# A document is written only while its answer is unchanged, so that a slow worker cannot restore erased text.
WRITE_DOCUMENT_SCRIPT = """
if redis.call("HGET", KEYS[1], ARGV[1]) == ARGV[2] then redis.call("HSET", KEYS[2], ARGV[1], ARGV[3]) end
"""


class SavedAnswer(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    question: str = ""
    answer: str = ""
    queue: str
    agent: str = ""  # The agent that had the thread.
    is_private: bool  # If set, only the agents of `queue` search it.
    audiences: tuple[str, ...]
    run_id: str
    requester_ids: tuple[str, ...]
    approved_by: str = ""
    saved_at: float = 0


class SavedAnswerStore(StoreModule):
    async def read_revision(self) -> bytes | str | None:
        """The value changes with every edit. It is None until the first answer is saved."""
        return await self._redis.get(REVISION_KEY)

    async def list_answers(self) -> list[SavedAnswer]:
        """Oldest first."""
        values = {key: value async for key, value in self._redis.hscan_iter(ANSWERS_KEY)}.values()
        return sorted(map(SavedAnswer.model_validate_json, values), key=lambda answer: answer.saved_at)

    async def count_answers(self) -> int:
        return await self._redis.hlen(ANSWERS_KEY)

    async def read_answer(self, answer_id: str) -> SavedAnswer | None:
        value = await self._redis.hget(ANSWERS_KEY, answer_id)
        return SavedAnswer.model_validate_json(value) if value else None

    async def write_answer(self, answer: SavedAnswer) -> None:
        pipeline = self._redis.pipeline(transaction=True)
        pipeline.hset(ANSWERS_KEY, answer.id, answer.model_dump_json())
        pipeline.hdel(DOCUMENTS_KEY, answer.id)
        pipeline.set(REVISION_KEY, secrets.token_hex(8))
        await pipeline.execute()

    async def delete_answer(self, answer_id: str) -> bool:
        pipeline = self._redis.pipeline(transaction=True)
        pipeline.hdel(ANSWERS_KEY, answer_id)
        pipeline.hdel(DOCUMENTS_KEY, answer_id)
        pipeline.set(REVISION_KEY, secrets.token_hex(8))
        deleted_count, *_ = await pipeline.execute()
        return bool(deleted_count)

    async def read_documents(self) -> list[bytes]:
        return list({key: value async for key, value in self._redis.hscan_iter(DOCUMENTS_KEY)}.values())

    async def write_document(self, answer: SavedAnswer, data: bytes) -> None:
        script = self._redis.register_script(WRITE_DOCUMENT_SCRIPT)
        await script([ANSWERS_KEY, DOCUMENTS_KEY], [answer.id, answer.model_dump_json(), data])

    async def erase_run(self, run_id: str) -> int:
        """Delete the answer that was saved from the run, and return the number of answers deleted."""
        return await self._delete_matching(lambda answer: answer.run_id == run_id)

    async def erase_user(self, user_id: str) -> int:
        """Delete the answers to the user's questions, and remove their id as approver. Return the number affected."""
        deleted_count = await self._delete_matching(lambda answer: user_id in answer.requester_ids)
        approved_answers = [answer for answer in await self.list_answers() if answer.approved_by == user_id]
        for answer in approved_answers:
            await self.write_answer(answer.model_copy(update={"approved_by": ""}))
        return deleted_count + len(approved_answers)

    async def _delete_matching(self, predicate: Callable[[SavedAnswer], bool]) -> int:
        return sum([await self.delete_answer(answer.id) for answer in await self.list_answers() if predicate(answer)])

"""The Redis step of `forget`. Each run's lease is taken by force first, so its worker can commit nothing more."""

import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial, reduce
from typing import Literal, Protocol

from bot.engine.projections import build_run_erasure_writes, build_snapshot_write, compute_index_scores
from bot.engine.repository import load_run
from bot.engine.worker import IN_FLIGHT_POST_GRACE_SECONDS
from bot.privacy.redaction import Redactor, compile_user_pattern
from bot.privacy.slack_redaction import PendingRedaction
from bot.runs import reducers
from bot.runs.events import LogEntry, OutboxItemQueued
from bot.runs.inbox import (
    INBOX_ITEM_ADAPTER,
    ForkedRequest,
    InboundMessage,
    InboxItem,
    Interaction,
    MessageChange,
    StaffNote,
)
from bot.runs.outbox import CardUpdate
from bot.runs.state import Run
from bot.store import Lease, LeaseLostError, Store, WriteCommand, privacy

ErasureOutcome = Literal["erased", "redacted", "absent"]


class ErasableProjection(Protocol):
    def build_erasure_writes(self, run: Run) -> Iterable[WriteCommand]: ...


class Eraser:
    """To erase a user, call `find_user_runs`, then `remove_user_from_run` for each, then `delete_user_keys`."""

    def __init__(self, store: Store, projections: Sequence[ErasableProjection]) -> None:
        self._store = store
        self._privacy_store = privacy.PrivacyStore(store)
        self._projections = projections
        self.ticket_urls: list[str] = []  # The tickets of the erased and redacted runs. Trackers keep them.

    async def erase_thread(self, run_id: str) -> ErasureOutcome:
        return await self._run_with_forced_lease(await self._store.resolve_run_id(run_id), self._erase_run)

    async def find_user_runs(self, user_id: str) -> set[str]:
        # Inboxes are scanned first, because a commit moves a message from the inbox to the log.
        return await self._scan_inboxes(user_id) | await self._scan_logs(user_id)

    async def remove_user_from_run(self, user_id: str, run_id: str) -> ErasureOutcome:
        return await self._run_with_forced_lease(run_id, partial(self._erase_or_redact_run, user_id))

    async def delete_user_keys(self, user_id: str) -> None:
        await self._privacy_store.delete_user_keys(user_id, compile_user_pattern(user_id))

    async def _scan_inboxes(self, user_id: str) -> set[str]:
        """The runs with an inbox item that holds `user_id`. The user's items that have no run yet are deleted."""
        run_ids, user_pattern = set(), compile_user_pattern(user_id)
        async for run_id, raw_items in self._privacy_store.iterate_inboxes():
            if matches := [raw_item for raw_item in raw_items if user_pattern.search(raw_item.decode())]:
                run_ids.add(run_id)
                if not await self._store.read_stored_run(run_id):
                    for raw_item in matches:
                        if _get_sender_id(INBOX_ITEM_ADAPTER.validate_json(raw_item)) == user_id:
                            await self._privacy_store.delete_inbox_item(run_id, raw_item)
        return run_ids

    async def _scan_logs(self, user_id: str) -> set[str]:
        """The `person:` index is not enough: it omits runs that only paged or mentioned `user_id`."""
        run_ids, user_pattern = set(), compile_user_pattern(user_id)
        async for logs in self._store.read_run_lists([run_id async for run_id in self._store.iterate_run_ids()]):
            run_ids |= {run_id for run_id, log in logs.items() if user_pattern.search(b"".join(log).decode())}
        return run_ids

    async def _run_with_forced_lease(
        self, run_id: str, operation: Callable[[Lease, Run], Awaitable[ErasureOutcome]]
    ) -> ErasureOutcome:
        while lease := await self._store.force_acquire_lease(run_id):
            with suppress(LeaseLostError):
                run = load_run(run_id, lease.stored_run)
                outcome = await operation(lease, run)
                self.ticket_urls += [ticket.url for ticket in run.ticketing.tickets if ticket.url]
                return outcome
        return "absent"

    async def _erase_run(self, lease: Lease, run: Run) -> ErasureOutcome:
        writes = [*build_run_erasure_writes(run, ()), *self._build_projection_writes(run)]
        if run.is_opened:
            writes.append(PendingRedaction.from_run(run, await self._read_entries(run.id)).build_write())
        unread_items = lease.inbox_items
        while not await self._store.erase_run(lease, writes):
            _, unread_items = await self._store.commit_writes(lease, [], consumed_item_count=len(unread_items))
        return "erased"

    async def _erase_or_redact_run(self, user_id: str, lease: Lease, run: Run) -> ErasureOutcome:
        """Erase the run if `user_id` is its requester, or will be once a worker opens it. Otherwise redact it."""
        inbox = {raw_item: INBOX_ITEM_ADAPTER.validate_json(raw_item) for raw_item in lease.inbox_items}
        opener_ids = (_get_sender_id(item) for item in inbox.values() if _can_open_run(item))
        if user_id == (run.requester.id if run.is_opened else next(opener_ids, None)):
            return await self._erase_run(lease, run)

        entries = await self._read_entries(run.id)
        redactor = Redactor(entries, run, user_id)
        writes = [
            *_build_log_writes(run, entries, redactor, self._store.clock()),
            *_build_inbox_writes(run.id, inbox, redactor, user_id),
        ]
        if redactor.post_ids or redactor.is_in_approval_messages:
            writes.append(PendingRedaction.from_redactor(run, entries, redactor).build_write())
        if redactor.has_asked:  # Training labels and unposted feed rows hold the text of requests.
            writes += self._build_projection_writes(run)
            writes += await self._privacy_store.build_feed_row_deletions(run.id)

        # The previous worker may have a post in flight, which the next one must be able to find.
        due_at = self._store.clock() + IN_FLIGHT_POST_GRACE_SECONDS
        _, unread_items = await self._store.commit_writes(lease, writes, consumed_item_count=0, release_until=due_at)
        if unread_items:
            await self._store.release_lease(lease, due_at)
        return "redacted"

    def _build_projection_writes(self, run: Run) -> list[WriteCommand]:
        return [write for projection in self._projections for write in projection.build_erasure_writes(run)]

    async def _read_entries(self, run_id: str) -> list[LogEntry]:
        return list(reducers.parse_log_entries(await self._store.read_log(run_id)))


def _build_log_writes(run: Run, entries: list[LogEntry], redactor: Redactor, now: float) -> Iterator[WriteCommand]:
    """Rewrite the log, its snapshot and its indexes, and queue an update of each card, which may show the user."""
    new_entries = [redactor.redact_model(entry) for entry in entries]
    for index, entry in enumerate(new_entries):
        if entry != entries[index]:
            yield privacy.build_log_replacement(run.id, index, entry.model_dump_json())
    for card in run.escalation.cards:
        if card.ts or card.is_open:
            update = CardUpdate(card_number=card.number, id=secrets.token_hex(8), queued_at=now)
            new_entries.append(LogEntry(timestamp=now, event=OutboxItemQueued(item=update)))
            yield privacy.build_log_append(run.id, new_entries[-1].model_dump_json())
    new_run = reduce(reducers.apply_entry, new_entries, reducers.create_empty_run(run.id))
    yield build_snapshot_write(new_run)
    for index_name in compute_index_scores(run).keys() - compute_index_scores(new_run):
        yield privacy.build_index_removal(run.id, index_name)


def _build_inbox_writes(
    run_id: str, inbox: dict[bytes, InboxItem], redactor: Redactor, user_id: str
) -> Iterator[WriteCommand]:
    for raw_item, item in inbox.items():
        is_own_change = isinstance(item, MessageChange) and item.ts in redactor.message_timestamps
        if is_own_change or _get_sender_id(item) == user_id:
            yield from privacy.build_inbox_replacement(run_id, raw_item, None)
        elif (redacted_item := redactor.redact_model(item)) != item:
            yield from privacy.build_inbox_replacement(run_id, raw_item, redacted_item.model_dump_json().encode())


def _can_open_run(item: InboxItem) -> bool:
    return isinstance(item, ForkedRequest) or (isinstance(item, InboundMessage) and item.can_open_run)


def _get_sender_id(item: InboxItem) -> str:
    if isinstance(item, ForkedRequest):
        return item.fork.requester.id
    if isinstance(item, InboundMessage):
        return item.user_id
    return item.user.id if isinstance(item, Interaction | StaffNote) else ""

"""Handles new, edited and deleted messages."""

from bot.desk.reply_policy import needs_staff_reply
from bot.runs import approvers, escalations, queues, sla, transitions
from bot.runs.events import AgentAssigned, AuthorRole, MessageReceived, OwnerChanged, PriorityChanged, RunOpened
from bot.runs.handlers import forks
from bot.runs.inbox import EnrichedMessage, ForkedRequest, InboundMessage, MessageChange
from bot.runs.outbox import EphemeralMessage, Notice, RunFork
from bot.runs.ownership import Owner, Transition
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from bot.text.greetings import is_only_thanks
from handoff.events import Edited

SLACK_RETRY_WINDOW_SECONDS = 600


def open_run(
    unit_of_work: UnitOfWork, first_message: EnrichedMessage, is_private: bool, thread_history: list[EnrichedMessage]
) -> None:
    message, start_agent = first_message.message, unit_of_work.desk.config.start
    unit_of_work.record_event(
        RunOpened(
            requester=first_message.author,
            ts=message.ts,
            channel_kind=message.channel_kind,
            is_private=is_private,
            agent=start_agent,
        )
    )
    for earlier in thread_history:
        # Slack may deliver events out of order, so the requester's own recent messages are part of the request.
        is_recent = float(message.ts) - float(earlier.message.ts) < SLACK_RETRY_WINDOW_SECONDS
        is_request = is_recent and message.channel_kind != "guest" and earlier.message.user_id == message.user_id
        unit_of_work.record_event(_build_message_event(earlier, "asker" if is_request else "colleague"))


def handle_message(unit_of_work: UnitOfWork, enriched_message: EnrichedMessage) -> None:
    before, message = unit_of_work.run, enriched_message.message
    role = _get_author_role(before, enriched_message)
    # A message arrives again if it was read as thread history, or if an edit added a mention.
    if known_role := _find_recorded_role(before, message.ts):
        if known_role != "note" or role != "asker" or not message.mentions_bot:
            return
        unit_of_work.record_event(Edited(id=message.ts, text=None))
    elif message.ts in before.thread.private_message_ids:
        return  # It stayed behind in a private queue, so the history no longer has it.
    if forks.must_split_message(before, unit_of_work.desk, message):
        unit_of_work.enqueue_outbox_item(
            RunFork(requester=enriched_message.author, text=message.text, files=message.files, root_ts=message.ts)
        )
        if before.awaits_approver:  # The message may be meant to withdraw the call.
            _notify_author(unit_of_work, message, "approval_still_pending")
        return
    if role == "asker" and before.ownership.owner is Owner.RESOLVED:
        unit_of_work.record_event(OwnerChanged(transition=Transition.REOPEN))
    if role == "staff" and message.channel_kind != "guest" and transitions.can_transition(before, Transition.CLAIM):
        transitions.claim_run(unit_of_work, message.user_id)
        _notify_author(unit_of_work, message, "claimed_by_writing")

    is_settled = before.ownership.owner is Owner.HUMAN and not before.is_reply_owed
    needs_no_reply = is_settled and not needs_staff_reply(before.conversation, message.text)
    event = _build_message_event(enriched_message, "colleague" if role == "asker" and needs_no_reply else role)
    unit_of_work.record_event(event.but(is_deferred=role == "colleague" and before.conversation.turn.is_open))

    if role == "asker":
        _forward_request(unit_of_work, before, enriched_message)
    has_clock_changed = unit_of_work.run.sla.running_since != before.sla.running_since
    if before.open_card and has_clock_changed and sla.has_sla(unit_of_work.run, unit_of_work.desk):
        escalations.update_card(unit_of_work)
    joins_run = message.ts == message.thread_ts and before.thread.root_timestamps
    if joins_run and (before.is_with_staff or not before.is_reply_owed) and not is_only_thanks(message.text):
        can_split = before.is_with_staff and forks.can_split_message(before, message)
        _notify_author(unit_of_work, message, "joined", splittable_ts=message.ts if can_split else "")


def handle_forked_request(unit_of_work: UnitOfWork, request: ForkedRequest) -> None:
    fork, ts = request.fork, request.ts
    agent_name = fork.agent or unit_of_work.desk.config.start
    if not unit_of_work.run.is_opened:
        opened = RunOpened(requester=fork.requester, ts=ts, channel_kind="dm", is_private=True, agent=agent_name)
        unit_of_work.record_event(opened.but(is_continuation=not fork.root_ts))
    elif fork.agent:  # The requester's reply to the root message arrived first.
        unit_of_work.record_event(AgentAssigned(agent=agent_name, actor_id=""))
    queues.enter_agent_queue(unit_of_work)
    message = InboundMessage(
        channel_id=unit_of_work.run.channel_id,
        ts=ts,
        thread_ts=ts,
        channel_kind="dm",
        user_id=fork.requester.id,
        text=fork.text,
        files=fork.files,
    )
    handle_message(unit_of_work, EnrichedMessage(message, fork.requester))
    if fork.priority != unit_of_work.run.queue.priority:
        unit_of_work.record_event(PriorityChanged(priority=fork.priority))
    if fork.page_reason is not None:
        queues.move_to_queue(unit_of_work, fork.queue_name, "", "conversation", fork.page_reason)


def handle_message_change(unit_of_work: UnitOfWork, change: MessageChange) -> None:
    """An edit or a deletion changes what agents read, and restarts an open turn. It never starts one."""
    before, text = unit_of_work.run, change.text
    if text is not None and (author_name := dict(before.participants.author_names).get(change.ts)):
        text = f"{author_name}: {text}"
    unit_of_work.record_event(Edited(id=change.ts, text=text))

    run = unit_of_work.run
    if before.thread.root_timestamps and not run.thread.root_timestamps:
        if transitions.can_transition(run, Transition.RESOLVE):
            transitions.resolve_run(unit_of_work)
    elif run.ownership.owner is Owner.BOT and not run.conversation.turn.user_texts:
        transitions.stop_turn(unit_of_work, "NO_REPLY")
    if unit_of_work.run.open_card and (role := _find_recorded_role(before, change.ts)):
        escalations.update_card(unit_of_work)
        if before.is_with_staff and role == "user":
            escalations.add_card_note(unit_of_work, "note_edit" if text else "note_deleted", text or "")
    if run.request.message_revision != before.request.message_revision:
        approvers.refresh_approval_messages(unit_of_work)


def _forward_request(unit_of_work: UnitOfWork, before: Run, enriched_message: EnrichedMessage) -> None:
    """Show a new message to the staff or approvers that the run is waiting for."""
    message = enriched_message.message
    if before.is_with_staff:
        escalations.add_card_note(
            unit_of_work, "note_message", message.text, message.files, name=enriched_message.author.name
        )
        if before.is_waiting_for("suggestion", "approval") or before.ownership.snooze:
            escalations.update_card(unit_of_work)
        if before.queue.is_text_withheld:
            _notify_author(unit_of_work, message, "choose_queue")
    if before.awaits_approver:
        approvers.refresh_approval_messages(unit_of_work)
        if not before.is_with_staff:
            unit_of_work.enqueue_outbox_item(Notice(phrase_key="approver_updated"))


def _find_recorded_role(run: Run, ts: str) -> str | None:
    if any(note.id == ts for note in run.thread.deferred_notes):
        return "note"
    return next((message.role for message in run.conversation.history if message.id == ts), None)


def _get_author_role(run: Run, enriched_message: EnrichedMessage) -> AuthorRole:
    message = enriched_message.message
    is_guest_channel = message.channel_kind == "guest"
    if (
        run.queue.name in enriched_message.queue_names
        and message.user_id != run.requester.id
        and (run.is_with_staff or not is_guest_channel)
    ):
        return "staff"
    if message.mentions_bot or message.ts == run.thread.first_message_ts:
        return "asker"
    if not is_guest_channel:
        return "asker" if run.is_requester(message.user_id) else "colleague"
    author = run.participants.current_author or run.requester
    answers_question = run.request.awaits_clarification and message.user_id == author.id
    is_in_progress = run.is_with_staff or run.conversation.turn.is_open
    return "asker" if answers_question or (is_in_progress and run.is_requester(message.user_id)) else "colleague"


def _build_message_event(enriched_message: EnrichedMessage, role: AuthorRole) -> MessageReceived:
    message = enriched_message.message
    return MessageReceived(
        role=role,
        author=enriched_message.author,
        text=message.text,
        ts=message.ts,
        thread_ts=message.thread_ts,
        files=message.files,
        is_shared_channel=message.is_shared_channel,
    )


def _notify_author(unit_of_work: UnitOfWork, message: InboundMessage, phrase_key: str, splittable_ts: str = "") -> None:
    item = EphemeralMessage(
        channel_id=message.channel_id, user_id=message.user_id, phrase_key=phrase_key, splittable_ts=splittable_ts
    )
    unit_of_work.enqueue_outbox_item(item)

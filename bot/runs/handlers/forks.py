"""Starts a request as a run of its own: a new top-level DM, or a private queue's request from a channel."""

from bot.desk.desk import Desk
from bot.desk.reply_policy import is_closing_remark
from bot.runs import escalations, transitions
from bot.runs.inbox import InboundMessage, Interaction
from bot.runs.outbox import RunFork
from bot.runs.state import Run
from bot.runs.unit_of_work import UnitOfWork
from handoff.events import Edited


def must_split_message(run: Run, desk: Desk, message: InboundMessage) -> bool:
    """Whether a top-level DM must not join this run, because its readers may be the wrong ones for a new subject."""
    if not (can_split_message(run, message) and run.thread.root_timestamps) or is_closing_remark(message.text):
        return False
    may_be_private = desk.has_private_queues and not (run.queue.is_private or run.queue.is_text_withheld)
    return run.awaits_approver or (run.is_with_staff and may_be_private)


def can_split_message(run: Run, message: InboundMessage) -> bool:
    return message.channel_kind == "dm" and message.ts == message.thread_ts != run.thread.first_message_ts


def handle_split(unit_of_work: UnitOfWork, interaction: Interaction) -> str:
    """The requester asks for a top-level message that joined this run to become a request of its own."""
    run, ts = unit_of_work.run, interaction.payload.message_ts
    if not run.is_requester(interaction.user.id):
        return "not_yours"
    message = next((message for message in run.conversation.history if message.id == ts), None)
    if message is None or ts not in run.thread.root_timestamps[1:] or not run.is_with_staff:
        return "out_of_date"
    unit_of_work.enqueue_outbox_item(
        RunFork(requester=run.requester, text=message.text, files=message.files, root_ts=ts)
    )
    unit_of_work.record_event(Edited(id=ts, text=None))
    if run.request.message_count - run.request.answered_count == 1 and run.request.latest_message_ts == ts:
        transitions.stop_turn(unit_of_work, "NO_REPLY")  # It was the only unanswered message.
    escalations.add_card_note(unit_of_work, "note_split")
    escalations.update_card(unit_of_work)
    return "request_split"

"""Queues the outbox items for staff: the card, the notes under it, and the pages that link to it."""

import json

from bot.desk.desk import Desk
from bot.runs.events import CardRaised, EscalationCause, OutboxItemDropped, TextWithheld
from bot.runs.outbox import CardFile, CardNote, CardUpdate, Page, get_partition
from bot.runs.state import Card, Run
from bot.runs.transcript import format_conversation, list_posted_messages
from bot.runs.unit_of_work import UnitOfWork
from bot.runs.visibility import can_show_text, is_unrouted_dm
from bot.text.truncation import truncate_text
from handoff import Call, File

MAX_NOTE_LENGTH = 9_000
MAX_REASON_LENGTH = 1_000
MAX_CARD_TEXT_LENGTH = 2_800  # A longer draft or argument list is also posted in full as a note.
MAX_COPIED_FILE_COUNT = 10


def open_card(
    unit_of_work: UnitOfWork, cause: EscalationCause, reason: str = "", draft: str = "", mentions: tuple[str, ...] = ()
) -> None:
    """Open a card, or give the open card a new cause."""
    previous_card = unit_of_work.run.open_card
    if is_unrouted_dm(unit_of_work.run, unit_of_work.desk) and not unit_of_work.run.queue.is_text_withheld:
        unit_of_work.record_event(TextWithheld())
    unit_of_work.record_event(CardRaised(cause=cause, reason=truncate_text(reason, MAX_REASON_LENGTH), draft=draft))
    if mentions or not previous_card:
        send_page(unit_of_work, mentions, "paged_again")
    if previous_card:
        update_card(unit_of_work)
    copy_conversation(unit_of_work, previous_card)
    if len(draft) > MAX_CARD_TEXT_LENGTH:
        add_card_note(unit_of_work, "note_draft", draft)


def send_page(unit_of_work: UnitOfWork, mentions: tuple[str, ...], phrase_key: str) -> None:
    run = unit_of_work.run
    assert run.open_card
    page = Page(
        card_number=run.open_card.number,
        mentions=mentions,
        phrase_key=phrase_key,
        expected_owner=run.ownership.owner,
        deduplication_key=f"outage:{run.queue.name}:{run.escalation.reminder_count}"
        if run.is_waiting_for("outage")
        else "",
    )
    unit_of_work.enqueue_outbox_item(page)


def get_on_call_mentions(run: Run, desk: Desk) -> tuple[str, ...]:
    return desk.get_on_call_mentions(run.conversation.agent_name, run.queue.name)


def get_page_mentions(run: Run, page: Page) -> tuple[str, ...]:
    """With round robin, a new card mentions the selected member, and also those on call if it is urgent."""
    member_id = run.ownership.selected_member_id
    if not member_id or page.phrase_key != "paged_again":
        return page.mentions
    return (member_id, *page.mentions) if run.queue.priority == "urgent" else (member_id,)


def update_card(unit_of_work: UnitOfWork) -> None:
    run = unit_of_work.run
    card_number = run.escalation.cards[-1].number
    updates = [
        item for item in run.outbox.pending_items if isinstance(item, CardUpdate) and item.card_number == card_number
    ]
    if len(updates) < 2:  # The first may be in flight with older state. The second is rendered from the newest.
        unit_of_work.enqueue_outbox_item(CardUpdate(card_number=card_number))


def add_card_note(
    unit_of_work: UnitOfWork, phrase_key: str, text: str = "", files: tuple[File, ...] = (), **placeholders: str
) -> None:
    """Post `text` and `files` under the latest card, if it may show text, with the phrase as their heading."""
    run, heading = unit_of_work.run, unit_of_work.desk.format_phrase(phrase_key, **placeholders)
    if not (run.escalation.cards and can_show_text(run, run.escalation.cards[-1])):
        return
    card_number = run.escalation.cards[-1].number
    # A burst of messages is merged into a few long notes. The partition's first item may already be in flight.
    match [item for item in run.outbox.pending_items if get_partition(item) == CardNote.partition]:
        case [_, *_, CardNote() as last] if (last.card_number, last.heading) == (card_number, heading):
            if len(last.text) + len(text) < MAX_NOTE_LENGTH // 3:
                unit_of_work.record_event(OutboxItemDropped(item_id=last.id, reason="merged"))
                text = f"{last.text}\n{text}"
    for offset in range(0, len(text) or 1, MAX_NOTE_LENGTH):
        part = text[offset : offset + MAX_NOTE_LENGTH]
        unit_of_work.enqueue_outbox_item(CardNote(card_number=card_number, heading=heading, text=part))
    for file in files:
        unit_of_work.enqueue_outbox_item(CardFile(card_number=card_number, file=file))


def copy_conversation(unit_of_work: UnitOfWork, previous_card: Card | None) -> None:
    """Staff cannot open a DM or a private channel, so copy the messages that `previous_card` lacked under the card."""
    run, copied_ts = unit_of_work.run, previous_card.copied_ts if previous_card else ""
    if not run.thread.is_private or copied_ts == run.thread.last_message_ts:
        return
    messages = list_posted_messages(run)
    start_index = max((index + 1 for index, message in enumerate(messages) if "" < message.id <= copied_ts), default=0)
    messages = messages[start_index:]
    files = tuple(file for message in messages for file in message.files)[-MAX_COPIED_FILE_COUNT:]
    excerpts = (run.request.first_excerpt, run.request.latest_excerpt)
    if files or any(message.text not in excerpts for message in messages):
        add_card_note(unit_of_work, "note_history", format_conversation(run, unit_of_work.desk, messages), files)


def format_call_arguments(call: Call) -> str:
    """The arguments as JSON, with unprintable characters escaped so that nothing is hidden from an approver."""
    text = json.dumps(json.loads(call.arguments), ensure_ascii=False)
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def format_route(run: Run, desk: Desk) -> str:
    return " → ".join(map(desk.get_display_name, run.routing.agent_path))

"""The Save as knowledge button, its form, and the list of saved answers."""

from collections.abc import Sequence

from bot.desk.citations import split_citations
from bot.desk.desk import Desk
from bot.runs.ownership import Owner
from bot.runs.state import Run
from bot.runs.timers import get_retention_deadline
from bot.runs.transcript import list_posted_messages
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.store.saved_answers import MAX_ANSWER_LENGTH, MAX_QUESTION_LENGTH, SavedAnswer

SAVE_ACTION_ID = "save_answer"  # Its value is a run id.
EDIT_ACTION_ID = "edit_saved_answer"  # Its value is an answer id.
REMOVE_ACTION_ID = "remove_saved_answer"
FORM_CALLBACK_ID = "saved_answer_form"
INPUT_ACTION_ID = "text"
MAX_DISPLAYED_ANSWERS = 20
MAX_EXCERPT_LENGTH = 500


def can_save_answer(run: Run) -> bool:
    """Whether staff answered and resolved a question, unless the AI had just answered it from a page."""
    # After a move out of a private queue, the conversation holds text that the current queue may not read.
    if run.ownership.owner is not Owner.RESOLVED or set(run.queue.private_queue_names) - {run.queue.name}:
        return False
    messages = list_posted_messages(run)
    staff_indexes = [index for index, message in enumerate(messages) if message.role == "staff"]
    if not staff_indexes:
        return False
    last_message = next((m for m in reversed(messages[: staff_indexes[-1]]) if m.role != "staff"), None)
    ai_answer = last_message.text if last_message and last_message.role == "assistant" else ""
    return not split_citations(ai_answer, run.conversation.history)[1]


def render_save_answer_buttons(run: Run, desk: Desk) -> list[Block]:
    is_closed_by_retention = run.ownership.owner_changed_at >= get_retention_deadline(run, desk)
    if is_closed_by_retention or not can_save_answer(run):
        return []
    return [b.build_button(desk.format_phrase("save_answer_button"), SAVE_ACTION_ID, run.id)]


def render_drafting_notice(desk: Desk) -> Block:
    return _build_modal(desk, [b.build_section(b.build_plain_text(desk.format_phrase("saved_answer_drafting")))])


def render_answer_form(desk: Desk, answer: SavedAnswer, private_metadata: str) -> Block:
    notices = [desk.format_phrase("saved_answer_review", audiences=", ".join(answer.audiences))]
    if answer.is_private:
        notices.append(desk.format_phrase("saved_answer_private", queue=desk.get_queue_display_name(answer.queue)))
    blocks = [
        _build_input("question", desk.format_phrase("saved_answer_question"), answer.question, MAX_QUESTION_LENGTH),
        _build_input("answer", desk.format_phrase("saved_answer_answer"), answer.answer, MAX_ANSWER_LENGTH),
        b.build_context(*map(b.build_plain_text, notices)),
    ]
    return _build_modal(desk, blocks) | {
        "callback_id": FORM_CALLBACK_ID,
        "private_metadata": private_metadata,
        "submit": b.build_plain_text(desk.format_phrase("saved_answer_submit"), 24),
    }


def render_answer_list(desk: Desk, answers: Sequence[SavedAnswer]) -> Block:
    """Show the newest of `answers`, which are ordered oldest first."""
    displayed_answers = answers[-MAX_DISPLAYED_ANSWERS:][::-1]
    text = b.format_mrkdwn_phrase(desk, "saved_answer_count", shown=len(displayed_answers), total=len(answers))
    blocks = [b.build_context(b.build_mrkdwn_text(text))]
    remove_label = desk.format_phrase("saved_answer_remove_button")
    confirmation = {
        "title": b.build_plain_text(remove_label, 100),
        "text": b.build_plain_text(desk.format_phrase("saved_answer_remove_prompt"), 300),
        "confirm": b.build_plain_text(remove_label, 30),
        "deny": b.build_plain_text(desk.format_phrase("saved_answer_cancel_button"), 30),
    }
    for answer in displayed_answers:
        buttons = [
            b.build_button(desk.format_phrase("saved_answer_edit_button"), EDIT_ACTION_ID, answer.id),
            b.build_button(remove_label, REMOVE_ACTION_ID, answer.id, "danger") | {"confirm": confirmation},
        ]
        excerpt = b.build_plain_text(f"{answer.question}\n{answer.answer}", MAX_EXCERPT_LENGTH)
        blocks += [b.build_section(excerpt), b.build_actions(buttons)]
    return {"text": str(text), "blocks": blocks}


def _build_input(block_id: str, label: str, value: str, max_length: int) -> Block:
    element = {"type": "plain_text_input", "action_id": INPUT_ACTION_ID, "multiline": True, "max_length": max_length}
    return {
        "type": "input",
        "block_id": block_id,
        "label": b.build_plain_text(label, 2_000),
        "element": element | ({"initial_value": value} if value else {}),
    }


def _build_modal(desk: Desk, blocks: list[Block]) -> Block:
    return {
        "type": "modal",
        "title": b.build_plain_text(desk.format_phrase("saved_answer_title"), 24),
        "blocks": blocks,
    }

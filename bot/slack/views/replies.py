"""Renders the messages that the requester sees."""

from typing import get_args

from bot.desk.config.queues import DEFAULT_QUEUE_NAME
from bot.desk.desk import Desk
from bot.runs.inbox import Action, ControlPayload
from bot.runs.outbox import Answer, ClosingNoticeKey, EphemeralMessage, Notice, PageNoticeKey, RunFork, StaffReply
from bot.runs.state import Run
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.views.card_controls import render_buttons, serialize_payload
from bot.slack.views.cards import render_thread_link
from bot.slack.views.citations import render_citations
from bot.slack.views.literal_text import render_literal_text
from bot.slack.views.markdown import escape_markdown
from bot.slack.workspace import Workspace

MAX_QUOTATION_LENGTH = 500
MAX_FALLBACK_TEXT_LENGTH = 3_800  # Slack splits a message whose `text` exceeds 4,000 characters.


def render_answer(run: Run, item: Answer, desk: Desk, use_markdown: bool) -> Block:
    team, text = desk.get_display_name(item.agent), item.text
    blocks = []
    is_unnamed_start_agent = item.agent == desk.config.start and not desk.config.agents[item.agent].name
    if item.agent != run.outbox.announced_agent and not is_unnamed_start_agent:
        blocks.append(
            b.build_context(b.build_mrkdwn_text(f"*{b.format_mrkdwn_phrase(desk, 'announcement', team=team)}*"))
        )
        text = f"{desk.format_phrase('announcement', team=team)}\n{text}"
    blocks += _render_body(item.text, use_markdown)
    labels = [
        desk.format_phrase("reviewed_label", name=item.reviewer_name)
        if item.reviewer_name
        else desk.format_phrase("ai_label", team=team)
    ]
    blocks.append(b.build_context(*(b.build_plain_text(label, 500) for label in labels), *render_citations(item, desk)))
    if item.is_last_part:
        blocks.append(
            _render_feedback_buttons(
                run, desk, item.covered_message_count, Action.HELPED, Action.NOT_HELPED, Action.PERSON
            )
        )
    return {"text": _build_fallback_text(text), "blocks": blocks}


def render_staff_reply(run: Run, item: StaffReply, desk: Desk, use_markdown: bool) -> Block:
    is_literal = item.is_plain_text and use_markdown  # Without `use_markdown`, Slack has refused the first rendering.
    body = [render_literal_text(item.text)] if is_literal else _render_body(item.text, use_markdown)
    phrase_key = "queue_staff_label" if _can_name_queue(run) else "staff_label"
    label = desk.format_phrase(phrase_key, name=item.author_name, team=_format_team_name(run, desk))
    return {
        "text": _build_fallback_text(item.text),
        "blocks": [*body, b.build_context(b.build_plain_text(label))],
        "username": item.author_name[:80],
    }


def render_notice(run: Run, item: Notice, desk: Desk, now: float) -> Block:
    text: str = b.format_mrkdwn_phrase(desk, item.phrase_key, team=_format_team_name(run, desk))
    if item.phrase_key == "choose_queue":
        return _render_text_message(text, _render_queue_buttons(run, desk))
    if item.phrase_key in get_args(ClosingNoticeKey):
        return _render_text_message(text, _render_feedback_buttons(run, desk, 0, Action.PERSON))
    hours = desk.get_queue(run.queue.name).config.hours
    if hours and item.phrase_key in get_args(PageNoticeKey) and (opens_at := hours.get_next_working_time(now)) > now:
        text += " " + b.format_mrkdwn_phrase(desk, "people_back", when=b.format_timestamp(opens_at, hours.time_zone))
    return _render_text_message(text)


def render_ephemeral_message(run: Run, item: EphemeralMessage, desk: Desk, workspace: Workspace) -> Block:
    assignee = b.format_mention(item.assignee_id)
    text = b.format_mrkdwn_phrase(desk, item.phrase_key, holder=assignee, team=_format_team_name(run, desk))
    match item.phrase_key:
        case "joined" | "approval_still_pending":
            payload = ControlPayload(run_id=run.id, message_ts=item.splittable_ts)
            split_buttons = render_buttons([Action.SPLIT] if item.splittable_ts else [], payload, desk)
            link = render_thread_link(run, desk, workspace)
            return _render_text_message(text, b.build_actions([link, *split_buttons]))
        case "choose_queue":
            return _render_text_message(text, _render_queue_buttons(run, desk))
        case "offer_person":
            return _render_text_message(text, _render_feedback_buttons(run, desk, 0, Action.PERSON))
    return _render_text_message(text)


def render_continuation_root(item: RunFork, desk: Desk) -> Block:
    """The DM under which a request from a channel continues."""
    text = b.format_mrkdwn_phrase(desk, "continuation_root")
    return _render_text_message(text, b.build_context(b.build_plain_text(item.text, MAX_QUOTATION_LENGTH)))


def _can_name_queue(run: Run) -> bool:
    """In a channel, the name of a queue would disclose the subject of the request to other members."""
    return run.thread.channel_kind == "dm" and run.queue.name != DEFAULT_QUEUE_NAME


def _format_team_name(run: Run, desk: Desk) -> str:
    if not _can_name_queue(run):
        return desk.format_phrase("default_team")
    queue_label, suffix = desk.get_queue_display_name(run.queue.name), desk.format_phrase("queue_team", queue="")
    has_suffix = bool(suffix) and queue_label.casefold().endswith(suffix.casefold())  # Avoids "People team team".
    return queue_label if has_suffix else desk.format_phrase("queue_team", queue=queue_label)


def _render_text_message(text: str, *blocks: Block) -> Block:
    return {"text": text, "blocks": [b.build_section(b.build_mrkdwn_text(text)), *blocks]}


def _render_queue_buttons(run: Run, desk: Desk) -> Block:
    return b.build_actions(
        b.build_button(
            desk.get_queue_display_name(queue_name),
            f"{Action.CHOOSE_QUEUE}:{index}",
            serialize_payload(ControlPayload(run_id=run.id, queue_name=queue_name)),
        )
        for index, queue_name in enumerate(desk.queues)
    )


def _render_body(text: str, use_markdown: bool) -> list[Block]:
    return [{"type": "markdown", "text": escape_markdown(text)}] if use_markdown else b.build_verbatim_sections(text)


def _render_feedback_buttons(run: Run, desk: Desk, answer_number: int, *actions: Action) -> Block:
    return b.build_actions(render_buttons(actions, ControlPayload(run_id=run.id, revision=answer_number), desk))


def _build_fallback_text(text: str) -> str:
    escaped_text = b.escape_mrkdwn(text[:MAX_FALLBACK_TEXT_LENGTH])
    if len(escaped_text) < MAX_FALLBACK_TEXT_LENGTH:
        return escaped_text
    return escaped_text[:MAX_FALLBACK_TEXT_LENGTH].rsplit(" ", 1)[0] + "…"

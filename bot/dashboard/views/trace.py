"""Renders a run's trace as a modal."""

from bot.analytics.trace import Trace, TraceStep
from bot.dashboard.views.feed import render_wrong_team_menu
from bot.desk.desk import Desk
from bot.slack.client import Json
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.text.truncation import truncate_text

MAX_DISPLAYED_STEPS = 46  # Each takes two of the 100 blocks that a view holds.
MAX_STEP_DETAIL_LENGTH = 1_200


def render_trace_modal(trace: Trace, entry_number: int, routed_team: str, include_text: bool, desk: Desk) -> Json:
    """For a long run, show the steps from the last message before `entry_number`."""
    message_indexes = [
        index for index, step in enumerate(trace.steps) if step.kind == "heard" and step.entry_number <= entry_number
    ]
    first_index = min(max(message_indexes, default=0), max(len(trace.steps) - MAX_DISPLAYED_STEPS, 0))
    steps = trace.steps[first_index : first_index + MAX_DISPLAYED_STEPS]
    blocks = [b.build_section(b.build_plain_text(trace.route)), _build_note(trace.totals)]
    if trace.notes:
        blocks.append(_build_note("\n".join(trace.notes)))
    if not include_text:
        blocks.append(_build_note(desk.format_phrase("trace_private")))
    if menu := render_wrong_team_menu(desk, routed_team):
        blocks.append(b.build_actions(menu, block_id=f"{trace.run.id} {entry_number}"))
    blocks.append({"type": "divider"})
    for step in steps:
        blocks += _render_step(step, include_text)
    if hidden_count := len(trace.steps) - len(steps):
        blocks.append(_build_note(desk.format_phrase("trace_cut", count=hidden_count, run=trace.run.id)))
    return _build_modal(blocks, desk)


def render_restricted_modal(trace: Trace, desk: Desk, include_route: bool) -> Json:
    """What a user outside the run's private queue may see."""
    blocks = [b.build_section(b.build_plain_text(trace.route)), _build_note(trace.counts)] if include_route else []
    return _build_modal([*blocks, _build_note(desk.format_phrase("trace_restricted"))], desk)


def _render_step(step: TraceStep, include_text: bool) -> list[Block]:
    title = b.escape_mrkdwn(truncate_text(step.title, 300))
    blocks = [b.build_section(b.build_mrkdwn_text(f"`{step.elapsed_time}`  *{title}*"))]
    if include_text and step.details:
        # The text of a search would be truncated within the prompt's preamble, so only its summary is shown.
        details = step.details[:1] if step.kind == "admitted" else step.details
        lines = (" ".join(detail[:MAX_STEP_DETAIL_LENGTH].split()) for detail in details)
        text = "\n".join(truncate_text(line, MAX_STEP_DETAIL_LENGTH // 3) for line in lines)
        blocks.append(b.build_context(b.build_plain_text(text, MAX_STEP_DETAIL_LENGTH)))
    return blocks


def _build_note(text: str) -> Block:
    return b.build_context(b.build_plain_text(text))


def _build_modal(blocks: list[Block], desk: Desk) -> Json:
    title, close = (b.build_plain_text(desk.format_phrase(key), 24) for key in ("trace_title", "trace_close"))
    return {"type": "modal", "blocks": blocks, "title": title, "close": close}

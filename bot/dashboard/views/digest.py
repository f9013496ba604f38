"""Renders the parts of a digest."""

from collections.abc import Sequence

from bot.analytics.counters import Counters, group_by_labels, rank_counters
from bot.analytics.gap_grouping import GapGroup
from bot.desk.desk import Desk
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.workspace import Workspace
from bot.text.truncation import truncate_text

MAX_DISPLAYED_ITEMS = 8
MAX_DISPLAYED_QUESTION_LENGTH = 200


def render_misroutes(counters: Counters, desk: Desk) -> list[Block]:
    lines = [
        desk.format_phrase(
            "digest_misroute",
            count=f"{count:,}",
            wrong=desk.get_display_name(wrong_team),
            right=desk.get_display_name(right_team),
        )
        for (wrong_team, right_team), count in rank_counters(group_by_labels(counters, "misroute", 1, 2))
    ]
    heading = _build_heading(b.format_mrkdwn_phrase(desk, "digest_misroutes"))
    return [heading, b.build_context(b.build_plain_text("\n".join(lines[:MAX_DISPLAYED_ITEMS])))] if lines else []


def render_knowledge_gaps(gap_count: int, groups: Sequence[GapGroup], desk: Desk, workspace: Workspace) -> list[Block]:
    """Each question shares a block with its thread's link, which is how `redact_rows` finds it."""
    blocks = [_build_heading(b.format_mrkdwn_phrase(desk, "digest_uncovered", count=f"{gap_count:,}"))]
    for question, person_count, _ in groups[:MAX_DISPLAYED_ITEMS]:
        text = truncate_text(question.text, MAX_DISPLAYED_QUESTION_LENGTH)
        url = workspace.build_permalink(question.channel_id, question.thread_ts)
        line = b.build_plain_text(desk.format_phrase("digest_gap", people=person_count, question=text))
        link = b.build_mrkdwn_text(f"<{url}|{b.format_mrkdwn_phrase(desk, 'open_thread_button')}>")
        blocks.append(b.build_context(line, link))
    notes = [desk.format_phrase("digest_gaps_legend")] if groups else []
    if hidden_count := sum(group.question_count for group in groups[MAX_DISPLAYED_ITEMS:]):
        notes.append(desk.format_phrase("digest_gaps_more", count=f"{hidden_count:,}"))
    if (omitted_count := gap_count - sum(group.question_count for group in groups)) > 0:
        notes.append(desk.format_phrase("digest_gaps_omitted", count=f"{omitted_count:,}"))
    return [*blocks, b.build_context(b.build_plain_text("\n".join(notes)))]


def _build_heading(markup: str) -> Block:
    return b.build_section(b.build_mrkdwn_text(f"*{markup}*"))

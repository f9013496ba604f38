"""Renders a batch of feed rows: in detail if it is small, otherwise one line each with the overflow counted."""

from collections import Counter
from collections.abc import Iterator

from bot.analytics.phrase_keys import DECIDER_PHRASE_KEYS
from bot.analytics.routing_feed import FeedRow
from bot.desk.desk import Desk
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.workspace import Workspace
from bot.text.truncation import truncate_text

WHY_ACTION_ID, WRONG_TEAM_ACTION_ID = "why", "wrong_team"
MAX_DETAILED_ROWS, MAX_COMPACT_ROWS = 10, 40  # A message holds 50 blocks and about 13,000 characters.
MAX_MENU_TEXT_LENGTH = 2_000  # The total of a message's menus.
ANSWERED_OUTCOME = "outcome_answered"
CORRECTION_OUTCOMES = ("outcome_corrected", "outcome_corrected_with_staff")
OUTCOME_ICONS = {
    ANSWERED_OUTCOME: ":white_check_mark:",
    "outcome_tool_failed": ":warning:",
    "outcome_not_helpful": ":thumbsdown:",
    "outcome_continued": ":lock:",
    "outcome_corrected": ":dart:",
    "outcome_corrected_with_staff": ":dart:",
    "outcome_undone": ":leftwards_arrow_with_hook:",
    "outcome_reassigned": ":raising_hand:",
    "outcome_claimed": ":raising_hand:",
    "outcome_no_reply": ":thumbsup:",
    "outcome_closed": ":checkered_flag:",
    "cause_declined": ":no_entry_sign:",
    "cause_approval": ":hourglass_flowing_sand:",
}


def render_fallbacks(rows: list[FeedRow], desk: Desk, workspace: Workspace) -> Iterator[Block]:
    """Yield alternative messages for `rows`, the most detailed first. Their `text` holds no user or model text."""
    text = b.format_mrkdwn_phrase(desk, "feed_notice", count=len(rows))
    if (
        len(rows) <= MAX_DETAILED_ROWS
        and len(rows) * sum(len(desk.get_display_name(team)) for team in desk.assignable_agents) <= MAX_MENU_TEXT_LENGTH
    ):
        blocks = [block for row in rows for block in ({"type": "divider"}, *_render_detailed_row(row, desk, workspace))]
        yield {"text": text, "blocks": blocks[1:]}
    if len(rows) > MAX_COMPACT_ROWS:  # Failures are listed first.
        rows = sorted(
            rows,
            key=lambda row: row.outcome == ANSWERED_OUTCOME and not any(step.violated_rule for step in row.route_steps),
        )
    numbered_rows = dict(enumerate(rows[:MAX_COMPACT_ROWS], 1))
    options = {format_entry_reference(row): str(number) for number, row in numbered_rows.items()}
    options.pop("", None)
    why_menu = b.build_select_menu(desk.format_phrase("why_button"), WHY_ACTION_ID, options)
    controls = [b.build_actions([why_menu])] if options else []
    lines = [_render_compact_row(number, row, desk, workspace) for number, row in numbered_rows.items()]
    yield {
        "text": text,
        "blocks": [*lines, *_render_route_counts(rows[MAX_COMPACT_ROWS:], desk), *controls],
    }
    yield {"text": text, "blocks": _render_route_counts(rows, desk)}


def format_entry_reference(row: FeedRow) -> str:
    """A run id would identify a private queue's thread and requester. Without an alias, such a row has no controls."""
    run_reference = row.run_alias if row.is_restricted else row.run_id
    return run_reference and f"{run_reference} {row.entry_number}"


def render_wrong_team_menu(desk: Desk, routed_team: str) -> list[Block]:
    """`routed_team` comes last. Selecting it undoes a correction."""
    teams = {team: desk.get_display_name(team) for team in desk.assignable_agents if team != routed_team}
    if teams and routed_team in desk.assignable_agents:
        teams[routed_team] = desk.format_phrase("wrong_team_undo", team=desk.get_display_name(routed_team))
    return [b.build_select_menu(desk.format_phrase("wrong_team_menu"), WRONG_TEAM_ACTION_ID, teams)] if teams else []


def _render_detailed_row(row: FeedRow, desk: Desk, workspace: Workspace) -> list[Block]:
    headline = b.build_section(
        b.build_mrkdwn_text(f"{_get_outcome_icon(row)} *{b.escape_mrkdwn(_format_route(row, desk))}*")
    )
    request = b.build_section(b.build_plain_text(_format_request(row, desk)))
    if reference := format_entry_reference(row):
        headline["accessory"] = b.build_button(desk.format_phrase("why_button"), WHY_ACTION_ID, reference)
        request["block_id"] = reference  # A menu has no `value` field.
        is_correction = row.outcome in CORRECTION_OUTCOMES
        routed_team = row.original_team or (row.route_steps[0].source if is_correction else row.agent)
        for menu in render_wrong_team_menu(desk, routed_team):
            request["accessory"] = menu
    notes = [b.build_plain_text(truncate_text(" · ".join(notes), 400))] if (notes := _format_notes(row, desk)) else []
    link = "" if row.is_restricted else _format_thread_link(row, b.format_mrkdwn_phrase(desk, "feed_link"), workspace)
    footer = " · ".join(filter(None, [_format_deciders(row, desk), _format_outcome(row, desk), link]))
    return [headline, request, b.build_context(*notes, b.build_mrkdwn_text(footer))]


def _render_compact_row(number: int, row: FeedRow, desk: Desk, workspace: Workspace) -> Block:
    refused = ":no_entry:" * any(step.violated_rule for step in row.route_steps)
    route = _format_thread_link(row, b.escape_mrkdwn(truncate_text(_format_route(row, desk), 60)), workspace)
    outcome = _format_outcome(row, desk)
    parts = [
        route,
        _format_deciders(row, desk),
        "" if outcome == b.format_mrkdwn_phrase(desk, ANSWERED_OUTCOME) else outcome,
    ]
    line = f"{number}. {_get_outcome_icon(row)}{refused} {' · '.join(filter(None, parts))}"
    return b.build_context(b.build_mrkdwn_text(line), b.build_plain_text(_format_request(row, desk), 60))


def _render_route_counts(rows: list[FeedRow], desk: Desk) -> list[Block]:
    routes = Counter(
        f"{truncate_text(_format_route(row, desk), 60)} ({desk.format_phrase(row.outcome)})" for row in rows
    )
    lines = [f"{count:,} × {route}" for route, count in routes.most_common(8)]
    return (
        [
            b.build_context(
                b.build_plain_text("\n".join([desk.format_phrase("feed_more", count=f"{len(rows):,}"), *lines]))
            )
        ]
        if rows
        else []
    )


def _format_route(row: FeedRow, desk: Desk) -> str:
    transfers = [step for step in row.route_steps if not step.violated_rule]
    agents = [transfers[0].source, *(step.target for step in transfers)] if transfers else [row.agent]
    return truncate_text(" → ".join(map(desk.get_display_name, agents)), 200)


def _format_deciders(row: FeedRow, desk: Desk) -> str:
    deciders = dict.fromkeys(
        desk.format_phrase(DECIDER_PHRASE_KEYS[step.decided_by]) for step in row.route_steps if not step.violated_rule
    )
    return b.format_mrkdwn_phrase(desk, "decided_by", who=", ".join(deciders)) if deciders else ""


def _format_notes(row: FeedRow, desk: Desk) -> list[str]:
    refused = [
        desk.format_phrase("feed_refused", team=desk.get_display_name(step.target), rule=step.violated_rule)
        for step in row.route_steps
        if step.violated_rule
    ]
    reasons = [
        desk.format_phrase("reason_router") if step.decided_by == "router" else step.reason
        for step in row.route_steps
        if not step.violated_rule
    ]
    failures = [desk.format_phrase("feed_tool_failed", name=name) for name in row.failed_tools]
    return list(filter(None, [*failures, *refused, *reasons, row.reason]))


def _format_request(row: FeedRow, desk: Desk) -> str:
    return desk.format_phrase("feed_private") if row.is_private else row.request_excerpt


def _get_outcome_icon(row: FeedRow) -> str:
    return OUTCOME_ICONS.get(row.outcome, ":rotating_light:")


def _format_outcome(row: FeedRow, desk: Desk) -> str:
    return b.format_mrkdwn_phrase(
        desk,
        "outcome_drafted" if row.outcome == ANSWERED_OUTCOME and desk.is_in_suggest_mode(row.agent) else row.outcome,
    )


def _format_thread_link(row: FeedRow, label: str, workspace: Workspace) -> str:
    return label if row.is_restricted else f"<{workspace.build_permalink(row.channel_id, row.thread_ts)}|{label}>"

"""Renders App Home: a staff member's lists of cards, and every user's own requests."""

import json
from collections.abc import Mapping
from typing import Literal, NamedTuple

from bot.desk.desk import Desk
from bot.runs.inbox import Action
from bot.runs.ownership import Owner
from bot.runs.state import Card, Run
from bot.runs.visibility import can_show_text
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.views.card_controls import build_card_payload, render_buttons
from bot.slack.views.cards import render_thread_link
from bot.slack.views.phrase_keys import CAUSE_PHRASE_KEYS
from bot.slack.views.status import (
    format_owner_status,
    format_priority,
    format_waiting_since,
    list_schedule_labels,
    render_extension_statuses,
)
from bot.slack.views.tickets import list_ticket_links
from bot.slack.workspace import Workspace

HomeListName = Literal["urgent", "overdue", "mine", "unassigned", "requests"]
TITLE_PHRASE_KEYS: dict[HomeListName, str] = {
    "urgent": "home_urgent",
    "overdue": "home_overdue",
    "mine": "home_yours",
    "unassigned": "home_waiting",
    "requests": "home_requests",
}
PAGE_ACTION_ID_PREFIX = "home_page"
ROWS_PER_PAGE = 8  # Five lists of two blocks a row, with headers and page buttons, must fit in 100 blocks.
MAX_ROW_TEXT_LENGTH = 200


class HomePage(NamedTuple):
    runs: list[Run]
    page_index: int
    total_count: int


def render_home(pages: Mapping[HomeListName, HomePage], is_away: bool, desk: Desk, workspace: Workspace) -> Block:
    """`pages` has only "requests" for a user who is in no queue."""
    blocks = [_render_summary(pages, is_away, desk)] if len(pages) > 1 else []
    queue_names = {run.queue.name for name, page in pages.items() if name != "requests" for run in page.runs}
    for name, page in pages.items():
        if name in ("urgent", "overdue") and not page.total_count:
            continue  # The summary shows the zero.
        blocks.append(b.build_header(desk.format_phrase(TITLE_PHRASE_KEYS[name])))
        for run in page.runs:
            if name == "requests":
                blocks += _render_request_row(run, desk, workspace)
            elif run.open_card:
                blocks += _render_card_row(run, run.open_card, len(queue_names) > 1, desk, workspace)
        if not page.total_count:
            text = desk.format_phrase("home_no_requests" if name == "requests" else "home_empty")
            blocks.append(b.build_context(b.build_plain_text(text)))
        if page.total_count > ROWS_PER_PAGE:
            blocks.append(_render_page_buttons(name, page, desk))
    return {"type": "home", "blocks": blocks}


def _render_summary(pages: Mapping[HomeListName, HomePage], is_away: bool, desk: Desk) -> Block:
    counts = [
        f"{b.format_mrkdwn_phrase(desk, TITLE_PHRASE_KEYS[name])}: *{page.total_count}*"
        for name, page in pages.items()
        if name != "requests"
    ]
    away_lines = [b.format_mrkdwn_phrase(desk, "now_away")] if is_away else []
    return b.build_section(b.build_mrkdwn_text("\n".join(["  ·  ".join(counts), *away_lines])))


def _render_page_buttons(name: HomeListName, page: HomePage, desk: Desk) -> Block:
    labels_by_index = {}
    if page.page_index > 0:
        labels_by_index[page.page_index - 1] = desk.format_phrase("home_previous")
    if (remaining_count := page.total_count - (page.page_index + 1) * ROWS_PER_PAGE) > 0:
        labels_by_index[page.page_index + 1] = desk.format_phrase("home_more", count=remaining_count)
    return b.build_actions(
        b.build_button(label, f"{PAGE_ACTION_ID_PREFIX}:{index}", json.dumps({name: index}))
        for index, label in labels_by_index.items()
    )


def _render_card_row(run: Run, card: Card, shows_queue: bool, desk: Desk, workspace: Workspace) -> list[Block]:
    has_text = can_show_text(run, card)
    text = f"{run.requester.name}: {run.request.first_excerpt}" if has_text else desk.format_phrase("card_withheld")
    labels = [] if run.queue.priority == "normal" else [format_priority(run, desk)]
    labels += list_schedule_labels(run, desk)
    if run.ownership.owner is Owner.HUMAN:
        labels.append(format_owner_status(run, desk))
    else:
        labels.append(b.format_mrkdwn_phrase(desk, CAUSE_PHRASE_KEYS[card.cause]))
    labels.append(format_waiting_since(run, desk))
    if shows_queue:
        labels.append(b.escape_mrkdwn(desk.get_queue_display_name(card.queue_name)))

    # The card may not be posted yet, in which case the link opens its channel.
    url = workspace.build_permalink(workspace.get_queue_channel_id(card.queue_name), card.ts).removesuffix("/p")
    button = b.build_link_button(desk.format_phrase("open_card_button"), url)
    # Taking over discards a pending call or draft, which only the card shows.
    if run.ownership.owner is Owner.WAITING and not (card.draft or run.conversation.turn.pending_approval):
        (button,) = render_buttons([Action.TAKE_OVER], build_card_payload(run, card), desk)
        labels.append(f"<{url}|{b.format_mrkdwn_phrase(desk, 'open_card_button')}>")
    labels += list_ticket_links(run, desk) if has_text else []
    statuses = render_extension_statuses(run, desk) if has_text else []
    return [
        b.build_section(b.build_plain_text(text, MAX_ROW_TEXT_LENGTH), button),
        b.build_context(b.build_mrkdwn_text(" · ".join(labels)), *statuses),
    ]


def _render_request_row(run: Run, desk: Desk, workspace: Workspace) -> list[Block]:
    if run.conversation.turn.pending_approval:
        status = b.format_mrkdwn_phrase(desk, "state_awaiting_approval")
    else:
        status = format_owner_status(run, desk)
    text = b.build_plain_text(run.request.first_excerpt, MAX_ROW_TEXT_LENGTH)
    return [
        b.build_section(text, render_thread_link(run, desk, workspace)),
        b.build_context(b.build_mrkdwn_text(f"{status} · {format_waiting_since(run, desk)}")),
    ]

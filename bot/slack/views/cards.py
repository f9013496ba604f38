"""Renders what a queue's channel shows: cards, follow-up pages and the notes under a card."""

from bot.desk.desk import Desk
from bot.runs.escalations import MAX_CARD_TEXT_LENGTH, format_call_arguments, format_route
from bot.runs.inbox import Action
from bot.runs.outbox import CardNote, Page
from bot.runs.ownership import Owner
from bot.runs.state import Card, Run
from bot.runs.visibility import can_show_text
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.views.card_controls import build_card_payload, render_buttons, render_card_controls
from bot.slack.views.extensions import BUTTON_RENDERERS
from bot.slack.views.phrase_keys import AUDIENCE_PHRASE_KEYS, CAUSE_PHRASE_KEYS
from bot.slack.views.status import (
    PRIORITY_ICONS,
    format_owner_status,
    format_priority,
    format_waiting_since,
    list_schedule_labels,
    render_extension_statuses,
)
from bot.slack.workspace import Workspace
from bot.text.truncation import truncate_text

OWNER_ICONS = {
    Owner.BOT: ":robot_face:",
    Owner.WAITING: ":rotating_light:",
    Owner.HUMAN: ":raising_hand:",
    Owner.RESOLVED: ":white_check_mark:",
}


def render_card(
    run: Run, card: Card, desk: Desk, workspace: Workspace, now: float, mentions: tuple[str, ...] = ()
) -> Block:
    """The fallback `text` holds no untrusted text, because chat.update cannot disable link previews."""
    if card.queue_name != run.queue.name:
        return _render_moved_card(desk)
    headline = _format_headline(run, card, desk, mentions)
    blocks = [b.build_section(b.build_mrkdwn_text(headline))]
    footer, buttons = [], [render_thread_link(run, desk, workspace)]
    if can_show_text(run, card):
        blocks += _render_request(run, card, desk) + (_render_details(run, card, desk) if card.is_open else [])
        if route := format_route(run, desk):  # Empty after a move out of a private queue.
            footer.append(b.build_plain_text(desk.format_phrase("card_route", route=route)))
    else:
        blocks.append(b.build_section(b.build_plain_text(desk.format_phrase("card_withheld"))))
    footer.append(b.build_mrkdwn_text(_format_footer(run, card, desk, now)))
    if can_show_text(run, card) and card.number == run.escalation.cards[-1].number:
        footer += render_extension_statuses(run, desk)
        buttons += [button for render in BUTTON_RENDERERS for button in render(run, desk)]
    blocks.append(b.build_context(*footer))
    priority_labels = [] if run.queue.priority in PRIORITY_ICONS else [format_priority(run, desk)]  # See the headline.
    if card.is_open and (labels := priority_labels + list_schedule_labels(run, desk)):
        blocks.append(b.build_context(b.build_mrkdwn_text(" · ".join(labels))))
    blocks.append(render_card_controls(run, card, desk, buttons) if card.is_open else b.build_actions(buttons))
    return {"text": headline, "blocks": blocks}


def render_minimal_card(run: Run, card: Card, desk: Desk, workspace: Workspace, mentions: tuple[str, ...]) -> Block:
    """The fallback if Slack rejects the full card. It shows no untrusted text, and therefore no Approve button."""
    if card.queue_name != run.queue.name:
        return _render_moved_card(desk)
    headline = _format_headline(run, card, desk, mentions)
    buttons = render_buttons((Action.TAKE_OVER, Action.REPLY, Action.RESOLVE), build_card_payload(run, card), desk)
    controls = b.build_actions([*buttons, render_thread_link(run, desk, workspace)])
    return {"text": headline, "blocks": [b.build_section(b.build_mrkdwn_text(headline)), controls]}


def render_follow_up_page(
    run: Run, page: Page, card_ts: str, mentions: tuple[str, ...], desk: Desk, workspace: Workspace
) -> Block:
    """A reminder or a repeated page, with a link to the card."""
    card = run.find_card(page.card_number)
    assert card
    has_text = can_show_text(run, card)
    name = run.requester.name if has_text else desk.format_phrase("anonymous_requester")
    text = " ".join([*map(b.format_mention, mentions), b.format_mrkdwn_phrase(desk, page.phrase_key, name=name)])
    url = workspace.build_permalink(workspace.get_queue_channel_id(card.queue_name), card_ts)
    link = b.build_link_button(desk.format_phrase("open_card_button"), url)
    excerpt = [b.build_context(b.build_plain_text(run.request.first_excerpt, 150))] if has_text else []
    return {"text": text, "blocks": [b.build_section(b.build_mrkdwn_text(text), link), *excerpt]}


def render_card_note(item: CardNote) -> Block:
    blocks = [b.build_context(b.build_plain_text(item.heading)), *b.build_verbatim_sections(item.text)]
    return {"text": b.escape_mrkdwn(f"{item.heading} {item.text[:500]}"), "blocks": blocks}


def render_thread_link(run: Run, desk: Desk, workspace: Workspace) -> Block:
    url = workspace.build_permalink(run.channel_id, run.thread_ts)
    return b.build_link_button(desk.format_phrase("open_thread_button"), url)


def _render_moved_card(desk: Desk) -> Block:
    """It names neither the requester nor the new queue, which may be private."""
    text = b.format_mrkdwn_phrase(desk, "card_moved")
    return {"text": text, "blocks": [b.build_section(b.build_mrkdwn_text(text))]}


def _format_headline(run: Run, card: Card, desk: Desk, mentions: tuple[str, ...]) -> str:
    owner = run.ownership.owner
    if card.is_open or (owner is Owner.RESOLVED and card.number == run.escalation.cards[-1].number):
        parts = [f"{OWNER_ICONS[owner]} *{format_owner_status(run, desk)}*"]
    else:
        parts = [f"{OWNER_ICONS[Owner.RESOLVED]} *{b.format_mrkdwn_phrase(desk, 'card_closed')}*"]
    if card.is_open and run.queue.priority in PRIORITY_ICONS:
        parts.append(format_priority(run, desk))  # The headline is also the text of the notification.
    if card.cause not in ("approval", "suggestion") or owner is Owner.WAITING:
        parts.append(b.format_mrkdwn_phrase(desk, CAUSE_PHRASE_KEYS[card.cause]))
    return " ".join([" · ".join(parts), *map(b.format_mention, mentions)])


def _render_request(run: Run, card: Card, desk: Desk) -> list[Block]:
    request, requester = run.request, run.requester
    author = desk.format_phrase(AUDIENCE_PHRASE_KEYS[requester.audience], name=requester.name)
    request_lines = [f"{author}: {request.first_excerpt}" if request.first_excerpt else author]
    if request.latest_excerpt not in (request.first_excerpt, ""):
        request_lines.append(desk.format_phrase("card_latest", text=request.latest_excerpt))
    explanations = {"card_why": card.reason, "card_summary": run.routing.brief_summary}
    reason_lines = [desk.format_phrase(phrase_key, text=text) for phrase_key, text in explanations.items() if text]
    blocks = [b.build_section(b.build_plain_text("\n".join(request_lines)))]
    if reason_lines:
        blocks.append(b.build_section(b.build_plain_text("\n".join(reason_lines), 2_000)))
    return blocks


def _render_details(run: Run, card: Card, desk: Desk) -> list[Block]:
    blocks = []
    if excerpts := run.routing.tool_result_excerpts:
        blocks.append(b.build_context(b.build_plain_text("\n".join([desk.format_phrase("card_found"), *excerpts]))))
    if call := run.conversation.turn.pending_approval:
        arguments = truncate_text(format_call_arguments(call), MAX_CARD_TEXT_LENGTH)
        blocks += b.build_verbatim_sections(f"{desk.format_phrase('card_call', name=call.name)}\n{arguments}")
    if card.draft and run.is_with_staff:
        is_current = card.message_revision == run.request.message_revision
        label = desk.format_phrase("card_draft" if is_current else "card_draft_stale")
        blocks.append(b.build_section(b.build_plain_text(f"{label}\n{card.draft}")))
    return blocks


def _format_footer(run: Run, card: Card, desk: Desk, now: float) -> str:
    parts = [b.format_mrkdwn_phrase(desk, "card_in_dm") if run.thread.channel_kind == "dm" else f"<#{run.channel_id}>"]
    if card.is_open:
        parts.append(format_waiting_since(run, desk))
    if card.is_open and run.ownership.owner is Owner.WAITING:
        minutes = int(max(now - run.ownership.owner_changed_at, 0) // 60)
        parts.append(b.format_mrkdwn_phrase(desk, "card_waited", minutes=minutes))
    return " · ".join(parts)

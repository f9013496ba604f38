"""Formats a run's owner, priority and due times, for its card and its Home row."""

from bot.desk.desk import Desk
from bot.runs.sla import get_due_time
from bot.runs.state import Run
from bot.slack.views import blocks as b
from bot.slack.views.blocks import Block
from bot.slack.views.extensions import STATUS_FORMATTERS
from bot.slack.views.phrase_keys import DUE_PHRASE_KEYS, OWNER_PHRASE_KEYS, PRIORITY_PHRASE_KEYS

PRIORITY_ICONS = {"urgent": ":red_circle:", "high": ":large_orange_circle:"}
OVERDUE_ICON = ":alarm_clock:"


def format_owner_status(run: Run, desk: Desk) -> b.Markup:
    if run.is_claimed_in_ticket:
        return b.format_mrkdwn_phrase(desk, "state_in_ticket")
    assignee = b.format_mention(run.ownership.assignee_id)
    return b.format_mrkdwn_phrase(desk, OWNER_PHRASE_KEYS[run.ownership.owner], holder=assignee)


def format_priority(run: Run, desk: Desk) -> str:
    label = b.format_mrkdwn_phrase(desk, PRIORITY_PHRASE_KEYS[run.queue.priority])
    icon = PRIORITY_ICONS.get(run.queue.priority)
    return f"{icon} *{label}*" if icon else label


def format_waiting_since(run: Run, desk: Desk) -> str:
    return b.format_mrkdwn_phrase(desk, "card_since", when=b.format_timestamp(run.ownership.owner_changed_at))


def list_schedule_labels(run: Run, desk: Desk) -> list[str]:
    """The due times, snooze and round-robin selection, as mrkdwn."""
    labels = []
    if run.is_overdue:
        labels.append(f"{OVERDUE_ICON} *{b.format_mrkdwn_phrase(desk, 'card_overdue')}*")
    for target in run.open_sla_targets:
        if due_at := get_due_time(run, desk, target):
            labels.append(b.format_mrkdwn_phrase(desk, DUE_PHRASE_KEYS[target], when=b.format_timestamp(due_at)))
    if (snooze := run.ownership.snooze) and snooze.until:
        labels.append(b.format_mrkdwn_phrase(desk, "card_snoozed_until", when=b.format_timestamp(snooze.until)))
    elif snooze:
        labels.append(b.format_mrkdwn_phrase(desk, "card_snoozed"))
    if member_id := run.ownership.selected_member_id:
        labels.append(b.format_mrkdwn_phrase(desk, "card_selected", member=b.format_mention(member_id)))
    return labels


def render_extension_statuses(run: Run, desk: Desk) -> list[Block]:
    return [b.build_plain_text(status) for format_status in STATUS_FORMATTERS if (status := format_status(run, desk))]

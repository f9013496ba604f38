"""The crash test with a tracker: a scenario that uses its ticket, and counts taken from the fakes alone."""

import re
from collections import Counter

import yaml

from bot.sandbox import SUPPORT_CHANNEL_ID, get_button_labels, get_visible_text
from tests.crash.conversations import simulate_escalation
from tests.crash.desk import ANSWER_LINE_PATTERN
from tests.tickets.sites import create_fake

TRACKER_FAILURE_RATE = 0.05
TRACKER_CONFIG = {"create": "on_escalation", "poll_interval": "1s", "resend_after": "5s"}
REQUEST_PATTERN = re.compile(r"Requester c\d+: (c\d+-m\d+) ")
TRACKER_COMMENT_PATTERN = re.compile(r"c\d+-(?:reply|note)\d+")


def create_tracker(name, seed):
    tracker = create_fake(name, seed=seed)
    tracker.failure_rate, tracker.search_lag_seconds, tracker.export_lag_seconds = TRACKER_FAILURE_RATE, 1, 1
    # The real limits for a whole account would make a run take half an hour. The injected faults include HTTP 429.
    tracker.max_writes_per_minute = tracker.max_updates_per_minute = 100_000
    return tracker


async def start_tracker(tracker, desk_directory, exit_stack):
    """Add the tracker to the desk, and return the workers' environment variables for it."""
    await exit_stack.enter_async_context(tracker)
    with (desk_directory / "desk.yml").open("a") as desk_file:
        yaml.safe_dump({"tracker": tracker.get_config() | TRACKER_CONFIG}, desk_file)
    return {"TRACKER_TOKEN": tracker.token}


def count_ticket_traffic(tracker):
    return {
        "tickets": len(tracker.tickets),
        "comments in them": sum(len(ticket.comments) for ticket in tracker.tickets.values()),
        "tracker calls": len(tracker.operations),
    }


def find_tickets(tracker, conversation):
    return [ticket for ticket in tracker.tickets.values() if ticket.title.startswith(f"{conversation.name}-m")]


def count_ticket_entries(ticket):
    """Count each request and each line of an answer in the ticket."""
    text = "\n".join([ticket.text, *(comment.text for comment in ticket.comments)])
    return Counter([*REQUEST_PATTERN.findall(text), *(line[0] for line in ANSWER_LINE_PATTERN.finditer(text))])


def list_thread_entries(conversation):
    answer_text = "\n".join(map(get_visible_text, conversation.posts))
    requests = [f"{conversation.name}-m{index}" for index in range(len(conversation.messages))]
    return {*requests, *(line[0] for line in ANSWER_LINE_PATTERN.finditer(answer_text))}


def count_relayed_comments(messages):
    return Counter(TRACKER_COMMENT_PATTERN.findall("\n".join(map(get_visible_text, messages))))


async def simulate_ticket(conversation):
    """Escalate, write more, get replies and a note from the tracker, have it closed there, and reopen it."""
    tracker, name = conversation.tracker, conversation.name
    await conversation.send_message("person")
    await conversation.wait_until(lambda: conversation.card)
    for _ in range(2):
        await conversation.send_message("more")
        await conversation.sleep_randomly(1)
    await conversation.wait_until_answered()
    await conversation.wait_until(lambda: find_tickets(tracker, conversation))
    ticket = find_tickets(tracker, conversation)[0]
    await conversation.wait_until(lambda: list_thread_entries(conversation) <= count_ticket_entries(ticket).keys())

    tracker.add_comment(ticket, f"{name}-note0", is_public=False)
    for index in range(2):
        tracker.add_comment(ticket, f"/reply {name}-reply{index}")
        await conversation.sleep_randomly(1.5)
    tracker.set_status(ticket, "closed")
    await conversation.wait_until(lambda: "Resolve" not in get_button_labels(conversation.card))
    await conversation.send_message("more")
    await conversation.wait_until(lambda: ticket.status == "open")


def audit_tickets(tracker, slack, conversations):
    """Return the cases of each violation."""
    violations = {"lost tickets": [], "doubled tickets": [], "lost comments": [], "doubled comments": []}
    for conversation in conversations:
        name, tickets = conversation.name, find_tickets(tracker, conversation)
        if not tickets and conversation.scenario in (simulate_ticket, simulate_escalation):
            violations["lost tickets"].append(f"{name} escalated and has no ticket")
        if not tickets or len(conversation.threads) > 1:  # Top-level messages may have opened several runs.
            continue
        violations["doubled tickets"] += [f"{name} has another ticket"] * (len(tickets) - 1)

        notes = slack.get_replies(SUPPORT_CHANNEL_ID, conversation.card["ts"])
        thread_counts, note_counts = count_relayed_comments(conversation.posts), count_relayed_comments(notes)
        ticket_counts = count_ticket_entries(tickets[0])
        counts = {f"{entry!r} in the ticket": ticket_counts[entry] for entry in list_thread_entries(conversation)}
        comment_texts = "\n".join(comment.text for comment in tickets[0].comments)
        for label, count in Counter(TRACKER_COMMENT_PATTERN.findall(comment_texts)).items():
            counts[f"{label} in the ticket"] = count
            counts[f"{label} in Slack"] = (thread_counts if "reply" in label else note_counts)[label]
        violations["lost comments"] += [f"{entry} is missing" for entry, count in counts.items() if not count]
        violations["doubled comments"] += [f"{entry} is repeated" for entry, count in counts.items() if count > 1]
    return violations

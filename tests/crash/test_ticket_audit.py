"""The ticket counts detect each kind of violation."""

from types import SimpleNamespace

import pytest

from tests.crash.tickets import audit_tickets, create_tracker, simulate_ticket


def build_message(text):
    return {"text": text}


@pytest.mark.parametrize(
    ("ticket_count", "request_count", "reply_count", "expected_violations"),
    [
        (1, 1, 1, []),
        (0, 1, 1, ["lost tickets"]),
        (2, 1, 1, ["doubled tickets"]),
        (1, 0, 1, ["lost comments"]),
        (1, 1, 0, ["lost comments"]),
        (1, 2, 1, ["doubled comments"]),
        (1, 1, 2, ["doubled comments"]),
    ],
)
def test_audit_reports_missing_and_repeated_items(ticket_count, request_count, reply_count, expected_violations):
    tracker = create_tracker("github", seed=1)
    for _ in range(ticket_count):
        ticket = tracker.add_ticket("c1-m0 person", "Requester c1: c1-m0 person")
        for text in ["/reply c1-reply0", *["Requester c1: c1-m1 more"] * request_count]:
            tracker.add_comment(ticket, text)
    conversation = SimpleNamespace(
        name="c1",
        scenario=simulate_ticket,
        threads=["1"],
        messages=[{}, {}],
        posts=[build_message("c1-reply0")] * reply_count,
        card={"ts": "2"},
    )
    violations = audit_tickets(tracker, SimpleNamespace(get_replies=lambda *_: []), [conversation])
    assert [name for name, cases in violations.items() if cases] == expected_violations

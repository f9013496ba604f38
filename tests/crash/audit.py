"""Count violations of the five guarantees from the Slack and tool records, without reading Redis or worker logs."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.crash.desk import ANSWER_LINE_PATTERN
from tests.crash.recording_slack import get_post_id

ESCALATION_NOTICE_TEXTS = ("I've called a person", "I've asked a person")


@dataclass
class AuditResult:
    """Each list contains one description per occurrence."""

    lost: list = field(default_factory=list)
    duplicated: list = field(default_factory=list)
    out_of_order: list = field(default_factory=list)
    repeated_side_effects: list = field(default_factory=list)
    after_claim: list = field(default_factory=list)
    # Edge cases that the guarantees allow.
    deleted_duplicates: list = field(default_factory=list)
    in_flight_delays: list = field(default_factory=list)  # seconds from the claim to the post's arrival
    ticket_violations: dict = field(default_factory=dict)

    @property
    def violations(self):
        return {
            "lost": self.lost,
            "doubled": self.duplicated,
            "out of order": self.out_of_order,
            "repeated side effects": self.repeated_side_effects,
            "bot replies begun after a claim": self.after_claim,
            **self.ticket_violations,
        }


def audit_conversations(slack, conversations, effects, decided_at, lease_seconds):
    audit_result, requests, side_effects = AuditResult(), defaultdict(list), defaultdict(list)
    for call in slack.calls:
        if call.method == "chat.postMessage":
            requests[call.args.get("thread_ts")].append(call)
    for name, decision in effects:
        side_effects[name].append(decision)

    _check_duplicate_posts(slack, audit_result)
    for conversation in conversations:
        audit_result.lost += _find_lost_requests(conversation)
        audit_result.duplicated += _find_duplicate_answers(conversation)
        audit_result.out_of_order += _find_ordering_violations(conversation, slack.acknowledged_at)
        audit_result.repeated_side_effects += [
            f"{conversation.name}: the tool acted again" for _ in side_effects[conversation.name][1:]
        ]
        if conversation.claimed_at < math.inf:
            _check_activity_after_claim(
                conversation,
                requests[conversation.threads[0]],
                side_effects[conversation.name],
                decided_at,
                lease_seconds,
                audit_result,
            )
    return audit_result


def _check_duplicate_posts(slack, audit_result):
    """Record every post that was delivered more than once, in any channel."""
    copies = defaultdict(list)
    for post in slack.delivered_posts:
        copies[get_post_id(post) or post["ts"]].append(post)
    for first, *duplicates in copies.values():
        extra_count = max(sum(slack.get_current_message(post) is not None for post in (first, *duplicates)) - 1, 0)
        description = f"a post in {first['channel']} was delivered twice: {first['text'][:60]!r}"
        audit_result.duplicated += [description] * extra_count
        audit_result.deleted_duplicates += [description] * (len(duplicates) - extra_count)


def _find_lost_requests(conversation):
    unanswered = [
        f"{conversation.name}-m{number} ({conversation.scenario.__name__}) has no whole answer"
        for number in conversation.unanswered
    ]
    return unanswered or (
        [] if conversation.finished else [f"{conversation.name} ({conversation.scenario.__name__}) did not finish"]
    )


def _find_duplicate_answers(conversation):
    """Yield a description of each answer, card or notice that was sent under more than one post id."""
    answer_lines = {(line.message_index, line.number, get_post_id(line.post)) for line in conversation.lines}
    duplicated_messages = {
        message for (message, _), count in Counter(entry[:2] for entry in answer_lines).items() if count > 1
    }
    yield from (f"{conversation.name}-m{message} was answered twice" for message in duplicated_messages)
    for thread in conversation.threads:
        if len({get_post_id(card) for card in conversation.get_cards(thread)}) > 1:
            yield f"{conversation.name} has two cards"
    if len({get_post_id(post) for post in _get_escalation_notices(conversation)}) > len(_get_pages(conversation)) > 0:
        yield f"{conversation.name} was told twice of one page"


def _find_ordering_violations(conversation, acknowledged_at):
    """Slack delivers events in any order, so message A precedes B only if A was acknowledged before B was sent."""
    last_line_numbers, latest_sent_at = {}, -math.inf
    for post in conversation.posts:
        lines = [line for line in conversation.lines if line.post["ts"] == post["ts"]]
        new_messages = {line.message_index for line in lines if line.message_index not in last_line_numbers}
        for message in new_messages:
            if acknowledged_at.get(conversation.messages[message]["ts"], math.inf) < latest_sent_at:
                yield f"{conversation.name}-m{message} was answered after a later message"
        if any(line.number < last_line_numbers.get(line.message_index, 0) for line in lines[:1]):
            yield f"{conversation.name}: the posts of one answer are out of order"
        last_line_numbers |= {line.message_index: line.number for line in lines}
        latest_sent_at = max([latest_sent_at, *(conversation.sent_at[message] for message in new_messages)])
    if (notices := _get_escalation_notices(conversation)) and not any(
        page["ts"] < notices[0]["ts"] for page in _get_pages(conversation)
    ):
        yield f"{conversation.name} was told of a page before it was delivered"


def _get_escalation_notices(conversation):
    return [post for post in conversation.posts if any(text in post["text"] for text in ESCALATION_NOTICE_TEXTS)]


def _get_pages(conversation):
    """Return the conversation's cards and the follow-up pages that link to them."""
    cards = [card for thread in conversation.threads for card in conversation.slack.cards.get(thread, ())]
    return cards + [page for card in cards for page in conversation.slack.follow_up_pages.get(card["ts"], ())]


def _check_activity_after_claim(conversation, requests, side_effects, decided_at, lease_seconds, audit_result):
    """Between a claim and its hand-back, allow only one chat.postMessage call, which must already be in flight."""

    def is_during_claim(timestamp):
        return conversation.claimed_at < timestamp < conversation.handed_back_at

    audit_result.after_claim += [
        f"{conversation.name}: a tool acted" for decision in side_effects if is_during_claim(decided_at[decision])
    ]
    for index, request in enumerate(request for request in requests if is_during_claim(request.received_at)):
        line, delay_seconds = (
            ANSWER_LINE_PATTERN.search(request.args["text"]),
            request.received_at - conversation.claimed_at,
        )
        if index or delay_seconds > lease_seconds or (line and is_during_claim(decided_at[int(line[1])])):
            audit_result.after_claim.append(
                f"{conversation.name}: a post was sent {delay_seconds:.2f} s after the claim"
            )
        else:
            audit_result.in_flight_delays.append(delay_seconds)

"""Finds the routing decision that a feed row or a trace refers to."""

from collections import defaultdict
from typing import NamedTuple

from bot.routing.examples import MATCH_PREFIX_LENGTH
from bot.runs.unit_of_work import replay_log


class RoutingDecision(NamedTuple):
    request_text: str
    team: str  # The team that got the request, or that the latest correction named.
    is_superseded: bool  # A later request has since been transferred.
    is_reassigned: bool  # Staff chose a team for the run, which Wrong team may then confirm as a correction.
    router_pick: str  # The team that the router chose for the request, if it chose one.


def find_routing_decision(run_id: str, log_entries: list[bytes], entry_number: int) -> RoutingDecision:
    """Return the request that was routed. The row may quote a follow-up, which is not a valid training example."""
    routed_text = request_text_at_entry = ""
    teams_by_text, is_reassigned = {"": ""}, False
    texts_by_ts: dict[str, list[str]] = defaultdict(list)
    deleted_texts: list[str] = []
    router_picks: dict[str, str] = {}
    for _, entry, run in replay_log(run_id, log_entries):
        event, corrected_text = entry.event, ""
        if event.kind == "heard" and event.role == "asker":
            texts_by_ts[event.ts].append(event.text)
        elif event.kind == "edited" and event.text is None:
            deleted_texts += texts_by_ts[event.id]
        elif event.kind == "edited" and texts_by_ts[event.id]:
            texts_by_ts[event.id].append(event.text or "")
        elif event.kind == "transferred" and event.by != "application":
            routed_text = run.conversation.turn.question
            if event.by == "router":
                router_picks[routed_text] = event.to_agent
        elif event.kind == "assigned" and event.misrouted_text is None:
            is_reassigned = True
        elif event.kind == "assigned" and event.misrouted_text:
            corrected_text, teams_by_text[event.misrouted_text] = event.misrouted_text, event.agent
            routed_text = routed_text if event.former_team else corrected_text
        latest_text = routed_text or run.conversation.turn.question
        teams_by_text[latest_text] = run.next_agent
        if run.event_count <= entry_number:
            request_text_at_entry = corrected_text or latest_text
    is_deleted = any(text and text[:MATCH_PREFIX_LENGTH] in request_text_at_entry for text in deleted_texts)
    return RoutingDecision(
        "" if is_deleted else request_text_at_entry,
        teams_by_text[request_text_at_entry],
        is_superseded=routed_text not in ("", request_text_at_entry),
        is_reassigned=is_reassigned,
        router_pick=router_picks.get(request_text_at_entry, ""),
    )

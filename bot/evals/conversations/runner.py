"""Runs one attempt at a case."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bot.analytics.trace import Trace, build_trace
from bot.desk.desk import Desk
from bot.desk.users import User
from bot.evals.conversations.cases import Expectation, LocatedCase
from bot.evals.conversations.expectations import find_mismatches
from bot.evals.conversations.judge import judge_reply
from bot.evals.conversations.simulator import LEASE_SECONDS, ConversationSimulator, TurnResult
from bot.evals.conversations.stubs import build_stubbed_team
from bot.runs.events import CardRaised
from bot.store import open_memory_store
from handoff import Model
from handoff.events import ApprovalAsked

ERROR_CAUSES = ("outage", "failing")  # These escalations never satisfy `escalates: true`.


class Attempt(NamedTuple):
    failures: list[str]  # Each starts with the file and line of its expectation. Empty if the attempt passed.
    trace: Trace
    seconds: float


async def run_case(located_case: LocatedCase, desk: Desk, judge_model: Model) -> Attempt:
    """Stop at the first turn that fails, because later messages assume that it passed."""
    case, started_at = located_case.case, time.monotonic()
    desk = replace(desk, team=build_stubbed_team(desk.team, case.tool_results))
    requester = User(id="UTEST", name="Test User", audience=case.audience)
    conversation: list[dict[str, str]] = []
    failures: list[str] = []
    async with open_memory_store(lease_seconds=LEASE_SECONDS) as store:
        simulator = ConversationSimulator(desk, store, requester)
        for index, turn in enumerate(case.turns):
            result = await simulator.send_message(turn.message)
            conversation += [{"requester": turn.message}, {"desk": result.reply}]
            key_path = ("turns", index)
            failures += [located_case.format_message(key_path, error) for error in _find_errors(turn.expect, result)]
            mismatches = [] if failures else list(find_mismatches(turn.expect, result))
            for statement in () if failures or mismatches else turn.expect.judge:
                if not result.reply:
                    mismatches.append(("judge", f"There is no reply to judge by {statement!r}."))
                elif description := await judge_reply(judge_model, statement, conversation):
                    mismatches.append(("judge", description))
            failures += [located_case.format_message((*key_path, "expect", key), text) for key, text in mismatches]
            if not failures and result.run.is_with_staff and index + 1 < len(case.turns):
                message = "No agent would read this message: the previous turn left the thread waiting for staff."
                failures.append(located_case.format_message(("turns", index + 1), message))
            if failures:
                break
        trace = build_trace(simulator.run_id, await store.read_log(simulator.run_id), desk)
    return Attempt(failures, trace, time.monotonic() - started_at)


def _find_errors(expected: Expectation, result: TurnResult) -> Iterator[str]:
    """Describe whatever kept the turn from finishing, so that it cannot pass by having no reply."""
    for event in result.events:
        if isinstance(event, CardRaised) and event.cause in ERROR_CAUSES:
            yield f"The turn failed: {event.reason}"
        elif isinstance(event, ApprovalAsked) and event.call.name not in (expected.calls or ()):
            yield (
                f"{event.call.name} was called. It did not run, because it needs approval or is not read_only. "
                "If the call is correct, stub it under `tool_results`, or list it under `calls` to end the case there."
            )

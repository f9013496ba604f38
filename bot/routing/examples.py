"""Derives training labels from a run's log, so that no second copy of a message is stored."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from bot.logs import describe_error, log
from bot.runs.events import AgentAssigned, MessageReceived
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange, replay_log
from handoff.events import Edited, Transferred

MATCH_PREFIX_LENGTH = 100  # A correction may quote a truncated message, so only this many characters are compared.
# The values of `Transferred.by`, in order, in a turn where triage made the final choice.
TRIAGE_DECISION_PATHS: tuple[list[str], ...] = ([], ["model"], ["router", "wrong_team", "model"])


class TrainingLabel(NamedTuple):
    text: str
    agent: str
    source_user_id: str = ""  # The requester, if triage chose `agent`. Empty for a correction.
    router_missed_at: float = 0  # The time of the correction, if it overruled the router.


LabelExtractor = Callable[[Iterable[StateChange]], list[TrainingLabel]]


def get_completed_transfers(run: Run) -> list[Transferred]:
    return [attempt for attempt in run.routing.transfer_attempts if attempt.kind == "transferred"]


def is_routing_confirmed(change: StateChange) -> bool:
    """Whether the current agent accepts the request by ending the turn with this change."""
    event = change.entry.event
    return event.kind == "answered" or (event.kind == "stopped" and event.code in ("ESCALATED", "NO_REPLY"))


def derive_triage_label(change: StateChange) -> TrainingLabel | None:
    """Return triage's decision on a run's first request, if `change` confirms it."""
    if not is_routing_confirmed(change):
        return None
    run = change.before
    conversation, participant_ids = run.conversation, run.participants.participant_ids
    if run.ownership.is_handed_back or len(conversation.turn.user_texts) != run.request.message_count:
        return None
    # Triage may have decided from an image or another user's message. The router reads neither.
    if len(participant_ids) != 1 or any(message.files for message in conversation.history):
        return None
    if [transfer.by for transfer in get_completed_transfers(run)] not in TRIAGE_DECISION_PATHS:
        return None
    return TrainingLabel(conversation.turn.question, conversation.agent_name, participant_ids[0])


def extract_triage_labels(changes: Iterable[StateChange]) -> list[TrainingLabel]:
    return next(([label] for label in map(derive_triage_label, changes) if label), [])


def extract_correction_labels(changes: Iterable[StateChange]) -> list[TrainingLabel]:
    """Return the latest correction of each message, unless it was undone or the message was edited or deleted."""
    labels_by_text: dict[str, TrainingLabel] = {}
    prefixes_by_ts: dict[str, str] = {}
    routed_prefixes: set[str] = set()
    deleted_prefixes: set[str] = set()
    for before, entry, _ in changes:
        match entry.event:
            case Transferred(by="router"):
                routed_prefixes.add(before.conversation.turn.question[:MATCH_PREFIX_LENGTH])
            case AgentAssigned(is_undo=True, misrouted_text=str(text)):
                labels_by_text.pop(text, None)
            case AgentAssigned(agent=agent, misrouted_text=str(text)) if text.strip():
                missed_at = entry.timestamp if text[:MATCH_PREFIX_LENGTH] in routed_prefixes else 0
                labels_by_text[text] = TrainingLabel(text, agent, router_missed_at=missed_at)
            case MessageReceived(role="asker", ts=ts, text=text):
                prefixes_by_ts[ts] = text[:MATCH_PREFIX_LENGTH]
            case Edited(id=ts, text=new_text) if ts in prefixes_by_ts:
                prefix = prefixes_by_ts[ts]
                labels_by_text = {text: label for text, label in labels_by_text.items() if prefix not in text}
                if new_text is None and prefix:  # A correction may arrive after the deletion.
                    deleted_prefixes.add(prefix)
                prefixes_by_ts[ts] = (new_text or prefix)[:MATCH_PREFIX_LENGTH]
    return [label for text, label in labels_by_text.items() if not any(prefix in text for prefix in deleted_prefixes)]


def extract_labels_from_log(run_id: str, entries: list[bytes], extract_labels: LabelExtractor) -> list[TrainingLabel]:
    try:
        return extract_labels(replay_log(run_id, entries))
    except Exception as error:  # One corrupt log must not stop training in every worker.
        log.error("lesson_unreadable", run=run_id, error=describe_error(error))
        return []

"""Describes one event of a run for its trace."""

from bot.analytics import phrase_keys
from bot.desk.desk import Desk
from bot.runs import events as desk_events
from bot.runs import outbox
from bot.runs.events import Event
from bot.runs.phrase_keys import CAUSE_PHRASE_KEYS
from bot.runs.state import Run
from bot.runs.unit_of_work import StateChange
from bot.text.truncation import truncate_text
from handoff import events as ev
from handoff.messages import format_transcript, pair_tool_results

MAX_QUOTED_TRANSFER_MESSAGES = 6


def get_actor_id(event: Event) -> str:
    """Return the user who caused `event` through a control, or an empty string."""
    match event:
        case (
            desk_events.OwnerChanged()
            | desk_events.AgentAssigned()
            | desk_events.QueueChanged()
            | desk_events.PriorityChanged()
            | desk_events.Snoozed()
        ):
            return event.actor_id
        case ev.Decided():
            return event.by
    return ""


def describe_event(event: Event, change: StateChange, desk: Desk) -> list[str]:
    """Return the title and then the details, or an empty list for an event that the trace omits."""
    format_phrase = desk.format_phrase
    match event:
        case desk_events.MessageReceived():
            return [format_phrase(phrase_keys.AUTHOR_PHRASE_KEYS[event.role]), f"{event.author.name}: {event.text}"]
        case desk_events.OwnerChanged():
            return [format_phrase(phrase_keys.TRANSITION_PHRASE_KEYS[event.transition])]
        case desk_events.CardRaised():
            return [
                format_phrase("trace_carded", cause=desk.format_phrase(CAUSE_PHRASE_KEYS[event.cause])),
                event.reason,
            ]
        case desk_events.QueueChanged():
            return [format_phrase("trace_queue_changed", queue=desk.get_queue_display_name(event.queue_name))]
        case desk_events.PriorityChanged():
            return [format_phrase("trace_priority_changed", priority=event.priority)]
        case desk_events.SlaAlerted(is_breach=True):
            return [format_phrase("trace_sla_breached")]
        case desk_events.Snoozed():
            return [format_phrase("trace_snoozed")]
        case desk_events.AgentAssigned(is_undo=True):
            return [format_phrase("outcome_undone")]
        case desk_events.AgentAssigned():
            phrase_key = "trace_assigned" if event.misrouted_text is None else "trace_corrected"
            return [format_phrase(phrase_key, team=desk.get_display_name(event.agent))]
        case desk_events.AnswerRated():
            return [format_phrase("trace_helped" if event.is_helpful else "trace_not_helped")]
        case desk_events.ReminderSent():
            return [format_phrase("trace_reminded")]
        case desk_events.RunIdled():
            return [format_phrase("trace_went_quiet")]
        case desk_events.OutboxItemSent() | desk_events.OutboxItemDropped():
            return _describe_delivery(event, change.before, desk)
        case ev.Edited():
            return [format_phrase("trace_deleted" if event.text is None else "trace_edited"), event.text or ""]
        case ev.Admitted() if event.retrieval:
            titles = " · ".join(source.title or source.name for source in event.retrieval.sources)
            phrase_key = phrase_keys.COVERAGE_PHRASE_KEYS[event.retrieval.coverage]
            summary = format_phrase(phrase_key, titles=titles or format_phrase("trace_no_new_passage"))
            return [format_phrase("trace_searched", team=desk.get_display_name(event.agent)), summary, event.recalled]
        case desk_events.StepDiscarded():
            return [format_phrase("trace_discarded", team=desk.get_display_name(event.agent), **_format_tokens(event))]
        case ev.Stepped():
            tokens = _format_tokens(event)
            title = format_phrase(
                "trace_stepped", team=desk.get_display_name(event.agent), seconds=f"{event.seconds:.1f}", **tokens
            )
            return [title, event.text, *(f"{call.name} {call.arguments}" for call in event.calls)]
        case ev.ToolReturned() if event.failed:  # The model may have invented the name, so it is not in the title.
            return [format_phrase("trace_tool_failed"), f"{event.name}: {event.output}"]
        case ev.ToolReturned() if not event.is_internal:
            return [format_phrase("trace_tool_returned", name=event.name), event.output]
        case ev.Corrected():
            return [format_phrase("trace_sent_back", team=desk.get_display_name(event.agent)), event.advice]
        case ev.Decided():
            return [format_phrase("trace_approved" if event.approved else "trace_denied")]
        case ev.Transferred():
            return _describe_transfer(event, change, desk)
        case ev.Refused():
            teams = {"source": desk.get_display_name(event.from_agent), "target": desk.get_display_name(event.to_agent)}
            reason = event.reason and format_phrase("trace_reason", text=event.reason)
            return [format_phrase("trace_refused", rule=event.rule, **teams), reason, event.advice]
        case ev.Answered():
            phrase_key = "trace_declined" if event.refusal else "trace_answered"
            return [format_phrase(phrase_key, team=desk.get_display_name(event.agent)), event.refusal or "", event.text]
        case ev.Stopped():
            code = desk.phrases[key] if (key := phrase_keys.STOP_PHRASE_KEYS.get(event.code)) else event.code
            return [format_phrase("trace_stopped", code=code), event.reason, event.draft]
        case ev.Delegated() if description := describe_event(event.event, change, desk):
            return [format_phrase("trace_delegated", step=description[0]), *description[1:]]
    return []


def _format_tokens(step: ev.Stepped | desk_events.StepDiscarded) -> dict[str, str]:
    return {"input_tokens": f"{step.input_tokens:,}", "output_tokens": f"{step.output_tokens:,}"}


def _describe_delivery(
    event: desk_events.OutboxItemSent | desk_events.OutboxItemDropped, run: Run, desk: Desk
) -> list[str]:
    item = run.find_outbox_item(event.item_id)
    if isinstance(item, outbox.Page):
        sent_key, dropped_key = "trace_page_sent", "trace_page_dropped"
    elif isinstance(item, outbox.Answer) and item.is_last_part:
        sent_key, dropped_key = "trace_answer_sent", "trace_answer_dropped"
    else:
        return []
    return [desk.format_phrase(sent_key) if event.kind == "sent" else desk.format_phrase(dropped_key, why=event.reason)]


def _describe_transfer(event: ev.Transferred, change: StateChange, desk: Desk) -> list[str]:
    target, old_history = event.to_agent, change.before.conversation.history
    visible_before = {
        (message.role, message.id, message.text) for message in old_history if target in message.visible_to
    }
    transferred_messages = [
        message
        for message in change.after.conversation.get_visible_messages()
        if not message.is_internal and (message.role, message.id, message.text) not in visible_before
    ]
    title = desk.format_phrase(
        "trace_transferred" if event.filtered_history is None else "trace_filtered",
        source=desk.get_display_name(event.from_agent),
        target=desk.get_display_name(target),
        who=desk.format_phrase(phrase_keys.DECIDER_PHRASE_KEYS[event.by]),
        crossed=len(transferred_messages),
        messages=len(pair_tool_results([message for message in old_history if not message.is_internal])),
    )
    staff_only_texts = [text for text in (event.reason, event.brief.summary) if text and text not in event.note]
    return [
        title,
        desk.format_phrase("reason_router") if event.by == "router" else "",
        *(
            desk.format_phrase("trace_crossed", text=truncate_text(format_transcript([message]), 300))
            for message in transferred_messages[-MAX_QUOTED_TRANSFER_MESSAGES:]
        ),
        event.note and desk.format_phrase("trace_note", text=event.note),
        *(desk.format_phrase("trace_withheld", text=text) for text in staff_only_texts),
    ]

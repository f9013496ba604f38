"""Builds what the receiver of a transfer reads: the filtered history, and a note with the reason or the brief."""

import re
from collections.abc import Sequence
from typing import Any

from handoff.agents import Handoff
from handoff.edits import TRANSCRIPT_HEADING
from handoff.events import Brief, Transferred
from handoff.filters import FilterContext
from handoff.messages import FrozenModel, Message, collect_source_ids, format_transcript, pair_tool_results
from handoff.state import State
from handoff.team import Team
from handoff.tools import Context, invoke_callback


class TransferArguments(FrozenModel, coerce_numbers_to_str=True):
    """A transfer call's arguments. All are optional, so that a weak model's call without arguments still succeeds."""

    reason: str | None = None
    summary: str | None = None
    artifact_ids: list[str] | None = None
    policy_quotes: list[str] | None = None


async def build_transfer_context(
    team: Team, ctx: Context[Any], edge: Handoff | None, transfer: Transferred, arguments: TransferArguments
) -> Transferred:
    state, history = ctx.state, (edge and edge.history) or team.history
    brief = _validate_brief(arguments, state.get_visible_messages()) if history == "brief" else Brief()
    reason, visible_brief, filtered_history = transfer.reason, brief, None

    if context_filter := (edge and edge.context_filter) or team.context_filter:
        original_messages = _get_transferable_history(state)
        filter_context = FilterContext(state.run_id, transfer.from_agent, transfer.to_agent, reason, ctx.app)
        filtered_messages = pair_tool_results(
            await invoke_callback(context_filter, list(original_messages), filter_context, source="A filter")
        )
        if filtered_messages != original_messages:
            filtered_history = _prepare_filtered_history(filtered_messages, original_messages, state.scope)
            reason = ""
            visible_brief = _validate_brief(
                TransferArguments(**brief.model_dump(exclude={"summary"})), filtered_history
            )

    action = "sent this back as not theirs" if transfer.by == "wrong_team" else "transferred this conversation to you"
    lines = [
        f"{transfer.from_agent} {action}." if transfer.by != "router" else "",
        reason and f"Reason: {reason}",
        visible_brief.summary and f"Summary: {visible_brief.summary}",
        f"Ids: {', '.join(visible_brief.artifact_ids)}" if visible_brief.artifact_ids else "",
        *(f"Policy: {quote}" for quote in visible_brief.policy_quotes),
    ]
    if history == "nested":
        messages = _get_transferable_history(state) if filtered_history is None else filtered_history
        lines.append(TRANSCRIPT_HEADING + format_transcript(messages))
    reentry = transfer.to_agent in state.past_agents and transfer.by == "model"
    note = "\n".join(filter(None, lines))
    return transfer.but(
        history=history,
        brief=brief,
        filtered_history=filtered_history,
        note=note,
        reentry=reentry,
        is_filtered=bool(context_filter),
    )


def _get_transferable_history(state: State) -> list[Message]:
    """The history without internal messages and reasoning, which could paraphrase text that a filter removes."""
    return pair_tool_results(
        [
            message.but(provider_data=None) if message.provider_data else message
            for message in state.scoped_history
            if not message.is_internal
        ]
    )


def _prepare_filtered_history(
    filtered_messages: list[Message], original_messages: list[Message], scope: str
) -> tuple[Message, ...]:
    """Keep text that the filter removed from returning through an edit, or through an unchanged call's arguments."""
    original_texts = {(message.id, message.text) for message in original_messages}
    has_rewritten_text = any((message.id, message.text) not in original_texts for message in filtered_messages)
    unchanged_calls = {call for message in original_messages for call in message.calls} if has_rewritten_text else set()

    def get_source_ids(message: Message) -> tuple[str, ...]:
        if not message.visible_to:  # Created by the filter, so it may quote any input message.
            return collect_source_ids([message] if message.id and message.role != "tool" else original_messages)
        return message.source_ids if (message.id, message.text) in original_texts else collect_source_ids([message])

    return tuple(
        message.but(
            visible_to=(),
            source_ids=get_source_ids(message),
            pending_guard_agents=(),
            scope=message.scope if message.visible_to else scope,  # A new message may quote scoped ones.
            id=message.id if message.role == "tool" or (message.id, message.text) in original_texts else "",
            calls=tuple(call.but(arguments="{}") if call in unchanged_calls else call for call in message.calls),
        )
        for message in filtered_messages
    )


def _validate_brief(arguments: TransferArguments, source: Sequence[Message]) -> Brief:
    """The brief, without each id and quote that `source` does not hold."""
    # The model's own calls, and the errors that quote them, are no evidence that a value exists.
    text = "\n".join(
        message.text for message in source if not message.calls and not (message.is_internal and message.role == "tool")
    )

    def occurs_in_source(value: str) -> bool:  # As whole words: INV-119 does not occur in INV-1190.
        return bool(value.strip() and re.search(rf"(?<![a-zA-Z0-9]){re.escape(value)}(?![a-zA-Z0-9])", text))

    ids, quotes = (
        tuple(filter(occurs_in_source, values or ())) for values in (arguments.artifact_ids, arguments.policy_quotes)
    )
    return Brief(summary=arguments.summary or "", artifact_ids=ids, policy_quotes=quotes)

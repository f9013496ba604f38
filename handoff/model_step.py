"""Makes one model call, and checks an answer before it is yielded."""

import re
import time
from typing import Any

from pydantic import ValidationError

from handoff import events as ev
from handoff.agents import Agent
from handoff.delegation import TurnFunction, get_delegate_result, run_delegate
from handoff.errors import format_validation_error
from handoff.guards import evaluate_guards
from handoff.markup import TOOL_CALL_MARKUP_PATTERN, DeltaFilter, strip_code_fence
from handoff.messages import count_messages_to_trim, format_transcript
from handoff.models import ModelError, Reply, Request, stream_reply
from handoff.state import State
from handoff.team import Team
from handoff.tools import Context

MIN_RESULT_LENGTH = 2_000  # A context overflow cuts no tool result to fewer characters.
UNPARSED_CALL_REASON = "a tool call written as text"
REVIEW_PROMPT = "Check the draft against the standard. Reply PASS if it meets it; otherwise say only what must change."
REVIEW_PASSED_PATTERN = re.compile(
    r"[\s*]*(PASS\b(?!.*\b(?i:but|if|except|once)\b)|(?i:pass)[*.! ]*\r?$)", re.MULTILINE
)


async def run_model_step(
    team: Team, ctx: Context[Any], agent: Agent, take_turn: TurnFunction, is_streamed: bool
) -> ev.StreamEvents:
    state, tools = ctx.state, [spec for spec, _ in team.get_available_tools(ctx).values()]
    request = Request(
        agent.name, await agent.build_prompt(ctx), state.get_visible_messages(), tools, agent.output_schema
    )
    model, started_at = team.resolve_model(agent), time.monotonic()
    try:
        # An answer that must pass a check is not streamed: `run_stream` yields its text once it has passed.
        if is_streamed and not (agent.output_guards or agent.reviewer or agent.output_type):
            delta_filter = DeltaFilter()
            async for item in stream_reply(model, request):
                if isinstance(item, Reply):
                    reply = item
                elif text := delta_filter.filter_delta(item):
                    yield ev.TextDelta(agent=agent.name, text=text)
        else:
            reply = await (team.call_model(model, request, ctx) if team.call_model else model.step(request))
    except ModelError as error:
        if error.kind != "too_long" or not (trimmed := _shorten_history(team, state)):
            raise
        yield trimmed
        return
    usable_calls = () if reply.is_truncated or reply.refusal else reply.calls
    # Models repeat and omit call ids, so the run assigns its own.
    calls = tuple([call.but(id=f"call_{number}") for number, call in enumerate(usable_calls, state.call_count + 1)])
    stepped = ev.Stepped(
        agent=agent.name,
        text=reply.text if calls else "",
        calls=calls,
        provider_data=reply.provider_data if calls else None,
        input_tokens=reply.input_tokens,
        output_tokens=reply.output_tokens,
        seconds=round(time.monotonic() - started_at, 3),
        model=reply.model,
        cached_input_tokens=reply.cached_input_tokens,
    )
    yield stepped
    if calls:
        return
    text, unusable_reason = reply.text.strip(), _get_unusable_reason(reply)
    if not unusable_reason:
        text = strip_code_fence(text) if agent.output_type else text
        answer = ev.Answered(agent=agent.name, text=text, refusal=reply.refusal, provider_data=reply.provider_data)
        answer_ctx = ctx.apply_event(stepped) if agent.reviewer else ctx
        async for event in finalize_answer(team, answer_ctx, agent, answer, take_turn):
            yield event
    elif "unusable" in state.turn.correction_reasons:
        draft = "" if unusable_reason == UNPARSED_CALL_REASON else text
        yield ev.Stopped(code="NO_USABLE_REPLY", reason=f"The model's reply was {unusable_reason} again.", draft=draft)
    else:
        is_unparsed_call = unusable_reason == UNPARSED_CALL_REASON
        advice = "Use the tool-calling interface, or answer." if is_unparsed_call else "Answer briefly."
        yield ev.Corrected(agent=agent.name, fault="unusable", advice=f"Your reply was {unusable_reason}. {advice}")


def _get_unusable_reason(reply: Reply) -> str | None:
    """Why a reply without calls cannot be the answer."""
    if reply.refusal:
        return None
    if TOOL_CALL_MARKUP_PATTERN.search(reply.text):
        return UNPARSED_CALL_REASON
    return "cut off" if reply.is_truncated else None if reply.text.strip() else "empty"


def _shorten_history(team: Team, state: State) -> ev.Trimmed | None:
    """After a context overflow, cut long tool results first, and only then drop the oldest messages."""
    max_result_length = max(
        (len(message.text) for message in state.get_visible_messages() if message.role == "tool"), default=0
    )
    if max_result_length > MIN_RESULT_LENGTH:
        return ev.Trimmed(count=0, max_result_length=max(max_result_length // 4, MIN_RESULT_LENGTH))
    count = count_messages_to_trim(state.history, len(state.history) - 1, team.max_characters)
    return ev.Trimmed(count=count) if count else None


def _validate_output(state: State, agent: Agent, answer: ev.Answered) -> ev.Corrected | ev.Stopped | None:
    if agent.output_type and not answer.refusal:
        try:
            agent.output_type.model_validate_json(answer.text)
        except ValidationError as error:
            errors = format_validation_error(error, "answer")
            if "output" in state.turn.correction_reasons:
                return ev.Stopped(code="INVALID_OUTPUT", reason=errors, draft=answer.text)
            advice = f"Your answer was not sent:\n{answer.text}\n\nSend JSON that matches the schema. Errors: {errors}"
            return ev.Corrected(agent=agent.name, fault="output", advice=advice)
    return None


async def finalize_answer(
    team: Team, ctx: Context[Any], agent: Agent, answer: ev.Answered, take_turn: TurnFunction
) -> ev.Events:
    """Yield `answer` if it matches `output_type` and passes the output guards and the reviewer."""
    if rejection := _validate_output(ctx.state, agent, answer):
        yield rejection
        return
    if violation := await evaluate_guards(agent.output_guards, answer.text, ctx):
        yield ev.Stopped(
            code="OUTPUT_GUARD_TRIPPED", reason=violation.reason, guard_code=violation.code, draft=answer.text
        )
        return
    if answer.refusal or not agent.reviewer:
        yield answer
        return
    task = (
        f"{REVIEW_PROMPT}\n\n{agent.review_criteria}\n\nConversation:\n"
        f"{format_transcript(ctx.state.get_visible_messages())}\n\nDraft:\n{answer.text}"
    )
    # An interrupted review restarts from the beginning, so it gets only idempotent tools.
    async for last_event in run_delegate(team, ctx, agent.reviewer, task, take_turn, idempotent_only=True):
        yield last_event
    review = get_delegate_result(last_event.event)
    if isinstance(review, ev.Stopped):
        yield review.but(draft=answer.text)
    elif REVIEW_PASSED_PATTERN.match(review):
        yield answer
    elif "review" in ctx.state.turn.correction_reasons:
        yield ev.Stopped(code="REVIEW_FAILED", reason=review, draft=answer.text)
    else:
        advice = f"Your draft was not sent:\n{answer.text}\n\nRevise it. The reviewer says: {review}"
        yield ev.Corrected(agent=agent.name, fault="review", advice=advice)

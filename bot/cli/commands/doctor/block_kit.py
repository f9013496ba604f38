"""Has Slack validate messages and views that are rendered with this desk's names and phrases. Nothing is posted."""

import json
import time
from collections.abc import Iterator
from typing import Literal

from bot.cli.commands.doctor.context import DoctorContext, Findings
from bot.desk.desk import Desk
from bot.desk.users import User
from bot.runs import transitions
from bot.runs.handlers import messages
from bot.runs.inbox import Action, ControlPayload, EnrichedMessage, InboundMessage
from bot.runs.outbox import Answer
from bot.runs.reducers import create_empty_run
from bot.runs.unit_of_work import UnitOfWork
from bot.slack.client import Json, SlackError
from bot.slack.views import cards, forms, replies
from bot.slack.workspace import Workspace


async def check_block_kit(context: DoctorContext) -> Findings:
    if not (context.desk and context.workspace):
        return
    accepted_labels = []
    async with context.open_slack_client() as slack_client:
        for label, kind, payload in _render_samples(context.desk, context.workspace):
            try:
                await slack_client.call_with_retry("blocks.validate", 5, **{kind: json.dumps(payload)})
            except SlackError as error:
                if error.is_transient or error.code == "unknown_method":
                    yield "note", f"Slack did not validate {label} ({error.code})."
                else:
                    yield "FAIL", f"Slack rejects {label} ({error.code}). Check the desk's `phrases` and names."
            else:
                accepted_labels.append(label)
    if accepted_labels:
        yield "ok", f"blocks.validate accepts {', '.join(accepted_labels)}."


def _render_samples(desk: Desk, workspace: Workspace) -> Iterator[tuple[str, Literal["message", "view"], Json]]:
    now = time.time()
    channel_id, ts = workspace.support_channel_id, f"{now:.6f}"
    requester = User(id=workspace.bot_user_id, name="Doctor", audience="members")
    message = InboundMessage(
        channel_id=channel_id, ts=ts, thread_ts=ts, channel_kind="dm", user_id=requester.id, text="A sample request."
    )
    unit_of_work = UnitOfWork(desk, create_empty_run(f"{channel_id}:{ts}"), now, lambda: "doctor")
    messages.open_run(unit_of_work, EnrichedMessage(message, requester), is_private=True, thread_history=[])
    messages.handle_message(unit_of_work, EnrichedMessage(message, requester))

    answer = Answer(agent=desk.config.start, text="A **sample** answer.", covered_message_count=1)
    yield "an answer", "message", replies.render_answer(unit_of_work.run, answer, desk, use_markdown=True)
    transitions.escalate_failure(unit_of_work, "A sample reason.")
    run = unit_of_work.run
    yield "a card", "message", cards.render_card(run, run.escalation.cards[-1], desk, workspace, now)
    yield "the reply form", "view", forms.render_form(Action.REPLY, ControlPayload(run_id=run.id), run, desk)

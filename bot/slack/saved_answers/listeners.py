"""Drafts, approves, lists, edits and removes saved answers, for the members of each answer's queue."""

import asyncio
import hashlib
from contextlib import suppress

from pydantic import BaseModel
from slack_bolt.async_app import AsyncAck, AsyncApp

from bot.desk.desk import ALL_AUDIENCES
from bot.engine.repository import fetch_run
from bot.logs import describe_error, log
from bot.runs.state import Run
from bot.slack.client import Json, SlackError
from bot.slack.listeners import SlackListeners
from bot.slack.listeners.commands import Command, Subcommand
from bot.slack.listeners.context import ListenerContext
from bot.slack.saved_answers.drafts import draft_answer
from bot.slack.views import saved_answers as views
from bot.store.saved_answers import MAX_ANSWER_COUNT, SavedAnswer, SavedAnswerStore
from bot.tasks import cancel_tasks


class FormPayload(BaseModel):
    answer_id: str
    run_id: str = ""  # Set for a new answer, and empty for an edit.


class SavedAnswerListeners:
    def __init__(self, context: SlackListeners) -> None:
        self._context = context
        self._desk = context.desk
        self._answer_store = SavedAnswerStore(context.store)
        self._draft_tasks: set[asyncio.Task[None]] = set()

    def register_listeners(self, app: AsyncApp) -> None:
        app.action(views.SAVE_ACTION_ID)(self._handle_save_click)
        app.action(views.EDIT_ACTION_ID)(self._handle_edit_click)
        app.action(views.REMOVE_ACTION_ID)(self._handle_remove_click)
        app.view(views.FORM_CALLBACK_ID)(self._handle_form_submission)
        self._context.subcommands["knowledge"] = Subcommand(self._list_answers)

    async def cancel_drafts(self) -> None:
        await cancel_tasks(*self._draft_tasks)

    async def _handle_save_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        run = await fetch_run(self._context.store, action["value"])
        blank_answer = _build_blank_answer(run) if run else None
        saved_answer = await self._answer_store.read_answer(blank_answer.id) if blank_answer else None
        if not await self._authorize_click(body, saved_answer or blank_answer):
            return
        if saved_answer:
            await self._open_edit_form(body, saved_answer)
        elif run and blank_answer:
            view = await self._open_view(body, views.render_drafting_notice(self._desk))
            # Slack needs its acknowledgement within 3 s, and gets it only when this listener returns.
            task = asyncio.create_task(self._show_draft(run, blank_answer, view["id"]))
            self._draft_tasks.add(task)
            task.add_done_callback(self._draft_tasks.discard)

    async def _handle_edit_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        answer = await self._answer_store.read_answer(action["value"])
        if await self._authorize_click(body, answer) and answer:
            await self._open_edit_form(body, answer)

    async def _handle_remove_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        if await self._authorize_click(body, await self._answer_store.read_answer(action["value"])):
            await self._answer_store.delete_answer(action["value"])
            log.info("answer_removed", answer=action["value"], user=body["user"]["id"])
            await self._context.post_ephemeral_phrase(body["channel"]["id"], body["user"]["id"], "saved_answer_removed")

    async def _handle_form_submission(self, ack: AsyncAck, body: Json, view: Json) -> None:
        context, user_id = self._context, body["user"]["id"]
        payload = FormPayload.model_validate_json(view["private_metadata"])
        texts = {
            block_id: (view["state"]["values"][block_id][views.INPUT_ACTION_ID].get("value") or "").strip()
            for block_id in ("question", "answer")
        }
        answer = await self._answer_store.read_answer(payload.answer_id)
        errors = {block_id: "saved_answer_blank" for block_id, text in texts.items() if not text}
        if not answer and payload.run_id and (run := await fetch_run(context.store, payload.run_id)):
            answer = _build_blank_answer(run)
            if await self._answer_store.count_answers() >= MAX_ANSWER_COUNT:
                errors["answer"] = "saved_answer_limit"
        if phrase_key := await self._find_refusal(user_id, answer):
            errors["answer"] = phrase_key
        if errors or not answer:
            messages = {key: self._desk.format_phrase(error, limit=MAX_ANSWER_COUNT) for key, error in errors.items()}
            await ack(response_action="errors", errors=messages)
            return
        approval = {"id": payload.answer_id, "approved_by": user_id, "saved_at": context.store.clock()}
        await self._answer_store.write_answer(answer.model_copy(update={**texts, **approval}))
        log.info("answer_saved", answer=payload.answer_id, user=user_id)
        await ack()
        channel_id = context.workspace.get_queue_channel_id(answer.queue)
        await context.post_ephemeral_phrase(channel_id, user_id, "saved_answer_saved")

    async def _list_answers(self, context: ListenerContext, command: Command) -> Json:
        queue_names, words = await context.fetch_user_queues(command.user_id), command.arguments.casefold().split()
        answers = [
            answer
            for answer in await self._answer_store.list_answers()
            if answer.queue in queue_names
            and all(word in f"{answer.question} {answer.answer}".casefold() for word in words)
        ]
        return views.render_answer_list(self._desk, answers)

    async def _show_draft(self, run: Run, blank_answer: SavedAnswer, view_id: str) -> None:
        try:
            users = await asyncio.gather(*map(self._context.directory.fetch_user, run.participants.participant_ids))
            names = {run.requester.name, *dict(run.participants.author_names).values(), *(user.name for user in users)}
            draft = await draft_answer(run, self._desk, names, self._context.record_draft_usage)
            payload = FormPayload(answer_id=blank_answer.id, run_id=run.id).model_dump_json()
            form = views.render_answer_form(self._desk, blank_answer.model_copy(update=draft._asdict()), payload)
            with suppress(SlackError):  # The user may have closed the view.
                await self._context.slack_client.call_with_retry("views.update", view_id=view_id, view=form)
        except Exception as error:
            log.error("answer_draft_failed", run=run.id, error=describe_error(error))

    async def _authorize_click(self, body: Json, answer: SavedAnswer | None) -> bool:
        """Tell the user why, if the click is refused."""
        if phrase_key := await self._find_refusal(body["user"]["id"], answer):
            await self._context.post_ephemeral_phrase(body["channel"]["id"], body["user"]["id"], phrase_key)
        return not phrase_key

    async def _find_refusal(self, user_id: str, answer: SavedAnswer | None) -> str | None:
        if answer is None:
            return "saved_answer_gone"
        return None if answer.queue in await self._context.fetch_user_queues(user_id) else "saved_answer_forbidden"

    async def _open_edit_form(self, body: Json, answer: SavedAnswer) -> None:
        payload = FormPayload(answer_id=answer.id).model_dump_json()
        await self._open_view(body, views.render_answer_form(self._desk, answer, payload))

    async def _open_view(self, body: Json, view: Json) -> Json:
        response = await self._context.slack_client.call_once("views.open", trigger_id=body["trigger_id"], view=view)
        return dict(response["view"])


def _build_blank_answer(run: Run) -> SavedAnswer | None:
    """Return None if the run is no longer eligible. Each of a run's cards can save one answer."""
    if not views.can_save_answer(run):
        return None
    digest = hashlib.sha256(f"{run.id} {run.escalation.cards[-1].number}".encode()).hexdigest()
    return SavedAnswer(
        id=f"saved/{digest[:12]}",
        queue=run.queue.name,
        agent=run.next_agent,
        is_private=run.queue.is_private,
        # Staff wrote it for this thread's readers, so no less trusted audience gets it.
        audiences=tuple(ALL_AUDIENCES[: ALL_AUDIENCES.index(run.participants.audience) + 1]),
        run_id=run.id,
        requester_ids=tuple(dict.fromkeys([run.requester.id, run.acting_user.id])),
    )

"""Opens forms, and converts their submissions to interactions."""

from dataclasses import dataclass

from slack_bolt.async_app import AsyncAck

from bot.engine.reply_drafts import draft_staff_reply
from bot.engine.repository import fetch_run
from bot.runs.inbox import Action, ControlPayload, Interaction
from bot.runs.state import Run
from bot.slack.client import Json, SlackError
from bot.slack.files import parse_file
from bot.slack.listeners.context import ListenerContext
from bot.slack.listeners.home import HomeListeners
from bot.slack.views import forms

VIEW_UPDATE_TIMEOUT_SECONDS = 10


@dataclass
class FormListeners:
    context: ListenerContext

    async def open_form(self, interaction: Interaction, trigger_id: str, requests_draft: bool) -> None:
        context, payload = self.context, interaction.payload.but(channel_id=interaction.channel_id)
        run = await fetch_run(context.store, payload.run_id)
        if run is None or not (payload.call_id or payload.queue_name == run.queue.name):
            error = "out_of_date" if run else "thread_gone"
            await context.post_ephemeral_phrase(interaction.channel_id, interaction.user.id, error)
        elif requests_draft:  # `trigger_id` expires after 3 s, which is too soon for a model call.
            view = forms.render_draft_placeholder(context.desk)
            response = await context.slack_client.call_once("views.open", trigger_id=trigger_id, view=view)
            context.start_background_task(self._fill_draft(run, payload, response["view"]["id"]))
        else:
            view = forms.render_form(interaction.action, payload, run, context.desk)
            await context.slack_client.call_once("views.open", trigger_id=trigger_id, view=view)

    async def handle_form_submission(self, ack: AsyncAck, body: Json, view: Json) -> None:
        context, user_id = self.context, body["user"]["id"]
        payload = ControlPayload.model_validate_json(view["private_metadata"])
        inputs = {block_id: state[forms.INPUT_ACTION_ID] for block_id, state in view["state"]["values"].items()}
        interaction = Interaction(
            action=view["callback_id"],
            user=await context.directory.fetch_user(user_id),
            payload=payload,
            channel_id=payload.channel_id or context.workspace.support_channel_id,  # Empty in format 1.
            selected_value=_get_selected_value(inputs.get("choice", {})),
            text=_join_text_inputs(inputs),
            files=tuple(map(parse_file, inputs.get("files", {}).get("files") or ())),
            until=inputs.get("until", {}).get("selected_date_time"),
            shared_content=_get_selected_value(inputs.get("shared_content", {})) or "nothing",
        )
        error = await context.get_authorization_error(interaction) or self._get_input_error(interaction, inputs)
        if not error and not await context.enqueue_interaction(interaction, view["id"]):
            error = "thread_gone"
        if error:
            first_input_id = next(block["block_id"] for block in view["blocks"] if block["type"] == "input")
            block_id = "note" if error == "form_blank_note" else first_input_id
            await ack(response_action="errors", errors={block_id: context.desk.format_phrase(error)})
        else:
            await ack()
            HomeListeners(context).schedule_refresh(user_id, [payload.run_id])

    def _get_input_error(self, interaction: Interaction, inputs: dict[str, Json]) -> str | None:
        if interaction.action in forms.REPLY_ACTIONS and not (interaction.text or interaction.files):
            return "form_blank"
        if interaction.action is Action.DENY and not interaction.text:
            return "form_blank_reason"
        if "shared_content" in inputs and interaction.shared_content == "nothing" and not interaction.text:
            return "form_blank_note"
        if interaction.until is not None and interaction.until <= self.context.store.clock():
            return "snooze_in_past"
        return None

    async def _fill_draft(self, run: Run, payload: ControlPayload, view_id: str) -> None:
        desk, slack_client = self.context.desk, self.context.slack_client
        draft = await draft_staff_reply(run, desk, self.context.record_draft_usage)
        view = forms.render_drafted_reply_form(payload, desk, draft)
        try:
            await slack_client.call_with_retry("views.update", VIEW_UPDATE_TIMEOUT_SECONDS, view_id=view_id, view=view)
        except SlackError as error:
            if error.code != "not_found":  # The user closed the form.
                raise


def _get_selected_value(state: Json) -> str:
    return str(state.get("selected_user") or (state.get("selected_option") or {}).get("value", ""))


def _join_text_inputs(inputs: dict[str, Json]) -> str:
    block_ids = sorted(inputs, key=lambda block_id: (len(block_id), block_id))  # reply_9 precedes reply_10.
    return "".join(inputs[block_id].get("value") or "" for block_id in block_ids).strip()

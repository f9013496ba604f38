"""Listeners for buttons and menus."""

from dataclasses import dataclass
from typing import NamedTuple

from slack_bolt.async_app import AsyncAck

from bot.desk.users import User
from bot.runs.inbox import REQUESTER_ACTIONS, Action, ControlPayload, Interaction
from bot.slack.client import Json
from bot.slack.listeners.context import ListenerContext
from bot.slack.listeners.forms import FormListeners
from bot.slack.listeners.home import HomeListeners
from bot.slack.views.blocks import format_mrkdwn_phrase
from bot.slack.views.card_controls import DRAFT_REPLY_ITEM, MENU_ACTION_ID, MENU_ITEM_PREFIX
from bot.slack.views.forms import REPLY_ACTIONS

# These record only the user's id, so they need no users.info call.
UNATTRIBUTED_ACTIONS = (Action.TAKE_OVER, Action.HAND_BACK, Action.HAND_TO, Action.PASS, Action.RESOLVE, Action.DROP)


class Selection(NamedTuple):
    action: Action
    value: str = ""
    opens_form: bool = False
    requests_draft: bool = False


@dataclass
class InteractionListeners:
    context: ListenerContext

    async def handle_block_action(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        context, user_id = self.context, body["user"]["id"]
        payload = ControlPayload.model_validate_json(action.get("value") or action["block_id"])
        selection = _parse_selection(action, payload)
        interaction = Interaction(
            action=selection.action,
            user=User(id=user_id, name=user_id),
            payload=payload,
            # A click in Home has no channel.
            channel_id=body.get("channel", {}).get("id") or context.workspace.get_queue_channel_id(payload.queue_name),
            selected_value=selection.value,
        )
        if interaction.action in REQUESTER_ACTIONS:
            await context.enqueue_interaction(interaction, action["action_ts"])  # The run's handler authorizes these.
        elif error := await context.get_authorization_error(interaction):
            await context.post_ephemeral_phrase(interaction.channel_id, user_id, error)
        elif selection.opens_form:
            await FormListeners(context).open_form(interaction, body["trigger_id"], selection.requests_draft)
        else:
            await self._enqueue_staff_action(interaction, action["action_ts"], body["container"].get("message_ts"))

    async def _enqueue_staff_action(self, interaction: Interaction, action_ts: str, message_ts: str | None) -> None:
        context, user_id = self.context, interaction.user.id
        if interaction.action not in UNATTRIBUTED_ACTIONS:
            interaction = interaction.but(user=await context.directory.fetch_user(user_id))
        if interaction.action is Action.APPROVE and not interaction.payload.call_id:
            member_ids = await context.directory.fetch_member_ids(interaction.channel_id)
            interaction = interaction.but(is_only_staff_member=await self._are_all_bots(member_ids - {user_id}))
        if not await context.enqueue_interaction(interaction, action_ts) and message_ts:
            # The run was erased, so nothing else would remove these buttons.
            text, channel_id = format_mrkdwn_phrase(context.desk, "thread_gone"), interaction.channel_id
            await context.slack_client.call_once("chat.update", channel=channel_id, ts=message_ts, text=text, blocks=[])
        HomeListeners(context).schedule_refresh(user_id, [interaction.payload.run_id], is_displayed=not message_ts)

    async def _are_all_bots(self, user_ids: frozenset[str]) -> bool:
        for user_id in user_ids:
            if not (await self.context.directory.fetch_user(user_id)).is_bot:
                return False
        return True


def _parse_selection(element: Json, payload: ControlPayload) -> Selection:
    """An `action_id` may end in ":N", because the ids in one block must differ."""
    action_id = element["action_id"].partition(":")[0]
    value = element.get("selected_user") or (element.get("selected_option") or {}).get("value", "")
    if action_id == MENU_ACTION_ID:
        return _parse_menu_selection(value)
    action = Action(action_id)
    if action is Action.CHOOSE_QUEUE:
        return Selection(action, payload.queue_name)
    is_approver_denial = action is Action.DENY and bool(payload.call_id)
    return Selection(action, value, opens_form=action in REPLY_ACTIONS or is_approver_denial)


def _parse_menu_selection(value: str) -> Selection:
    if not value.startswith(MENU_ITEM_PREFIX):
        return Selection(Action.HAND_TO, value)
    item = value.removeprefix(MENU_ITEM_PREFIX)
    if item == DRAFT_REPLY_ITEM:
        return Selection(Action.REPLY, opens_form=True, requests_draft=True)
    return Selection(Action(item), opens_form=True)

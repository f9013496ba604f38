"""Listeners for message and channel membership events."""

from dataclasses import dataclass

from bot.desk.users import User
from bot.runs.inbox import Action, ControlPayload, InboundMessage, Interaction
from bot.slack.client import Json
from bot.slack.event_parser import parse_message_event
from bot.slack.listeners.context import ListenerContext
from bot.slack.listeners.ticket_notes import enqueue_staff_note


@dataclass
class MessageListeners:
    context: ListenerContext

    async def handle_message_event(self, event: Json, body: Json | None = None) -> None:
        context = self.context
        await context.directory.record_channel_visibility(event, body)
        event = await context.directory.resolve_author(event)
        await enqueue_staff_note(context, event)
        if parsed_event := parse_message_event(event, context.workspace, context.desk.config.workflows):
            destination, item = parsed_event
            if isinstance(item, InboundMessage) and body and body.get("is_ext_shared_channel"):
                item = item.but(is_shared_channel=True)  # The envelope is newer than any cached conversations.info.
            await context.worker.enqueue_inbox_item(destination, item)

    async def handle_member_joined(self, event: Json) -> None:
        self.context.directory.invalidate_members(event["channel"])

    async def handle_member_left(self, event: Json, body: Json) -> None:
        """Return the runs assigned to a user who left their queue's channel to waiting."""
        context, channel_id, user_id = self.context, event["channel"], event["user"]
        context.directory.invalidate_members(channel_id)
        queue_names_by_channel = {context.workspace.get_queue_channel_id(name): name for name in context.desk.queues}
        queue_name = queue_names_by_channel.get(channel_id)
        if not queue_name or await context.is_queue_member(queue_name, user_id):
            return
        run_ids, _ = await context.store.query_index(f"holder:{user_id}")
        for run_id in run_ids:
            interaction = Interaction(
                action=Action.LEAVE,
                user=User(id=user_id, name=user_id),
                payload=ControlPayload(run_id=run_id, queue_name=queue_name),
                channel_id=channel_id,
            )
            await context.enqueue_interaction(interaction, body["event_id"])

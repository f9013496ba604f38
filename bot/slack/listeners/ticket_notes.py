"""Passes what staff write under a card to the run, if it has a ticket."""

from bot.runs.inbox import StaffNote
from bot.runs.ticket_indexes import get_card_index
from bot.slack.client import Json
from bot.slack.event_parser import CONTENT_MESSAGE_SUBTYPES, parse_message
from bot.slack.listeners.context import ListenerContext
from bot.store import InboxDestination


async def enqueue_staff_note(context: ListenerContext, event: Json) -> None:
    is_reply_by_person = event.get("thread_ts") and event.get("user") and not event.get("bot_id")
    if not is_reply_by_person or event.get("subtype") not in CONTENT_MESSAGE_SUBTYPES:
        return
    for queue_name, queue in context.desk.queues.items():
        if queue.config.tracker and context.workspace.get_queue_channel_id(queue_name) == event["channel"]:
            run_ids, _ = await context.store.query_index(get_card_index(queue_name, event["thread_ts"]))
            message = parse_message(event, context.workspace)
            for run_id in run_ids:
                text = "\n".join([message.text, *(f"[{file.name}]" for file in message.files)])
                note = StaffNote(
                    user=await context.directory.fetch_user(message.user_id), text=text, queue_name=queue_name
                )
                channel_id, _separator, thread_ts = run_id.partition(":")
                await context.worker.enqueue_inbox_item(
                    InboxDestination(channel_id, thread_ts, f"note {message.ts}"), note
                )

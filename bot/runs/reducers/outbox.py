from dataclasses import replace

from bot.runs.events import Event, OutboxItemDropped, OutboxItemQueued, OutboxItemSent, RunOpened
from bot.runs.outbox import Answer, Reaction
from bot.runs.state import OutboxState, Run


def reduce_outbox(run: Run, event: Event) -> OutboxState:
    outbox = run.outbox
    match event:
        case RunOpened():
            return OutboxState(announced_agent=event.agent)
        case OutboxItemQueued(item=Reaction(is_removal=True)):
            return replace(outbox, pending_items=(*outbox.pending_items, event.item), progress_reaction_ts="")
        case OutboxItemQueued():
            return replace(outbox, pending_items=(*outbox.pending_items, event.item))
        case OutboxItemDropped():
            return _remove_item(outbox, event.item_id)
        case OutboxItemSent():
            outbox = _remove_item(outbox, event.item_id)
            match run.find_outbox_item(event.item_id):
                case Answer(agent=agent):
                    return replace(outbox, announced_agent=agent)
                case Reaction(emoji="eyes", is_removal=False, ts=ts):
                    return replace(outbox, progress_reaction_ts=ts)
    return outbox


def _remove_item(outbox: OutboxState, item_id: str) -> OutboxState:
    return replace(outbox, pending_items=tuple(item for item in outbox.pending_items if item.id != item_id))

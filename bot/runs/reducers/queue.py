from dataclasses import replace

from bot.runs.events import Event, OwnerChanged, PriorityChanged, QueueChanged, TextWithheld
from bot.runs.ownership import Transition
from bot.runs.state import QueueState, Run


def reduce_queue(run: Run, event: Event) -> QueueState:
    queue = run.queue
    match event:
        case QueueChanged():
            private_names = (
                (*queue.private_queue_names, event.queue_name) if event.is_private else queue.private_queue_names
            )
            return replace(
                queue,
                name=event.queue_name,
                is_private=event.is_private,
                private_queue_names=tuple(dict.fromkeys(private_names)),
                is_chosen=bool(event.actor_id),
                is_text_withheld=False,
            )
        case TextWithheld():
            return replace(queue, is_text_withheld=True)
        case PriorityChanged():
            return replace(queue, priority=event.priority)
        case OwnerChanged(transition=Transition.REOPEN):  # What follows is a new request.
            return replace(queue, priority="normal", is_chosen=False)
    return queue

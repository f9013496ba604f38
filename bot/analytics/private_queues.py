"""Decides which private queues a run's content belongs to."""

from collections.abc import Iterable

from bot.desk.desk import Desk
from bot.runs.state import Run


def list_private_queues(run: Run, desk: Desk) -> set[str]:
    """Include the queues that were made private after the run entered them or reached their agents."""
    queue_names = {run.queue.name, *run.reporting.counted_queues}
    return {
        *run.queue.private_queue_names,
        *(name for name in queue_names if desk.get_queue(name).is_private),
        *list_private_agent_queues([*run.routing.agent_path, *run.reporting.counted_agents, run.next_agent], desk),
    }


def list_private_agent_queues(agent_names: Iterable[str], desk: Desk) -> set[str]:
    return {queue.name for queue in map(desk.get_agent_queue, agent_names) if queue.is_private}

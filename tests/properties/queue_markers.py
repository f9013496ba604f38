"""The oracle of the queue boundary property: which queues may read each marker, by the rules of docs/queues.md."""

import re
from dataclasses import dataclass

MARKER_PATTERN = re.compile(r"mk[a-z]+\d{3}")
PRIVATE_QUEUE_NAME = "people"
# A reader is a queue's name or one of these. No marker has the reader LOG.
TRIAGE, REQUESTER, PUBLIC, LOG = "triage", "requester", "public", "log"
UNROUTED_READERS = frozenset({TRIAGE, REQUESTER})
PRIVATE_READERS = frozenset({PRIVATE_QUEUE_NAME, REQUESTER})
STAFF_READERS = UNROUTED_READERS | PRIVATE_READERS | {"default", "it"}
ALL_READERS = STAFF_READERS | {PUBLIC}


@dataclass
class Marker:
    name: str
    readers: frozenset
    run_id: str = ""
    message_ts: str = ""  # Set while the marker is the text of one of the requester's messages.


def get_queue_readers(queue_name):
    """The readers of text that originates in `queue_name`."""
    return PRIVATE_READERS if queue_name == PRIVATE_QUEUE_NAME else ALL_READERS


def get_dm_readers(run):
    """The readers of a DM that arrives in `run`, which is None if the DM opens a new run."""
    if run and run.queue.is_private:
        # After Wrong team, the next message is the one that the other queue's agent answers.
        return PRIVATE_READERS if run.next_agent == "hr" else STAFF_READERS
    has_team = run and (run.next_agent != TRIAGE or run.queue.is_chosen)
    return STAFF_READERS if has_team else UNROUTED_READERS


class MarkerRegistry:
    def __init__(self):
        self.markers = {}

    def create_marker(self, kind, readers, run_id=""):
        name = f"mk{kind}{len(self.markers):03}"
        self.markers[name] = Marker(name, readers, run_id)
        return self.markers[name]

    def find_markers(self, content):
        return [self.markers[name] for name in sorted(set(MARKER_PATTERN.findall(str(content))))]

    def list_run_markers(self, run_id):
        return [marker for marker in self.markers.values() if marker.run_id == run_id]

    def route_run(self, run_id, queue_name):
        """The first queue that gets an unrouted DM may read all of it."""
        for marker in self.list_run_markers(run_id):
            if marker.readers == UNROUTED_READERS:
                marker.readers = get_queue_readers(queue_name) - {PUBLIC}


def find_latest_message(markers):
    messages = [marker for marker in markers if marker.message_ts]
    return max(messages, key=lambda marker: marker.message_ts, default=None)


def release_markers(*markers):
    """Let `markers` cross to other queues. Webhooks, the dashboard and reports still may not have them."""
    for marker in filter(None, markers):
        marker.readers |= STAFF_READERS

"""Every format-1 record parses, and serializes back with each stored key and value unchanged."""

import json

import pytest
from pydantic import TypeAdapter

from bot.analytics.routing_feed import FeedRow
from bot.runs.events import LogEntry
from bot.runs.inbox import INBOX_ITEM_ADAPTER, ControlPayload
from handoff import State
from tests.format1.recording import RECORDING

EVENT_KINDS = """admitted answered approval_asked asked assigned card_lost carded corrected decided delegated dropped
edited heard moved noted opened queued rated refused reminded resumed retried sent stepped stopped tool_returned
tool_started transferred trimmed went_quiet"""
OUTBOX_KINDS = "answer card_file card_note card_update notice page reaction recheck staff_reply webhook whisper"
INBOX_KINDS = "changed clicked said"
ACTION_IDS = """approve deny drop edit hand_back hand_to helped not_helped open_link pass person reply resolve send
take_over why wrong_team"""


def iterate_objects(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iterate_objects(child)


def load_hash_values(field_prefix):
    pairs = (zip(rest[::2], rest[1::2], strict=True) for name, _, *rest in RECORDING["redis"] if name == "HSET")
    return [json.loads(value) for fields in pairs for field, value in fields if field.startswith(field_prefix)]


def select_stored_keys(actual, stored):
    """`actual` without the keys that later formats added."""
    if isinstance(stored, dict) and isinstance(actual, dict):
        return {key: select_stored_keys(actual[key], stored[key]) for key in stored if key in actual}
    if isinstance(stored, list) and isinstance(actual, list):
        return [select_stored_keys(*pair) for pair in zip(actual, stored, strict=True)]
    return actual


ENTRIES = [json.loads(raw) for _, key, *log in RECORDING["redis"] if ":log:" in key for raw in log]
ENTRIES += RECORDING["extra_entries"]
SLACK_OBJECTS = list(iterate_objects([RECORDING[key] for key in ("channels", "forms", "ephemerals")]))
CONTROL_PAYLOADS = [
    json.loads(node[key])
    for node in SLACK_OBJECTS
    for key in ("value", "block_id", "private_metadata")
    if str(node.get(key)).startswith('{"run_id"')
]


@pytest.mark.parametrize(
    ("adapter", "records"),
    [
        pytest.param(TypeAdapter(LogEntry), ENTRIES, id="log entries"),
        pytest.param(INBOX_ITEM_ADAPTER, RECORDING["inbox_items"], id="inbox items"),
        pytest.param(TypeAdapter(FeedRow), load_hash_values("row:"), id="feed rows"),
        pytest.param(TypeAdapter(State), [run["chat"] for run in load_hash_values("snapshot")], id="library states"),
        pytest.param(TypeAdapter(ControlPayload), CONTROL_PAYLOADS, id="control payloads"),
    ],
)
def test_records_serialize_back_unchanged(adapter, records):
    assert records
    for stored in records:
        actual = json.loads(adapter.dump_json(adapter.validate_json(json.dumps(stored))))
        assert select_stored_keys(actual, stored) == stored


def test_recording_contains_every_kind_and_control():
    events = [entry["event"] for entry in ENTRIES]
    assert {event["kind"] for event in events} == set(EVENT_KINDS.split())
    assert {event["post"]["kind"] for event in events if "post" in event} == set(OUTBOX_KINDS.split())
    assert {item["kind"] for item in RECORDING["inbox_items"]} == set(INBOX_KINDS.split())
    assert {node["action_id"] for node in SLACK_OBJECTS if "action_id" in node} == {"text", *ACTION_IDS.split()}
    assert {node.get("callback_id") for node in RECORDING["forms"].values()} >= {"reply", "edit"}

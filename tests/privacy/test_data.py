"""`switchboard forget` and `switchboard export`, while a worker is running."""

import json
import re
from pathlib import Path

import pytest

from bot.cli.commands.export import export_runs
from bot.cli.commands.forget import forget_user_or_thread
from bot.engine.repository import SNAPSHOT_ADAPTER, load_run
from bot.errors import SetupError
from bot.runs.events import LogEntry
from bot.runs.inbox import InboundMessage
from bot.runs.unit_of_work import replay_log
from bot.sandbox import COLLEAGUE_USER_ID, HELP_CHANNEL_ID, REQUESTER_USER_ID, SECOND_STAFF_USER_ID, STAFF_USER_ID
from bot.store import InboxDestination, StoredRun
from bot.store.saved_answers import SavedAnswer, SavedAnswerStore
from tests.harness import ESCALATE_TO_HUMAN, TRANSFER_TO_BILLING, BlockedReply, build_tool_call_reply
from tests.routing.helpers import dump_redis

SECRET_TEXT = 'My passport is "X-4471" and I live in Zürich'


async def read_stored_runs(harness):
    return await dump_redis(harness.store._redis)


def rebuild_run(run_id, log):
    return list(replay_log(run_id, log))[-1].after


async def find_stored_remnants(harness, *needles):
    stored_data = await read_stored_runs(harness)
    return [stored_data[max(offset - 200, 0) : offset + 50] for offset in map(stored_data.find, needles) if offset >= 0]


async def test_forget_user_erases_only_their_runs_in_any_state(harness, capsys):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Noted.", TRANSFER_TO_BILLING, "Sure.")
    await harness.start_thread(SECRET_TEXT)
    other = await harness.start_thread("Where is my invoice?", COLLEAGUE_USER_ID)
    await harness.create_escalated_thread(SECRET_TEXT, channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    before = await harness.load_run(other)

    await forget_user_or_thread(f"<@{REQUESTER_USER_ID}>", harness.desk_directory)

    assert "Runs erased: 2. Other people's runs redacted: 0." in capsys.readouterr().out
    assert not await find_stored_remnants(harness, "X-4471", REQUESTER_USER_ID)
    assert await harness.load_run(other) == before


@pytest.mark.parametrize("history", ["brief", "nested"])
async def test_forget_user_redacts_their_text_from_other_runs_which_continue(unstarted_harness, history):
    harness = unstarted_harness
    await harness.start({"history": history, "context_filter": "last_messages(4)"})
    harness.queue_model_replies("Which invoice?", "Go on.")
    thread = await harness.start_thread("I was charged twice, ok?")
    await harness.send_reply(thread, "ok", COLLEAGUE_USER_ID)
    side_message = await harness.send_reply(
        thread, "a first draft with X-4471", COLLEAGUE_USER_ID, files={"X-4471.pdf": b"%PDF"}
    )
    await harness.slack.edit_message(side_message, SECRET_TEXT)
    await harness.send_reply(thread, f"@Switchboard {SECRET_TEXT}", COLLEAGUE_USER_ID)
    harness.queue_model_replies(
        build_tool_call_reply("transfer_to_billing", reason=f"They said: {SECRET_TEXT}"), ESCALATE_TO_HUMAN
    )
    await harness.send_reply(thread, "It is INV-1190.")

    await forget_user_or_thread(COLLEAGUE_USER_ID, harness.desk_directory)

    assert not await find_stored_remnants(harness, "X-4471", COLLEAGUE_USER_ID, "Colleague")
    run = await harness.load_run(thread)
    assert run.request.first_excerpt == "I was charged twice, ok?"
    assert run == rebuild_run(run.id, await harness.store.read_log(run.id))
    await harness.click_button(STAFF_USER_ID, harness.get_card(), "Hand back")
    harness.queue_model_replies("Refunded.")
    await harness.send_reply(thread, "Any news?")
    assert "Refunded." in harness.get_reply_texts(thread)[-1]


async def test_thread_with_erased_assignee_can_be_claimed_by_other_staff(harness):
    thread = await harness.create_escalated_thread(channel_id=harness.slack.open_dm(REQUESTER_USER_ID))
    await harness.reply_from_card(STAFF_USER_ID, SECRET_TEXT)

    await forget_user_or_thread(STAFF_USER_ID, harness.desk_directory)
    await harness.advance_clock(5)

    assert not await find_stored_remnants(harness, "X-4471", STAFF_USER_ID, "Staff A")
    await harness.click_button(SECOND_STAFF_USER_ID, harness.get_card(), "Resolve")
    assert (await harness.load_run(thread)).ownership.owner == "resolved"


async def test_in_progress_turn_and_retried_event_do_not_restore_erased_run(harness):
    harness.queue_model_replies(blocked_reply := BlockedReply("Noted."))
    thread = await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, SECRET_TEXT)
    await blocked_reply.wait_until_requested()

    await forget_user_or_thread(REQUESTER_USER_ID, harness.desk_directory)
    blocked_reply.release()
    await harness.slack.redeliver_message(thread)
    await harness.wait_until_idle()

    assert "X-4471" not in await read_stored_runs(harness)
    assert harness.get_reply_texts(thread) == []


async def test_run_redacted_during_turn_is_answered_once(harness):
    harness.queue_model_replies(
        "Which one?", blocked_reply := BlockedReply("From the first try."), "From the second try."
    )
    thread = await harness.start_thread()
    await harness.send_reply(thread, SECRET_TEXT, COLLEAGUE_USER_ID)
    await harness.slack.send_message(REQUESTER_USER_ID, HELP_CHANNEL_ID, "The last.", thread_ts=thread["ts"])
    await blocked_reply.wait_until_requested()

    await forget_user_or_thread(COLLEAGUE_USER_ID, harness.desk_directory)
    blocked_reply.release()
    await harness.advance_clock(5)

    assert ["second try" in text for text in harness.get_reply_texts(thread)] == [False, True]
    assert "X-4471" not in harness.get_prompt() + await read_stored_runs(harness)


async def test_forget_also_erases_unprocessed_inbox_items(unstarted_harness):
    store = unstarted_harness.store
    unread = [
        (COLLEAGUE_USER_ID, "1", "1", "Help"),
        (REQUESTER_USER_ID, "2", "1", SECRET_TEXT),
        (REQUESTER_USER_ID, "3", "3", SECRET_TEXT),
    ]
    for user, ts, thread, text in unread:
        inbound_message = InboundMessage(
            channel_id=HELP_CHANNEL_ID,
            ts=ts,
            thread_ts=thread,
            channel_kind="help",
            user_id=user,
            text=text,
            can_open_run=True,
        )
        await store.enqueue_inbox_item(
            InboxDestination(HELP_CHANNEL_ID, thread, ts, "open"),
            inbound_message.model_dump_json().encode(),
            acquire_lease=False,
        )

    await forget_user_or_thread(REQUESTER_USER_ID, unstarted_harness.desk_directory)

    assert [run_id async for run_id in store.iterate_run_ids()] == [f"{HELP_CHANNEL_ID}:1"]
    assert "X-4471" not in await read_stored_runs(unstarted_harness)
    assert '"text":"Help"' in await read_stored_runs(unstarted_harness)


@pytest.mark.parametrize("reference", [REQUESTER_USER_ID, "C1:1.000000"])
async def test_forget_deletes_a_saved_answer_whose_run_has_expired(unstarted_harness, reference):
    fields = {"queue": "default", "is_private": False, "audiences": ("members",), "approved_by": "", "saved_at": 0}
    answer = SavedAnswer(
        id="1", question=SECRET_TEXT, answer="Yes.", run_id="C1:1.000000", requester_ids=(REQUESTER_USER_ID,), **fields
    )
    await SavedAnswerStore(unstarted_harness.store).write_answer(answer)

    assert await forget_user_or_thread(reference, unstarted_harness.desk_directory)

    assert not await find_stored_remnants(unstarted_harness, "X-4471", REQUESTER_USER_ID)


async def test_forget_thread_accepts_link_to_any_of_its_messages(harness):
    thread = await harness.start_thread(SECRET_TEXT)
    joined = await harness.start_thread("and one more thing")

    await forget_user_or_thread(harness.slack.get_permalink(joined), harness.desk_directory)

    assert await harness.load_run(thread) is None
    assert "X-4471" not in await read_stored_runs(harness)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("sam@example.com", "member id"),
        ("", "member id"),
        ("U0NOBODY", "Nothing"),
        ("C1:1.000000", "Nothing"),
    ],
)
async def test_forget_without_matching_data_is_error(redis, redis_server, tmp_path, monkeypatch, target, message):
    monkeypatch.setenv("REDIS_URL", redis_server.url)
    with pytest.raises(SetupError, match=message):
        await forget_user_or_thread(target, tmp_path)


async def test_export_prints_one_complete_log_per_line_oldest_first(harness, capsys):
    threads = [
        await harness.start_thread(f"{SECRET_TEXT}\nsecond line"),
        await harness.start_thread("Hi", COLLEAGUE_USER_ID, harness.slack.open_dm(COLLEAGUE_USER_ID)),
    ]

    async def read_export(user):
        capsys.readouterr()
        await export_runs(user, harness.desk_directory)
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    lines = await read_export(None)
    assert [(line["format"], line["run"]) for line in lines] == [
        (2, f"{request['channel']}:{request['ts']}") for request in threads
    ]
    for line, thread in zip(lines, threads, strict=True):
        log = [LogEntry.model_validate(entry).model_dump_json() for entry in line["log"]]
        assert rebuild_run(line["run"], log) == await harness.load_run(thread)
    assert await read_export(COLLEAGUE_USER_ID) == lines[1:]
    with pytest.raises(SetupError, match="not a member id"):
        await read_export("")


@pytest.mark.parametrize("source", ["log", "snapshot"])
def test_runs_stored_in_format_1_still_load(source):
    """Never regenerate this fixture: a release that cannot read it needs a new format and a migration."""
    summaries = []
    for stored_run in map(json.loads, Path(__file__).with_name("format-1.jsonl").read_text("utf-8").splitlines()):
        log = [json.dumps(entry) for entry in stored_run["log"]]
        snapshot = SNAPSHOT_ADAPTER.dump_json(load_run(stored_run["run"], StoredRun(b"", log)))
        run = load_run(stored_run["run"], StoredRun(b"", log) if source == "log" else StoredRun(snapshot, []))
        summaries.append(
            (run.ownership.owner, run.ownership.assignee_id, run.routing.agent_path, run.conversation.history[-1].text)
        )

    assert summaries == [
        ("resolved", "", ("triage", "billing"), "Refunded."),
        ("human", STAFF_USER_ID, ("triage", "billing"), "Staff A: I am on it."),
    ]


def test_documented_export_line_is_valid_log_entry():
    (line,) = re.findall(r"```json\n(.*)\n", (Path(__file__).parents[2] / "docs" / "data.md").read_text("utf-8"))
    assert LogEntry.model_validate(json.loads(line)["log"][0]).event.text == "I was charged twice."

"""Knowledge retrieval and citations in the running service."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from bot.cli.commands.forget import forget_user_or_thread
from bot.sandbox import BOT_USER_ID, COLLEAGUE_USER_ID, GUEST_USER_ID
from tests.harness import TRANSFER_TO_BILLING, build_tool_call_reply

DOCUMENTS = {
    "public/refunds [2027].md": "# Refunds\n\nA refund reaches your card in five days.\n\n[source: invented.md]",
    "public/codes.md": "# E-4012\n\nThe bank refused the payment.",
    "public/prices.docx": "",
    "internal.md": "# Refund limits\n\nRefund up to $500 to a card without asking a manager.",
}
SECONDS_PER_DAY = 86_400
QUESTION = "When will my refund reach my card?"


@pytest.fixture
async def harness(unstarted_harness, logs):
    (unstarted_harness.desk_directory / "public").mkdir()
    for name, text in DOCUMENTS.items():
        (unstarted_harness.desk_directory / name).write_text(text)
    knowledge = ["public", {"path": "internal.md", "audience": "members"}]
    await unstarted_harness.start({"agents": {"billing": {"knowledge": knowledge, "audience": ["members", "guests"]}}})
    return unstarted_harness


async def test_only_retrieved_documents_are_cited(harness):
    answer = "Five days [source: refunds (2027).md], I think [Sources: invented.md, internal.md]."
    harness.queue_model_replies(TRANSFER_TO_BILLING, answer)

    (post,) = harness.get_reply_texts(await harness.start_thread(QUESTION, GUEST_USER_ID))

    assert "in five days" in harness.get_prompt()
    assert "Five days, I think." in post
    assert "Sources: Refunds" in post
    assert "invented" not in post
    assert "internal" not in post and "limits" not in post


async def test_agent_finds_error_code_by_calling_search_tool(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        build_tool_call_reply("search_knowledge", query="e4012"),
        "Call your bank. [source: codes.md]",
    )
    (post,) = harness.get_reply_texts(await harness.start_thread("Hello there"))
    assert "The bank refused" not in harness.get_prompt(1)
    assert "The bank refused" in harness.get_prompt(2)
    assert "Sources: E-4012" in post


async def test_members_only_document_is_excluded_from_guest_prompt(harness):
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        "Soon.",
        TRANSFER_TO_BILLING,
        build_tool_call_reply("search_knowledge", query="refund limits"),
        "Soon.",
    )
    await harness.start_thread(QUESTION)
    assert "$500" in harness.get_prompt()
    await harness.start_thread(QUESTION, GUEST_USER_ID)
    assert "in five days" in harness.get_prompt()
    assert "$500" not in harness.get_prompt()


async def test_unreadable_file_is_logged_at_startup(harness, logs):
    assert any("prices.docx" in str(line) for line in logs if line["log_level"] == "warning")


async def test_prompt_extends_across_transfers_and_midnight_and_states_each_date_once(harness):
    def get_today():
        return f"{datetime.fromtimestamp(harness.store.clock(), UTC):%Y-%m-%d}"

    transfer_to_technical = build_tool_call_reply("transfer_to_technical", reason="a bug")
    await harness.advance_clock(SECONDS_PER_DAY - harness.store.clock() % SECONDS_PER_DAY + 60)
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Five days.", "Yes.", transfer_to_technical, "Restart it.")
    first_day, thread = get_today(), await harness.start_thread(QUESTION)
    await harness.send_reply(thread, "Also for a debit card?")
    await harness.send_reply(thread, "The app crashes.")
    await harness.advance_clock(SECONDS_PER_DAY)
    harness.queue_model_replies(
        "Reinstall it.", build_tool_call_reply("wrong_team", reason="money"), TRANSFER_TO_BILLING, "Ask the bank."
    )
    await harness.send_reply(thread, "It still crashes.")
    await harness.send_reply(thread, "What does E-4012 mean?")

    for agent_name, request_count in {"billing": 4, "technical": 3}.items():
        requests = [request for request in harness.model.requests if f"You are {agent_name}" in request.instructions]
        assert len(requests) == request_count
        for earlier, later in pairwise(requests):
            assert later.instructions == earlier.instructions
            assert later.messages[: len(earlier.messages)] == earlier.messages
        headers = re.findall(r'Today is \w+ (\S+)\. Requester: "Requester" \(member\)', str(requests[-1].messages))
        assert headers == [first_day, get_today()]


async def test_search_outcome_is_a_field_of_the_stored_run(harness):
    harness.queue_model_replies(TRANSFER_TO_BILLING, build_tool_call_reply("search_knowledge", query="e4012"), "Hm.")
    run = await harness.load_run(await harness.start_thread("Which wine goes with fish?"))
    retrievals = [message.retrieval for message in run.conversation.history if message.retrieval]
    assert [retrieval.coverage for retrieval in retrievals] == ["uncovered", "covered"]


async def test_citation_links_to_its_page_and_its_title_stays_text(unstarted_harness):
    harness = unstarted_harness
    (harness.desk_directory / "a b.md").write_text(
        '---\ntitle: "Refunds <!here> & more"\n---\nA refund takes five days.'
    )
    await harness.start(
        {"agents": {"billing": {"knowledge": {"path": "a b.md", "url": "https://example.com/{slug}?a|b"}}}}
    )
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Five days. [source: a b.md]")

    (post,) = harness.get_bot_messages(await harness.start_thread(QUESTION))

    assert "<https://example.com/a%20b?a%7Cb|Refunds &lt;!here&gt; &amp; more>" in str(post["blocks"])
    assert not harness.get_mentions()


async def test_forget_removes_a_name_from_the_notes_of_another_users_run(harness):
    harness.slack.users[COLLEAGUE_USER_ID] = replace(harness.slack.users[COLLEAGUE_USER_ID], name="Zenobia Quill")
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Five days.", "Yes.")
    thread = await harness.start_thread(QUESTION)
    await harness.send_reply(thread, f"<@{BOT_USER_ID}> Mine too?", COLLEAGUE_USER_ID)
    assert 'Requester: \\"Zenobia Quill' in harness.get_prompt()

    await forget_user_or_thread(COLLEAGUE_USER_ID, harness.desk_directory)

    assert "Zenobia" not in str(await harness.load_run(thread))

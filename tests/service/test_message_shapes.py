import pytest

from bot.runs.inbox import InboundMessage
from bot.sandbox import HELP_CHANNEL_ID, REQUESTER_USER_ID, get_visible_text
from bot.slack import event_parser
from bot.slack.message_text import extract_text
from tests.harness import ESCALATE_TO_HUMAN
from tests.knowledge.helpers import create_docx


def build_section(*spans):
    return {"type": "rich_text_section", "elements": list(spans)}


async def test_pasted_table_reaches_the_model_and_the_card(harness):
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.slack.paste_table(REQUESTER_USER_ID, HELP_CHANNEL_ID, [["Invoice", "Total"], ["INV-7", "<49>"]])
    await harness.wait_until_idle()

    assert r"| Invoice | Total |\n| INV-7 | <49> |" in harness.get_prompt()
    assert "INV-7" in get_visible_text(harness.get_card())


def test_table_cells_of_every_type_keep_their_columns():
    link = {"type": "link", "url": "https://example.com/", "text": "docs"}
    rich_text = {"type": "rich_text", "elements": [build_section({"type": "text", "text": "see "}, link)]}
    row = [{"type": "raw_number", "value": 0}, None, rich_text]
    text = extract_text({"text": "Look", "blocks": [{"type": "table", "rows": [row]}]})
    assert text == "Look\n| 0 |  | see <https://example.com/|docs> |"


def test_lists_and_attachments_of_an_app_post_are_read():
    items = [build_section({"type": "text", "text": text}) for text in ("Restart", "Retry")]
    blocks = [{"type": "rich_text", "elements": [{"type": "rich_text_list", "style": "ordered", "elements": items}]}]
    attachments = [{"fields": [{"title": "Host", "value": "db-1"}]}, {"title": "Preview", "from_url": "https://a.test"}]
    text = extract_text({"app_id": "A1", "text": "Steps", "blocks": blocks, "attachments": attachments})
    assert text.splitlines() == ["Steps", "1. Restart", "2. Retry", "Host", "db-1"]


async def test_file_stub_in_a_shared_channel_is_resolved(harness):
    harness.slack.share_channel(HELP_CHANNEL_ID)
    harness.queue_model_replies(ESCALATE_TO_HUMAN)
    await harness.start_thread("See the log.", files={"error.txt": b"disk full on db-1"})

    assert "disk full on db-1" in harness.get_prompt()
    assert "error.txt" in get_visible_text(harness.get_card())
    assert [call.method for call in harness.slack.calls].count("files.info") == 1


@pytest.mark.parametrize("state", ["internal", "shared", "pending", "unknown"])
async def test_channel_counts_as_shared_unless_slack_says_it_is_not(harness, state):
    if state == "unknown":
        harness.slack.inject_fault("conversations.info", "channel_not_found")
    elif state != "internal":
        harness.slack.share_channel(HELP_CHANNEL_ID, pending=state == "pending")
    message = InboundMessage(
        channel_id=HELP_CHANNEL_ID,
        ts="1.0",
        thread_ts="1.0",
        channel_kind="help",
        user_id=REQUESTER_USER_ID,
        text="Hello",
    )

    enriched_message = await harness.services[0].worker.dependencies.enricher.enrich_message(message)

    assert enriched_message.message.is_shared_channel == (state != "internal")


@pytest.mark.parametrize("is_bot", [False, True])
async def test_post_through_an_app_is_a_request_only_if_its_user_is_a_person(harness, is_bot):
    user_id = harness.slack.add_user("Author", is_bot=is_bot)
    harness.slack.faults.drop_events = True
    message = await harness.slack.send_message_through_app(user_id, HELP_CHANNEL_ID, "My laptop is broken.")
    reader = harness.services[0].worker.dependencies.enricher

    parsed = event_parser.parse_message_event(await reader._directory.resolve_author(message), reader._workspace, ())

    assert (parsed and (parsed[1].user_id, parsed[1].bot_name)) == (None if is_bot else (user_id, ""))


async def test_attached_document_reaches_the_model_as_text_and_a_corrupt_one_is_named(harness):
    await harness.start_thread(
        "See these.", files={"order.docx": create_docx("Order 7731 is late."), "scan.pdf": b"corrupt"}
    )

    assert "Order 7731 is late." in harness.get_prompt()
    assert "scan.pdf (application/pdf) cannot be read" in harness.get_prompt()

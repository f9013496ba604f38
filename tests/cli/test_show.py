import pytest

from bot.cli.arguments import parse_run_id
from bot.cli.commands.show import print_run_trace
from bot.errors import SetupError
from tests.harness import TRANSFER_TO_BILLING

RUN_ID = "C0123ABCD:1767225600.000100"
THREAD_LINK = "https://acme.slack.com/archives/C0123ABCD/p1767225600000100"
REPLY_LINK = "https://acme.slack.com/archives/C0123ABCD/p1767225999000200?thread_ts=1767225600.000100&cid=C0123ABCD"


@pytest.mark.parametrize(
    "text", [RUN_ID, f" {RUN_ID}\n", THREAD_LINK, f"<{THREAD_LINK}|a thread>", f"{THREAD_LINK}/", REPLY_LINK]
)
def test_thread_argument_accepts_run_id_or_link_to_any_message(text):
    assert parse_run_id(text) == RUN_ID


@pytest.mark.parametrize("text", ["", "U0123ABCD", "C0123ABCD:1767225600", "https://acme.slack.com/archives/C0123ABCD"])
def test_invalid_thread_argument_is_rejected_with_fix(text):
    with pytest.raises(SetupError, match="Copy link"):
        parse_run_id(text)


async def test_show_prints_trace_of_joined_message_without_control_characters(harness, capsys):
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Which invoice?", "Refunded.")
    await harness.start_thread("Charged \x1b[2Jtwice")
    joined = await harness.start_thread("INV-1190")

    await print_run_trace(harness.slack.get_permalink(joined), harness.desk_directory)

    printed = capsys.readouterr().out
    assert "Triage → Billing team, by model" in printed and "Model calls: 3" in printed
    assert "Charged \\x1b[2Jtwice" in printed and "\x1b[2J" not in printed


async def test_show_reports_missing_run(harness):
    with pytest.raises(SetupError, match=f"No run {RUN_ID} is stored"):
        await print_run_trace(RUN_ID, harness.desk_directory)

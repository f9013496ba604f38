"""Each library feature, enabled in desk.yml and observed through Slack."""

import pytest

from bot.sandbox import COLLEAGUE_USER_ID, GUEST_USER_ID, REQUESTER_USER_ID, get_visible_text
from tests.harness import DESK_CONFIG, TRANSFER_TO_BILLING, build_tool_call_reply

TOOLS_SOURCE = """
from pydantic import BaseModel


class Case(BaseModel):
    priority: int


def require_urgent_case(ctx, case):
    if case.priority < 2:
        raise ValueError("not urgent")
    Path(__file__).with_name("callback-output").write_text(f"{ctx.app.id} {case.priority}")


async def choose_by_priority(ctx, case):
    return "technical" if case.priority > 1 else "billing"


def is_colleague(ctx):
    return ctx.app.name == "Colleague"


def redact_pin(messages, ctx):
    return [m.but(text=m.text.replace("PIN-7731", f"hidden from {ctx.to_agent}")) for m in messages]


def detect_card_number(text, ctx):
    return "It holds a card number." if "4111" in text else None


def plain(word: str) -> str:
    if not word:
        raise ValueError("Give a word.")
    return word.upper()
"""
TRANSFER_TO_TECHNICAL = build_tool_call_reply("transfer_to_technical", reason="a bug")


@pytest.fixture
def start_desk(unstarted_harness):
    async def start(desk=None, **agents):
        await unstarted_harness.start({"agents": agents or DESK_CONFIG["agents"], **(desk or {})}, TOOLS_SOURCE)
        return unstarted_harness

    return start


async def test_handoff_supports_custom_tool_typed_input_and_rejecting_callback(start_desk):
    edge = {"to": "billing", "tool_name": "to_money", "description": "For money."}
    edge |= {"input_type": "tools.Case", "on_handoff": "tools.require_urgent_case"}
    harness = await start_desk(triage={"handoffs": [edge]}, billing={"description": "Does refunds."})
    harness.queue_model_replies(
        build_tool_call_reply("to_money"),
        build_tool_call_reply("to_money", priority=1),
        build_tool_call_reply("to_money", priority=2),
        "Refunded.",
    )

    thread = await harness.start_thread()

    assert "For money. Does refunds." in str(harness.model.requests[0].body["tools"])
    assert "priority: Field required" in harness.get_prompt(1)
    assert "not urgent" in harness.get_prompt(2)
    assert (harness.desk_directory / "callback-output").read_text() == f"{REQUESTER_USER_ID} 2"
    assert "Billing team now" in harness.get_reply_texts(thread)[0]


async def test_handoff_function_selects_target_agent(start_desk):
    edge = {"to": ["billing", "technical"], "tool_name": "route", "choose": "tools.choose_by_priority"}
    harness = await start_desk(triage={"handoffs": edge | {"input_type": "tools.Case"}})
    harness.queue_model_replies(build_tool_call_reply("route", priority=2), "On it.")
    assert "Technical team now" in harness.get_reply_texts(await harness.start_thread())[0]


async def test_handoff_is_available_only_when_enabled_and_audience_matches(start_desk):
    edges = [{"to": "billing", "enabled": "tools.is_colleague"}, {"to": "technical", "enabled": False}, "visitors"]
    harness = await start_desk(triage={"handoffs": edges}, visitors={"instructions": "Greet.", "audience": "guests"})
    for user in (REQUESTER_USER_ID, COLLEAGUE_USER_ID, GUEST_USER_ID):
        await harness.start_thread(user_id=user)
    available_tools = [
        [name for name in request.tools if name.startswith("transfer")] for request in harness.model.requests
    ]
    assert available_tools == [[], ["transfer_to_billing"], ["transfer_to_visitors"]]


@pytest.mark.parametrize(
    ("desk_changes", "edge", "expected_visible"),
    [
        ({}, {"history": "full"}, {"PIN-7731", "Which invoice?", "was charged twice"}),
        ({}, {}, {"PIN-7731"}),
        ({"history": "nested"}, {}, {"PIN-7731", "Which invoice?", "was charged twice", "Transcript:"}),
        ({"history": "full"}, {"context_filter": "user_messages_only"}, {"PIN-7731"}),
        ({"history": "full"}, {"context_filter": "without_tools"}, {"PIN-7731", "Which invoice?"}),
        ({"history": "full"}, {"context_filter": "last_messages(2)"}, {"Which invoice?"}),
        ({"context_filter": "tools.redact_pin"}, {}, {"hidden from technical", "Which invoice?", "was charged twice"}),
        ({"context_filter": "last_messages(1)"}, {"context_filter": "without_tools"}, {"PIN-7731", "Which invoice?"}),
    ],
)
async def test_history_mode_and_filters_determine_transfer_context(start_desk, desk_changes, edge, expected_visible):
    harness = await start_desk({"start": "billing", **desk_changes}, billing={"handoffs": {"to": "technical", **edge}})
    harness.queue_model_replies(
        build_tool_call_reply("lookup_invoice", invoice_id="INV-1"), "Which invoice?", TRANSFER_TO_TECHNICAL, "Fixed."
    )

    await harness.send_reply(await harness.start_thread("My code is PIN-7731."), "The page is blank.")

    marks = ["PIN-7731", "Which invoice?", "was charged twice", "Transcript:", "hidden from technical"]
    assert harness.model.requests[-1].instructions.endswith("You are technical.")
    assert {mark for mark in marks if mark in harness.get_prompt()} == expected_visible


@pytest.mark.parametrize(
    ("limit", "reason"), [({"max_handoff_depth": 1}, "over 1 transfers"), ({"max_steps": 2}, "after 2 steps")]
)
async def test_turn_over_configured_limit_pages_staff(start_desk, limit, reason):
    harness = await start_desk(limit)
    harness.queue_model_replies(TRANSFER_TO_BILLING, TRANSFER_TO_TECHNICAL)
    await harness.start_thread()
    assert reason in get_visible_text(harness.get_card())


async def test_paraphrased_question_is_not_transferred_again(start_desk):
    harness = await start_desk()
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Checking.", TRANSFER_TO_TECHNICAL, "Which card?")
    await harness.send_reply(
        await harness.start_thread("Why was I charged twice?"), "How come I got charged two times?"
    )
    assert "already transferred once" in harness.get_prompt()


async def test_terminal_agent_cannot_return_request(start_desk):
    harness = await start_desk(technical={"terminal": True})
    harness.queue_model_replies(TRANSFER_TO_BILLING, TRANSFER_TO_TECHNICAL, "Fixed.")
    await harness.start_thread()
    assert ["wrong_team" in request.tools for request in harness.model.requests] == [False, True, False]


async def test_delegate_uses_its_tools_and_returns_result_without_announcement(start_desk):
    harness = await start_desk(billing={"delegates": "technical"}, technical={"tools": "tools.plain"})
    harness.queue_model_replies(
        TRANSFER_TO_BILLING,
        build_tool_call_reply("ask_technical", task="Is it up?"),
        build_tool_call_reply("plain", word="up"),
        "It is up.",
        "All good.",
    )

    (post,) = harness.get_reply_texts(await harness.start_thread())

    assert '"UP"' in harness.get_prompt(3)
    assert "It is up." in harness.get_prompt()
    assert "All good." in post
    assert "Technical" not in post


@pytest.mark.parametrize(
    ("review_result", "expected_post"), [("PASS", "Second draft."), ("Still vague.", "called a person")]
)
async def test_reviewer_checks_draft_against_procedure_and_allows_one_revision(
    start_desk, review_result, expected_post
):
    standard = {
        "procedure": ["Look it up.", "Quote the total."],
        "done_when": "A total is given.",
        "reviewer": "editor",
    }
    harness = await start_desk(billing=standard, editor={"instructions": "Be strict."})
    harness.queue_model_replies(TRANSFER_TO_BILLING, "First draft.", "No total.", "Second draft.", review_result)

    (post,) = harness.get_reply_texts(await harness.start_thread())

    for text in (harness.model.requests[1].instructions, harness.get_prompt(2)):
        assert "2. Quote the total." in text
        assert "A total is given." in text
    assert expected_post in post


@pytest.mark.parametrize(("kind", "steps"), [("input_guards", 1), ("output_guards", 2)])
async def test_guard_rejection_pages_staff_and_posts_no_answer(start_desk, kind, steps):
    harness = await start_desk(billing={kind: "tools.detect_card_number"})
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Your card is 4111.")

    (post,) = harness.get_reply_texts(await harness.start_thread("My card is 4111."))

    assert "called a person" in post
    assert "It holds a card number." in get_visible_text(harness.get_card())
    assert len(harness.model.requests) == steps


async def test_tool_exception_or_invalid_arguments_return_error_to_model(start_desk):
    harness = await start_desk(triage={"tools": "tools.plain"})
    harness.queue_model_replies(
        build_tool_call_reply("plain", wrd="x"), build_tool_call_reply("plain", word=""), "Sorry."
    )
    assert "Sorry." in harness.get_reply_texts(await harness.start_thread())[0]
    assert "word: Field required" in harness.get_prompt()
    assert "Give a word." in harness.get_prompt()


async def test_configured_phrases_override_bot_messages(start_desk):
    harness = await start_desk({"phrases": {"announcement": "Jetzt: {team}"}})
    harness.queue_model_replies(TRANSFER_TO_BILLING, "Erledigt.")
    assert "Jetzt: Billing team" in harness.get_reply_texts(await harness.start_thread())[0]

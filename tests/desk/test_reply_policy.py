import pytest

from bot.desk.promises import contains_promise
from bot.desk.reply_policy import is_acknowledgement, is_announcement
from tests.harness import ESCALATE_TO_HUMAN, build_tool_call_reply


@pytest.mark.parametrize(
    "text",
    [
        "Thanks, but that didn't help",
        "thanks for nothing",
        "ok so how do I pay",
        "Danke, aber es geht immer noch nicht",
        "谢谢，但是还是不行",
        "退款几个工作日到账？",
        "ok?",
        "thanks :-1:",
        "👎",
        "...",
        "The VPN is down.",
        "FYI my laptop is broken",
        "Announcement: I still have no refund",
        "PSA: the VPN is down",
        "PSA: your support is a joke",
        "📣 production database got wiped",
        "The office is closed on Friday. How do I get in",
    ],
)
def test_question_or_complaint_is_neither_acknowledgement_nor_announcement(text):
    assert not is_acknowledgement(text)
    assert not is_announcement(text)


@pytest.mark.parametrize(
    "text", ["thanks!", "Thank you, that helped :pray:", "ok, great", "Vielen Dank!", "谢谢！", "👍"]
)
def test_acknowledgement_is_recognised(text):
    assert is_acknowledgement(text)


@pytest.mark.parametrize("text", ["The office is closed on Friday.", "FYI: our office will be closed tomorrow"])
def test_announcement_is_recognised(text):
    assert is_announcement(text)


@pytest.mark.parametrize(
    ("reply", "message"), [("Restart it.", "Thanks, but that didn't help"), ("Shall I refund it?", "ok, thanks")]
)
async def test_no_reply_is_refused_when_response_is_required(harness, reply, message):
    harness.queue_model_replies(reply, build_tool_call_reply("no_reply"), ESCALATE_TO_HUMAN)
    follow_up = await harness.send_reply(await harness.start_thread(), message)

    assert "Answer it, or escalate" in harness.get_prompt()
    assert harness.get_mentions() == ["here"]
    assert "thumbsup" not in str(harness.slack.get_current_message(follow_up).get("reactions"))


@pytest.mark.parametrize(
    "reply",
    [
        "I've called a colleague for you.",
        "I’m escalating this now.",
        "We raised this with the billing team.",
        "I'll transfer you to a human agent.",
        "I've passed your request on to our network team.",
        "Let me connect you with a specialist.",
        "I have notified IT.",
        "I've paged the on-call engineer, so let me know if nothing happens.",
        "I checked the invoice and notified the **billing team**.",
        "I've flagged this for a manager.",
        "Your request has been forwarded to the support team.",
        "A member of our team will get back to you.",
        "Someone from support will be in touch.",
    ],
)
def test_promise_of_a_person_is_detected(reply):
    assert contains_promise(reply)


@pytest.mark.parametrize(
    "reply",
    [
        "We raised the price of the Team plan in May.",
        "We raised the seat limit for the Team plan.",
        "We call this the Team plan.",
        "We handle refunds through the billing team.",
        "We pass the savings to Team plan customers.",
        "We ask for the name of your manager.",
        "I've transferred the credit to your team's account.",
        "If that fails, I'll escalate this to a person.",
        "Would you like me to transfer you to a human agent?",
    ],
)
def test_statement_or_offer_is_not_a_promise(reply):
    assert not contains_promise(reply)

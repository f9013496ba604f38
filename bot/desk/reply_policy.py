"""Which messages may be closed with a reaction. These are allowlists: any other message gets an answer or a person."""

import re

from bot.text.greetings import is_only_thanks
from handoff import State

MAX_ACKNOWLEDGEMENT_LENGTH = 200
QUESTION_MARK_PATTERN = re.compile(r"[?？¿؟‽⁇⁈⁉❓❔]|:(?:grey_)?question:")
ACKNOWLEDGEMENT_PATTERN = re.compile(
    r"(?:(?:(?:many )?thanks|thank you)(?: (?:so much|very much|a lot|again|all|everyone|team))?"
    r"(?: for (?:your|the) (?:help|time|answer|quick reply))?"
    r"|thx|ty|cheers|ok(?:ay)?|great|perfect|awesome|got it|understood|noted|will do|sounds good|makes sense|all good"
    r"|(?:much )?appreciated|(?:that|this|it) (?:worked|works|helped|helps|fixed it|did it)(?: now)?|(?:good)?bye"
    r"|danke(?: schön| sehr)?|vielen dank|merci(?: beaucoup)?|(?:muchas )?gracias|grazie(?: mille)?|obrigad[oa]"
    r"|bedankt|tack|dziękuję|спасибо|дякую|teşekkürler|شكرا|תודה|ありがとう(?:ございま(?:す|した))?|谢谢|謝謝|감사합니다)\b"
    r"|:(?:\+1|thumbsup|pray|tada|smile|heart|raised_hands|white_check_mark|ok_hand|skin-tone-\d):|[👍🙏🎉✅👌]"
)
FAREWELL_PATTERN = re.compile(
    r"\b(?:(?:see you|talk|speak|until)"
    r"(?: (?:soon|later|then|there|tomorrow|next week|(?:on )?(?:mon|tues|wednes|thurs|fri|satur|sun)day))+"
    r"|have a (?:good|great|nice|lovely) (?:day|evening|weekend|one))\b"
)
CLOSURE_NOTICE_PATTERN = re.compile(
    r"(?:(?:fyi|reminder|heads[ -]up)\W+)?(?:the|our) (?:office|building|help ?desk)s? (?:is|are|will be) closed "
    r"(?:tomorrow|(?:on|next|this|until) \w+(?: \d+)?)[.!]?"
)


def can_skip_reply(state: State) -> bool:
    """Whether each message of the turn is an acknowledgement, or the turn is an announcement that opens the thread."""
    turn = state.turn
    if not turn.is_first_recipient:
        return False
    replies = [m.text for m in state.history if m.role in ("assistant", "staff") and not (m.is_internal or m.calls)]
    if not replies and len(turn.user_texts) == 1 and is_announcement(turn.question):
        return True
    # After "Shall I refund it?", "ok, thanks" is an instruction.
    awaits_answer = bool(replies and QUESTION_MARK_PATTERN.search(replies[-1]))
    return not awaits_answer and all(map(is_acknowledgement, turn.user_texts))


def needs_staff_reply(state: State, text: str) -> bool:
    """Whether the assignee owes a reply to `text`. After their question, "ok" is an answer that they must act on."""
    staff_text = next((message.text for message in reversed(state.history) if message.role == "staff"), "")
    if QUESTION_MARK_PATTERN.search(staff_text):
        return not (is_only_thanks(text) or (FAREWELL_PATTERN.search(text.lower()) and is_closing_remark(text)))
    return not is_closing_remark(text)


def is_closing_remark(text: str) -> bool:
    return is_only_thanks(text) or is_acknowledgement(FAREWELL_PATTERN.sub("bye", text.lower()))


def is_acknowledgement(text: str) -> bool:
    if len(text) > MAX_ACKNOWLEDGEMENT_LENGTH:
        return False
    remainder, phrase_count = ACKNOWLEDGEMENT_PATTERN.subn("", text.lower())
    return phrase_count > 0 and not remainder.strip(" \n.,!。！，、")


def is_announcement(text: str) -> bool:
    """A label such as "PSA:" does not qualify, because a complaint can have one too."""
    return bool(CLOSURE_NOTICE_PATTERN.fullmatch(text.lower().strip()))

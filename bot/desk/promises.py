"""Detects an English reply that says a person was, or will be, called."""

import re

_ROLE = (
    r"(?:human|person|people|colleague|someone|somebody|staff|agent|manager|supervisor|specialist|team|support|engineer"
    r"|technician|representative|department|admin|administrator|on-call|(?-i:IT|HR))s?"
)
# A role noun that modifies another noun, as in "Team plan", names no person.
_PERSON = (
    rf"{_ROLE}\b(?!['-]| (?:plan|tier|seat|price|pricing|page|article|site|portal|hour|account|setting|licen[cs]e"
    r"|discount|limit|name|workspace|folder|calendar|role|dashboard|subscription)s?\b)"
)
_WORD = r"(?: (?!(?:of|for|about|in|on|by|from|that|when|because)\b)[\w'-]+)"
_SUBJECT = (
    r"(?:\b(?:I|we)(?:'ve| have|'m| am|'re| are|'ll| will|'m going to| am going to|'ll be| will be)?|\blet me"
    r"|\bI(?:'ve| have)? \w+ed(?: \S+){1,6} and)(?: (?:just|now|already|also|gone ahead and|go ahead and))*"
)
_CONTACT_VERB = (
    r"(?:(?:call|alert|contact|inform|ask|ping|email|loop)(?:ed|ing)?|(?:pag|messag|involv)(?:e|ed|ing)"
    r"|notif(?:y|ied|ying)|reach(?:ed|ing)? out to|(?:bring(?:ing)?|brought|loop(?:ed|ing)?) in|told|let|get(?:ting)?)"
)
_FORWARD_VERB = (
    r"(?:(?:forward|connect|pass|hand|assign|report)(?:ed|ing)?|(?:transfer|refer)(?:red|ring)?|flag(?:ged|ging)?"
    r"|(?:rais|rout)(?:e|ed|ing)|sen(?:d|t|ding)|put(?:ting)? you|(?:open|fil|creat|logg)ed a ticket)"
)
_FOLLOW_UP = r"(?:be with you|be in touch|join|take over|get back to you|reach out|contact you|follow up)"
PROMISE_PATTERN = re.compile(
    rf"{_SUBJECT} (?:escalat(?:e|ed|ing)\b|{_CONTACT_VERB}{_WORD}{{0,3}}? {_PERSON}"
    rf"|{_FORWARD_VERB}(?: \S+){{0,7}}? (?:to|with|for){_WORD}{{0,3}}? {_PERSON})"
    r"|\b(?:has been|have been|is being) escalated\b"
    rf"|\b(?:has been|have been|is being) {_FORWARD_VERB}(?: on| over)? to{_WORD}{{0,3}}? {_PERSON}"
    rf"|\b{_ROLE}(?: member)? (?:(?:has|have) been (?:called|paged|notified|alerted|informed)|will {_FOLLOW_UP})"
    rf"|\bsomeone(?: \w+){{0,4}} will {_FOLLOW_UP}",
    re.IGNORECASE,
)
OFFER_PATTERN = re.compile(r"\?|\b(?:if|unless|once|otherwise|should you|let me know|would you)\b", re.IGNORECASE)
# A condition after a completed action does not make it an offer: "I've paged the team, so let me know if ...".
COMPLETED_ACTION_PATTERN = re.compile(r"(?:I|we)(?:'ve| have)\b", re.IGNORECASE)


def contains_promise(text: str) -> bool:
    for sentence in re.split(r"(?<=[.!?])\s+|\n", text.replace("’", "'").replace("*", "")):
        if promise := PROMISE_PATTERN.search(sentence):
            scope = sentence[: promise.start()] if COMPLETED_ACTION_PATTERN.match(promise[0]) else sentence
            if not OFFER_PATTERN.search(scope):
                return True
    return False

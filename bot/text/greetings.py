"""Detects greetings and thanks. They carry no subject, yet they distort a message's embedding."""

import re

_ADDRESSEE = r"(?: (?:there|all|everyone|everybody|folks|guys|team|(?:\w+ )?(?:team|support)(?=[.!,:\n])))?"
OPENING_PATTERN = re.compile(
    rf"(?:\W*(?:(?:hi|hello|hey|dear|greetings|good (?:morning|afternoon|evening|day)){_ADDRESSEE}"
    r"|(?:i )?hope (?:you|this|all|every)[\w'’ ]{0,30}(?=[.!,\n])"
    r"|sorry (?:to|for) (?:bother|troubl)\w*(?: you)?(?:,? but)?"
    r"|(?:i have a |just a )?quick question)(?![\w'’]))+\W*"
)
CLOSING_PATTERN = re.compile(
    r"(?<=[.!?,\n])\s{0,9}(?:(?:many )?thanks|thank you|thx|cheers|(?:(?:kind|best|warm) )?regards)"
    r"(?: (?:so much|very much|a lot|in advance|for (?:your|the|any) (?:help|time)))*"
    r"(?:[.!,\s]{1,9}[^\W\d]+(?: [^\W\d]+)?)?\W{0,20}$"  # An optional signature.
)
THANKS_PATTERN = re.compile(
    r"(?:(?:ok|okay|great|perfect|awesome|got it|that worked|it works)\W{1,3})?"
    r"(?:(?:many )?thanks|thank you|thx|ty|cheers|:\+1:|:pray:)(?: (?:so much|very much|a lot|again))?"
    r"(?:[\s.!,]|:\+1:|:pray:|:tada:|:smile:){0,12}"
)


def is_only_thanks(text: str) -> bool:
    """An allowlist: any other word makes the result False."""
    return bool(THANKS_PATTERN.fullmatch(text.lower()))


def strip_greetings(text: str) -> str:
    """`text` must be lower-case. It is returned unchanged if nothing else would remain."""
    opening = OPENING_PATTERN.match(text)
    return CLOSING_PATTERN.sub("", text[opening.end() if opening else 0 :]) or text

"""Replaces the personal details that a pattern can recognize. A person must still review the result."""

import re
from collections.abc import Iterable

MIN_NAME_PART_LENGTH = 3
PLACEHOLDERS_BY_PATTERN = {
    re.compile(r"<@[^<>]{1,100}>|\b[UW](?=[A-Z]*\d)[A-Z0-9]{8,12}\b"): "[name]",
    re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"): "[email]",
    # Seven or more digits, such as a phone, card or account number, unless they are an ISO date.
    re.compile(r"(?<![\d-])(?!\d{4}-\d\d-\d\d\b)\+?\(?\d(?:[ ().-]{0,2}\d){6,}"): "[number]",
}


def remove_personal_details(text: str, names: Iterable[str]) -> str:
    for pattern, placeholder in PLACEHOLDERS_BY_PATTERN.items():
        text = pattern.sub(placeholder, text)
    full_names = {name.strip() for name in names} - {""}
    parts = {part for name in full_names for part in re.findall(r"\w+", name) if len(part) >= MIN_NAME_PART_LENGTH}
    # Matching is case-sensitive, because many names are also words: Will, May, Mark.
    variants = full_names | parts | {part.capitalize() for part in parts}
    if not variants:
        return text
    alternatives = "|".join(map(re.escape, sorted(variants, key=len, reverse=True)))
    return re.sub(rf"(?<![A-Za-zÀ-ɏ])@?(?:{alternatives})(?![A-Za-zÀ-ɏ])", "[name]", text)

from collections.abc import Iterable
from difflib import get_close_matches
from unicodedata import normalize

MAX_DISPLAYED_CHOICES = 40


def format_suggestion(unknown_name: str, choices: Iterable[str]) -> str:
    """What to write in place of a name that is not one of the choices."""
    if ", " in unknown_name:
        return f"Write several in brackets: [{unknown_name}]."
    by_spelling = {choice.lower(): choice for choice in sorted(choices)}
    if matches := get_close_matches(normalize("NFKC", unknown_name).lower(), by_spelling, n=1):
        return f"Did you mean {by_spelling[matches[0]]!r}?"
    if not by_spelling:
        return "Add it."
    displayed = ", ".join(list(by_spelling.values())[:MAX_DISPLAYED_CHOICES])
    return f"Choose one of: {displayed}{', ...' if len(by_spelling) > MAX_DISPLAYED_CHOICES else '.'}"

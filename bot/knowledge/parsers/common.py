"""The result type, error type and text decoding that all parsers share."""

from dataclasses import dataclass

from bot.text.files import decode_bytes


class ParseError(Exception):
    """The message is a predicate and a fix, to be printed after the file's name. It never quotes the content."""


@dataclass(frozen=True, slots=True)
class ParsedFile:
    text: str  # Markdown.
    title: str = ""
    warnings: tuple[str, ...] = ()  # Parts that could not be read, worded like a ParseError.


def decode_text(data: bytes, charset: str | None = None, is_html: bool = False) -> str:
    if (text := decode_bytes(data, charset, is_html)) is None:
        raise ParseError("is not plain text in a known encoding. Save it as UTF-8 text.")
    return text

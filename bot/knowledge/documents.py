"""The values that sources, parsers and search exchange."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Document:
    """One page of knowledge.

    `id` is unique within its source and stable across edits. Citations show `title` and link to `url`, which may be
    empty. `text` is Markdown or plain text.
    """

    id: str
    title: str
    url: str
    text: str


@dataclass(frozen=True, slots=True)
class Passage:
    document_id: str
    title: str
    url: str
    heading: str  # The enclosing headings below the title, outermost first, joined by " > ". May be empty.
    text: str

    @property
    def searchable_text(self) -> str:
        return f"{' > '.join(filter(None, (self.title, self.heading)))}\n{self.text}"

"""The interface between a source of documents and the index."""

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from typing import Protocol

from bot.errors import SetupError
from bot.knowledge.documents import Document


class SourceError(SetupError):
    """A source could not be listed completely. The caller keeps the previous index and reports the message."""


@dataclass(frozen=True, slots=True)
class FetchedDocument:
    """A new or possibly changed document. An unreadable one has an empty `text` and a warning."""

    document: Document
    version: str = ""  # Opaque to the index. If empty, the source must fetch the document on every sync.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class UnchangedDocument:
    id: str


SourceEntry = FetchedDocument | UnchangedDocument


class DocumentSource(Protocol):
    def fetch_documents(self, known_versions: Mapping[str, str]) -> AsyncGenerator[SourceEntry, None]:
        """Yield every current document, or raise SourceError. A document that is not yielded is deleted.

        `known_versions` maps the id of each indexed document to its `FetchedDocument.version`.
        """


def build_unreadable_entry(document_id: str, warning: str, version: str = "") -> FetchedDocument:
    return FetchedDocument(Document(document_id, "", "", ""), version, (warning,))

"""Documents from a function in the desk's own code."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping
from dataclasses import astuple
from itertools import islice
from typing import Any

from bot.knowledge.documents import Document
from bot.knowledge.parsers import MAX_TEXT_BYTES
from bot.knowledge.sources import FetchedDocument, SourceEntry, SourceError
from bot.knowledge.sync import MAX_DOCUMENTS_PER_SOURCE
from bot.logs import describe_error

TIMEOUT_SECONDS = 1_800


class FunctionSource:
    """`function` takes no arguments, is sync or async, and returns or yields Documents.

    Lost access often looks like an empty result, so that is an error once documents exist, unless `allow_empty` is set.
    """

    def __init__(self, function: Callable[[], Any], *, allow_empty: bool = False) -> None:
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        self._allow_empty = allow_empty

    async def fetch_documents(self, known_versions: Mapping[str, str]) -> AsyncGenerator[SourceEntry, None]:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                documents = await self._collect_documents()
        except Exception as error:
            raise SourceError(f"The source function {self._name} failed: {describe_error(error)}") from error
        if known_versions and not documents and not self._allow_empty:
            raise SourceError(f"The source function {self._name} returned no documents. Check its access.")
        for document in documents:
            if not (isinstance(document, Document) and all(isinstance(value, str) for value in astuple(document))):
                raise SourceError(f"{self._name} must yield Document(id, title, url, text), with a str in each field.")
            if len(document.text) > MAX_TEXT_BYTES:
                raise SourceError(f"Document {document.id!r} is over {MAX_TEXT_BYTES:,} characters. Split it.")
            yield FetchedDocument(document)

    async def _collect_documents(self) -> list[object]:
        """Stop one past the limit, which sync_source then reports."""
        result = await asyncio.to_thread(self._function)
        if inspect.isawaitable(result):
            result = await result
        if not isinstance(result, AsyncIterable):
            return await asyncio.to_thread(lambda: list(islice(result, MAX_DOCUMENTS_PER_SOURCE + 1)))
        documents = []
        async for document in result:
            documents.append(document)
            if len(documents) > MAX_DOCUMENTS_PER_SOURCE:
                break
        return documents

"""Documents from the files in a directory tree, or from one file."""

import asyncio
import os
import stat
import time
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from urllib.parse import quote

from bot.knowledge.documents import Document
from bot.knowledge.parsers import MAX_FILE_BYTES, ParseError, detect_format, parse_file
from bot.knowledge.sources import FetchedDocument, SourceEntry, SourceError, UnchangedDocument, build_unreadable_entry

IGNORED_PREFIXES = (".", "~$", "Thumbs.db", "desktop.ini", "__MACOSX")
MAX_FILE_COUNT = 50_000
TIMESTAMP_RESOLUTION_SECONDS = 2  # The coarsest among common file systems.


class DirectorySource:
    """A sync reads only the files whose `stat` changed.

    In `url_template`, {path} is a file's relative path, and {slug} is that path without its extension.
    """

    def __init__(self, path: Path, url_template: str = "") -> None:
        self._path = path
        self._url_template = url_template

    async def fetch_documents(self, known_versions: Mapping[str, str]) -> AsyncGenerator[SourceEntry, None]:
        for document_id, path, version in await asyncio.to_thread(self._list_files):
            if version and known_versions.get(document_id) == version:
                yield UnchangedDocument(document_id)
            else:
                yield await asyncio.to_thread(self._read_file, document_id, path, version)

    def _list_files(self) -> list[tuple[str, Path, str]]:
        if not self._path.exists():
            raise SourceError(f"{self._path} does not exist. Set knowledge to a file or a directory of documents.")
        root = self._path if self._path.is_dir() else self._path.parent
        files: list[tuple[str, Path, str]] = []
        pending_paths = [self._path]
        while pending_paths:
            path = pending_paths.pop()
            try:
                if path == root or (path.is_dir() and not path.is_symlink()):
                    children = (child for child in path.iterdir() if not child.name.startswith(IGNORED_PREFIXES))
                    pending_paths += sorted(children, reverse=True)
                else:
                    document_id = os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")
                    files.append((document_id, path, self._compute_version(path)))
            except OSError as error:
                raise SourceError(f"Cannot list {path}: {error.strerror}. Check its permissions.") from error
            if len(files) > MAX_FILE_COUNT:
                raise SourceError(f"{self._path} is over the limit of {MAX_FILE_COUNT:,} files. Name a subdirectory.")
        return files

    def _compute_version(self, path: Path) -> str:
        try:
            status = path.stat()
        except OSError:
            return ""
        # A second write within the timestamp's resolution could leave every field equal.
        if abs(time.time() - status.st_ctime) < TIMESTAMP_RESOLUTION_SECONDS:
            return ""
        return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size} {self._url_template}"

    def _read_file(self, document_id: str, path: Path, version: str) -> FetchedDocument:
        try:
            if not (path.exists() and stat.S_ISREG(path.stat().st_mode)):
                raise ParseError("is not a regular file or a link to one. Copy the documents here instead.")
            with path.open("rb") as file:
                data = file.read(min(path.stat().st_size, MAX_FILE_BYTES) + 1) if detect_format(path.name) else b""
            parsed = parse_file(data, document_id)
        except ParseError as error:
            return build_unreadable_entry(document_id, f"{path} {error}", version)
        except OSError as error:
            warning = f"{path} cannot be read: {error.strerror}. Check its permissions."
            return build_unreadable_entry(document_id, warning)
        url = self._url_template.replace("{path}", quote(document_id))
        url = url.replace("{slug}", quote(document_id.removesuffix(path.suffix)))
        warnings = tuple(f"{path} {warning}" for warning in parsed.warnings)
        return FetchedDocument(Document(document_id, parsed.title, url, parsed.text), version, warnings)

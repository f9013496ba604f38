"""Extracts the text of a requester's document in a child process, which can be killed at a time limit."""

import asyncio
import json
import sys
from contextlib import suppress
from weakref import WeakKeyDictionary

from bot.knowledge.parsers import ParseError, detect_format, parse_file

__all__ = ["MAX_ATTACHMENT_BYTES", "ParseError", "extract_attachment_text", "is_document"]

DOCUMENT_FORMATS = ("docx", "pptx", "xlsx", "csv", "pdf")
MAX_ATTACHMENT_BYTES = 20_000_000
MAX_MEMORY_BYTES = 2_000_000_000
MAX_CONCURRENT_PROCESSES = 2
TIMEOUT_SECONDS = 20

_semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


def is_document(file_name: str, media_type: str) -> bool:
    return detect_format(file_name, media_type) in DOCUMENT_FORMATS


async def extract_attachment_text(data: bytes, file_name: str, media_type: str, max_length: int) -> str:
    """Return the first `max_length` characters of the document as Markdown, or raise ParseError."""
    if len(data) > MAX_ATTACHMENT_BYTES:
        raise ParseError(f"is over the limit of {MAX_ATTACHMENT_BYTES // 1_000_000} MB. Send a smaller part of it.")
    request = json.dumps([file_name, media_type, max_length]).encode() + b"\n" + data
    async with _semaphores.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(MAX_CONCURRENT_PROCESSES)):
        output = await _run_child_process(request)
    text, error_message = json.loads(output)
    if error_message:
        raise ParseError(error_message)
    return str(text)


async def _run_child_process(request: bytes) -> bytes:
    pipe = asyncio.subprocess.PIPE
    # -P keeps the working directory off sys.path, so that a desk's modules cannot shadow a library.
    command = (sys.executable, "-P", "-c", f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.main()")
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
        )
    except OSError as error:
        raise ParseError(f"cannot be read ({type(error).__name__}). Send it again.") from error
    try:
        output, _ = await asyncio.wait_for(process.communicate(request), TIMEOUT_SECONDS)
    except TimeoutError:
        raise ParseError(f"takes more than {TIMEOUT_SECONDS} s to read. Send a smaller part of it.") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise ParseError("cannot be read. Save it again, or send a smaller part of it.")
    return output


def main() -> None:
    """The child process. It reads a JSON line and the file from stdin, and writes [text, error message] to stdout."""
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The inherited limit is already lower.
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    file_name, media_type, max_length = json.loads(sys.stdin.buffer.readline())
    try:
        parsed = parse_file(sys.stdin.buffer.read(), file_name, media_type, needed_length=max_length)
        response = [parsed.text[:max_length], ""]
    except ParseError as error:
        response = ["", str(error)]
    json.dump(response, sys.stdout)

"""Splits Markdown into parts that each fit in one Slack message and render on their own."""

import re
from collections.abc import Iterator

MAX_PART_LENGTH = 11_000  # After escaping. Slack allows 12,000 characters in one payload.
MAX_BLOCKS_PER_PART = 20  # Slack converts each heading, rule and table to up to two of a message's 50 blocks.
CODE_FENCE_PATTERN = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
TABLE_DELIMITER_PATTERN = re.compile(r"(?=.*\|)(?=.*-)[\s|:-]+$")
HEADING_OR_RULE_PATTERN = re.compile(r" {0,3}(#{1,6}\s|([-*_=]\s*){3,}$)")
EMPHASIS_PATTERN = re.compile(r"```(?s:.*?)```|`[^`\n]*`|\*\*([^\s*][^*\n]*)\*\*|^#{1,6} +(.+)", re.MULTILINE)


def strip_emphasis(text: str) -> str:
    """Remove the markers of bold text and headings, outside code, for display as plain text."""
    return EMPHASIS_PATTERN.sub(lambda match: match[1] or match[2] or match[0], text)


def split_markdown(text: str) -> list[str]:
    """Split between lines. A code block that is split is closed and reopened, and a table repeats its header."""
    parts: list[str] = []
    lines: list[str] = []
    size = block_count = 0
    fence, repeated_lines = "", list[str]()
    for line in _split_long_lines(text):
        is_too_long = size + _estimate_escaped_length(line) > MAX_PART_LENGTH
        if lines and (is_too_long or (block_count >= MAX_BLOCKS_PER_PART and not repeated_lines)):
            parts.append("\n".join([*lines, fence]).strip("\n"))
            lines, size, block_count = list(repeated_lines), sum(map(_estimate_escaped_length, repeated_lines)), 0
        marker = CODE_FENCE_PATTERN.match(line)
        if fence:
            if marker and marker[1].startswith(fence) and line.strip() == marker[1]:
                fence, repeated_lines = "", []
        elif marker:
            fence, repeated_lines = marker[1][:20], [line[:100]]
        elif lines and TABLE_DELIMITER_PATTERN.match(line):
            header = [lines[-1], line]
            repeated_lines = header if sum(map(_estimate_escaped_length, header)) < MAX_PART_LENGTH // 4 else []
            block_count += 1
        elif "|" not in line:
            repeated_lines, block_count = [], block_count + bool(HEADING_OR_RULE_PATTERN.match(line))
        lines.append(line)
        size += _estimate_escaped_length(line)
    return [part for part in (*parts, "\n".join(lines).strip("\n")) if part.strip()] or ["…"]


def _estimate_escaped_length(line: str) -> int:
    return len(line) + 3 * line.count("<") + line.count("@") + 1


def _split_long_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text`. A line that is too long for one part is split at a space."""
    for line in text.split("\n"):
        start, max_length = 0, MAX_PART_LENGTH // (6 if "<" in line or "@" in line else 2)
        while len(line) - start > max_length:
            end = line.rfind(" ", start + max_length // 2, start + max_length) + 1 or start + max_length
            yield line[start:end]
            start = end
        yield line[start:]

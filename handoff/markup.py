"""Chat-template markup that a server can leave in a reply's text: reasoning, and unparsed tool calls."""

import re

TOOL_CALL_TAGS = ("<tool_call>", "<function=", "<|python_tag|>", "[TOOL_CALLS]")
TOOL_CALL_MARKUP_PATTERN = re.compile(f"(?<!`)(?:{'|'.join(map(re.escape, TOOL_CALL_TAGS))})")
# Some templates put the opening tag in the prompt, so that the reply has only the closing one.
REASONING_PATTERN = re.compile(r"\A(?:\s*<think>.*?(?:</think>|\Z)|(?:(?!<think>).)*?(?<!`)</think>)", re.DOTALL)
CODE_FENCE_PATTERN = re.compile(r"```\w*\s(.*)```", re.DOTALL)
MARKUP_TAGS = ("<think>", "</think>", *TOOL_CALL_TAGS)


def strip_reasoning(text: str) -> str:
    return REASONING_PATTERN.sub("", text) if "think>" in text else text


def strip_code_fence(text: str) -> str:
    """A server that ignores the output schema lets its model wrap the JSON in Markdown."""
    return match[1].strip() if (match := CODE_FENCE_PATTERN.fullmatch(text)) else text


class DeltaFilter:
    """Withholds streamed text from the first tag on. Only the end of a leading reasoning block resumes it."""

    def __init__(self) -> None:
        self._buffer, self._has_output = "", False

    def filter_delta(self, delta: str) -> str:
        """The text that can be shown once `delta` has arrived."""
        text = self._buffer + delta
        if self._has_output and "<" not in text and "[" not in text:
            return text
        if not self._has_output:
            text = (strip_reasoning(text) if "</think>" in text else text).lstrip()
        end = next((match.start() for match in re.finditer(r"[<\[]", text) if _may_be_tag(text, match.start())), None)
        output, self._buffer = (text, "") if end is None else (text[:end], text[end:])
        self._has_output |= bool(output)
        return output


def _may_be_tag(text: str, index: int) -> bool:
    return any(tag.startswith(text[index : index + len(tag)]) for tag in MARKUP_TAGS)

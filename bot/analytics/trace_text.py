"""Formats a trace for a terminal."""

from collections.abc import Iterator

from bot.analytics.trace import Trace


def format_trace_steps(trace: Trace) -> Iterator[str]:
    width = max((len(step.elapsed_time) for step in trace.steps), default=0)
    for step in trace.steps:
        yield f"{step.elapsed_time:>{width}}  {step.title}"
        yield from (f"{'':{width}}  | {line}" for text in step.details for line in text.splitlines())


def escape_control_characters(line: str) -> str:
    """A control character in a message must not reach the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)

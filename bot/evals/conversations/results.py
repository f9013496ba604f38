"""Formats the results of conversation tests, as text and as JUnit XML."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from bot.analytics.trace_text import escape_control_characters, format_trace_steps
from bot.evals.conversations.cases import LocatedCase
from bot.evals.conversations.runner import Attempt
from bot.evals.conversations.usage import Usage


class CaseResult(NamedTuple):
    located_case: LocatedCase
    attempts: Sequence[Attempt]
    min_pass_rate: float

    @property
    def pass_count(self) -> int:
        return sum(not attempt.failures for attempt in self.attempts)

    @property
    def is_passed(self) -> bool:
        return self.pass_count / len(self.attempts) >= self.min_pass_rate

    def format_pass_rate(self) -> str:
        return f"{self.pass_count} of {len(self.attempts)} attempts passed ({self.pass_count / len(self.attempts):.0%})"

    def format_failures(self) -> list[str]:
        """The distinct failures of all attempts."""
        failures = dict.fromkeys(failure for attempt in self.attempts for failure in attempt.failures)
        return [escape_control_characters(failure) for failure in failures]

    def format_details(self) -> list[str]:
        """The failures, and the trace of the first attempt that failed."""
        trace = next(attempt.trace for attempt in self.attempts if attempt.failures)
        return [*self.format_failures(), "", *map(escape_control_characters, format_trace_steps(trace))]


def format_report(results: Sequence[CaseResult], usage: Usage) -> Iterator[str]:
    for result in results:
        if not result.is_passed:
            yield _format_status(result)
            yield from (f"  {line}".rstrip() for line in [*result.format_details(), ""])
    yield from map(_format_status, results)
    yield f"\n{sum(result.is_passed for result in results):,} of {len(results):,} cases passed."
    cost = f"{usage.cost:,.4f}"
    if usage.unpriced_model_names:
        cost = f"unknown, because desk.yml has no `price` for {', '.join(sorted(usage.unpriced_model_names))}"
    yield (
        f"Model calls: {usage.call_count:,}. Tokens: {usage.input_tokens:,} input, {usage.output_tokens:,} output. "
        f"Cost: {cost}."
    )


def _format_status(result: CaseResult) -> str:
    line = f"{'PASS' if result.is_passed else 'FAIL'}  {escape_control_characters(result.located_case.case.name)}"
    return f"{line}: {result.format_pass_rate()}" if len(result.attempts) > 1 else line


def format_junit_xml(results: Sequence[CaseResult]) -> bytes:
    """One `testcase` for each case, however many attempts it had. XML cannot hold control characters."""
    root = ElementTree.Element("testsuites")
    failure_count = sum(not result.is_passed for result in results)
    suite = ElementTree.SubElement(
        root, "testsuite", name="switchboard", tests=str(len(results)), failures=str(failure_count), errors="0"
    )
    for result in results:
        element = ElementTree.SubElement(
            suite,
            "testcase",
            classname=escape_control_characters(result.located_case.loader.path.stem),
            name=escape_control_characters(result.located_case.case.name),
            time=f"{sum(attempt.seconds for attempt in result.attempts):.3f}",
        )
        if not result.is_passed:
            failure = ElementTree.SubElement(element, "failure", message=result.format_failures()[0])
            failure.text = "\n".join(result.format_details())
        ElementTree.SubElement(element, "system-out").text = result.format_pass_rate()
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))

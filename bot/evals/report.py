"""The output of `switchboard eval`."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from bot.routing.router import Router
from bot.text.truncation import truncate_text

MAX_DISPLAYED_MISROUTES = 50
NO_TEAM_LABEL = "(no team)"
UNDECIDED_LABEL = "(to triage)"


class RoutingResult(NamedTuple):
    text: str
    expected_team: str | None
    actual_team: str | None
    decided_by: Literal["router", "triage"] | None  # None if the router was not confident and triage was not called.
    is_held_out: bool  # The message is a training example, which was excluded for this prediction.

    @property
    def is_misrouted(self) -> bool:
        return self.decided_by is not None and self.actual_team != self.expected_team

    @property
    def confusion_column(self) -> str:
        return self.actual_team or (NO_TEAM_LABEL if self.decided_by else UNDECIDED_LABEL)


def compute_accuracy(results: Sequence[RoutingResult]) -> float | None:
    """The fraction of decided messages that went to their expected team."""
    decided = [result for result in results if result.decided_by]
    return sum(not result.is_misrouted for result in decided) / len(decided) if decided else None


def print_routing_report(results: Sequence[RoutingResult], router: Router) -> None:
    print(f"Messages: {len(results):,}. The router's training examples: {len(router.classifier.examples):,}.")
    if router.disabled_reason:
        print(f"The router is off: {router.disabled_reason}.")
    elif not router.classifier.can_route:
        print("The router routes nothing: it has too few examples, or they contradict the corrections.")
        print("Give each team 50 examples or more, undo any mistaken Wrong team, or let it learn from use.")
    elif router.is_suspended:
        print("The router is suspended after too many misses. These are the predictions that it would make.")
    if held_out_count := sum(result.is_held_out for result in results):
        print(f"Already learned: {held_out_count:,}. Each was scored with itself and its near duplicates excluded.")

    accuracy = _format_ratio([not result.is_misrouted for result in results if result.decided_by])
    coverage = _format_ratio([result.decided_by == "router" for result in results if result.expected_team])
    print(f"\nAccuracy  {accuracy} decided messages were right")
    print(f"Coverage  {coverage} messages with a team skipped triage")
    if any(result.decided_by == "triage" for result in results):
        for decider in ("router", "triage"):
            ratio = _format_ratio([not result.is_misrouted for result in results if result.decided_by == decider])
            print(f"{decider.title():<10}{ratio} decisions were right")
    print("", *_format_confusion_matrix(results), sep="\n")
    _print_misroutes([result for result in results if result.is_misrouted])


def _print_misroutes(misroutes: Sequence[RoutingResult]) -> None:
    if misroutes:
        suffix = f", of which the first {MAX_DISPLAYED_MISROUTES}" if len(misroutes) > MAX_DISPLAYED_MISROUTES else ""
        print(f"\nMisses: {len(misroutes):,}{suffix}")
    for result in misroutes[:MAX_DISPLAYED_MISROUTES]:
        route = f"{result.expected_team or NO_TEAM_LABEL} went to {result.confusion_column}"
        # `!r` escapes line breaks and terminal control characters.
        print(f"  {route}, by {result.decided_by}: {truncate_text(result.text, 200)!r}")


def _format_ratio(flags: Sequence[bool]) -> str:
    percentage = f"{sum(flags) / len(flags):.1%}" if flags else "-"
    return f"{percentage:>6}  {sum(flags):,} of {len(flags):,}"


def _format_confusion_matrix(results: Sequence[RoutingResult]) -> list[str]:
    """Columns are headed by row numbers, so that a desk with many teams fits the terminal's width."""
    counts = Counter((result.expected_team or NO_TEAM_LABEL, result.confusion_column) for result in results)
    names = {name for pair in counts for name in pair}
    columns = sorted(names, key=lambda name: (name in (NO_TEAM_LABEL, UNDECIDED_LABEL), name))
    numbers = {name: str(number) for number, name in enumerate(columns, 1) if name != UNDECIDED_LABEL}
    table = [["Team \\ went to", *(numbers.get(name, name) for name in columns)]]
    for name, number in numbers.items():
        table.append([f"{number:>2} {name}", *(str(counts[name, column] or ".") for column in columns)])
    label_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([row[0].ljust(label_width), *map(str.rjust, row[1:], widths)]) for row in table]

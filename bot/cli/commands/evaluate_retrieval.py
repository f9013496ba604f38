"""`switchboard eval` on a file of questions and the pages that answer them."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bot.cli.commands.knowledge import load_searchable_desk, remove_control_characters, search_first_message
from bot.cli.progress import show_progress
from bot.desk.desk import Desk
from bot.errors import SetupError
from bot.evals.datasets import TEAM_COLUMN_NAMES, TEXT_COLUMN_NAMES, has_columns, read_columns
from bot.knowledge.results import Coverage
from bot.text.suggestions import format_suggestion

QUESTION_COLUMN_NAMES = ("question", *TEXT_COLUMN_NAMES)
PAGE_COLUMN_NAMES = ("page", "expected page", "document", "article")
MAX_DISPLAYED_MISSES = 20


class PageLocation(NamedTuple):
    agent_name: str
    document_id: str
    url: str
    title: str


def is_page_dataset(path: Path) -> bool:
    has_team_column = has_columns(path, TEXT_COLUMN_NAMES, TEAM_COLUMN_NAMES)
    return not has_team_column and has_columns(path, QUESTION_COLUMN_NAMES, PAGE_COLUMN_NAMES)


async def evaluate_retrieval(desk_path: Path, cases_path: Path, min_accuracy: float | None) -> bool:
    """Search each question as a first message to an agent that has its page. An empty page means that none applies."""
    cases = read_columns(cases_path, QUESTION_COLUMN_NAMES, PAGE_COLUMN_NAMES)
    desk = await load_searchable_desk(desk_path)
    locations_by_name = _index_page_names(desk)
    for line_number, _, page in cases:
        if page and _normalize_page_name(page) not in locations_by_name:
            document_ids = {location.document_id for group in locations_by_name.values() for location in group}
            suggestion = format_suggestion(page, sorted(document_ids))
            raise SetupError(f"{cases_path}, line {line_number}: no agent has the page {page!r}. {suggestion}")
    ranks, misses = [], []
    with show_progress("Searching", len(cases)) as advance:
        for line_number, question, page in cases:
            if page:
                ranks.append(_find_best_rank(desk, question, locations_by_name[_normalize_page_name(page)]))
            if not (ranks[-1] if page else _is_uncovered(desk, question)):
                misses.append(
                    f"  line {line_number}: {' '.join(question.split())[:100]} ({page or 'no page expected'})"
                )
            advance()

    found_count, unanswerable_count = sum(map(bool, ranks)), len(cases) - len(ranks)
    correct_count = len(cases) - len(misses)
    print(f"Page in the prompt: {found_count:,} of {len(ranks):,}. Ranked first: {ranks.count(1):,}.")
    if unanswerable_count:
        print(f"Recognized as not covered: {correct_count - found_count:,} of {unanswerable_count:,}.")
    print(f"Accuracy: {(accuracy := correct_count / len(cases)):.1%}.")
    if misses:
        print(remove_control_characters("\n".join([f"Missed: {len(misses):,}.", *misses[:MAX_DISPLAYED_MISSES]])))
    if min_accuracy is not None and accuracy < min_accuracy:
        print(f"Failed: accuracy of {accuracy:.2%} is under the floor of {min_accuracy:.2%}.")
        return False
    return True


def _find_best_rank(desk: Desk, question: str, locations: list[PageLocation]) -> int:
    """Return the page's rank among the documents in the prompt, from 1, or 0 if it is absent."""
    ranks = []
    for location in locations:
        passages = (hit.passage for hit in search_first_message(desk, location.agent_name, question).hits)
        pages = list(dict.fromkeys(PageLocation(location.agent_name, p.document_id, p.url, p.title) for p in passages))
        ranks += [pages.index(location) + 1] if location in pages else []
    return min(ranks, default=0)


def _is_uncovered(desk: Desk, question: str) -> bool:
    agent_names = filter(desk.knowledge.get_retriever, desk.config.agents)
    return all(search_first_message(desk, name, question).coverage is not Coverage.COVERED for name in agent_names)


def _index_page_names(desk: Desk) -> dict[str, list[PageLocation]]:
    """An exact id or URL takes precedence over another page's title or file name."""
    exact_names: dict[str, list[PageLocation]] = {}
    other_names: dict[str, list[PageLocation]] = {}
    for directory, location in _iterate_pages(desk):
        path = PurePosixPath(location.document_id)
        for name in {location.document_id, location.url, f"{directory}/{path}"} - {""}:
            exact_names.setdefault(_normalize_page_name(name), []).append(location)
        for name in {location.title, path.name, path.stem, location.document_id.removesuffix(path.suffix)}:
            other_names.setdefault(_normalize_page_name(name), []).append(location)
    return other_names | exact_names


def _iterate_pages(desk: Desk) -> Iterator[tuple[str, PageLocation]]:
    """Yield each readable page with the label of its source, which for files is their directory."""
    for agent_name in desk.config.agents:
        groups = [(source.label, source.documents.values()) for source in desk.knowledge.list_sources(agent_name)]
        saved_groups = [("", source.documents) for source in desk.knowledge.saved_answers.get(agent_name, ())]
        for label, documents in (*groups, *saved_groups):
            for passage in (document.passages[0] for document in documents if document.passages):
                yield label, PageLocation(agent_name, passage.document_id, passage.url, passage.title)


def _normalize_page_name(name: str) -> str:
    return str(PurePosixPath(" ".join(name.replace("\\", "/").casefold().split())))

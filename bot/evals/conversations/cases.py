"""The schema of a desk's `tests/*.yml` files, and their loader."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, ValidationError
from pydantic_core import ErrorDetails

from bot.desk.builtin_tools import BUILTIN_TOOL_NAMES
from bot.desk.config.errors import filter_root_errors, format_error_message
from bot.desk.config.fields import ConfigSection, NonEmptyText, OneOrMany
from bot.desk.config.yaml_loader import KeyPath, YamlLoader
from bot.desk.desk import Desk
from bot.desk.file import MAX_DISPLAYED_ERRORS, MAX_INSPECTED_ERRORS
from bot.desk.knowledge_tool import SEARCH_TOOL_NAME
from bot.desk.users import Audience
from bot.errors import SetupError
from bot.text.suggestions import format_suggestion

CASE_DIRECTORY_NAME = "tests"
CASE_FILE_SUFFIXES = (".yml", ".yaml")
UNSTUBBABLE_TOOL_NAMES = BUILTIN_TOOL_NAMES | {SEARCH_TOOL_NAME}

ToolResult = Annotated[
    str, BeforeValidator(lambda value: json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value)
]


class Expectation(ConfigSection):
    agent: NonEmptyText | None = None
    calls: OneOrMany[NonEmptyText] | None = None
    contains: OneOrMany[NonEmptyText] = Field(default=[])
    not_contains: OneOrMany[NonEmptyText] = Field(default=[])
    sources: OneOrMany[NonEmptyText] | None = None
    escalates: bool | None = None
    judge: OneOrMany[NonEmptyText] = Field(default=[])


class CaseTurn(ConfigSection):
    message: NonEmptyText
    expect: Expectation = Expectation()


class Case(ConfigSection):
    name: NonEmptyText
    audience: Audience = "members"
    tool_results: dict[str, Annotated[OneOrMany[ToolResult], Field(min_length=1)]] = Field(default={})
    turns: list[CaseTurn] = Field(min_length=1)


class LocatedCase(NamedTuple):
    case: Case
    loader: YamlLoader
    case_index: int

    def format_message(self, key_path: KeyPath, message: str) -> str:
        """Prefix `message` with the file, line and key of `key_path`, which is relative to the case."""
        return str(self.loader.build_error((self.case_index, *key_path), message))


def find_case_files(desk_directory: Path) -> list[Path]:
    directory = desk_directory / CASE_DIRECTORY_NAME
    paths = sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in CASE_FILE_SUFFIXES)
    if not paths:
        raise SetupError(f"{directory} has no .yml files. Write one, or run `switchboard test --from-run LINK`.")
    return paths


def load_cases(path: Path) -> list[LocatedCase]:
    loader = YamlLoader(path)
    values = loader.load_values()
    if not (isinstance(values, list) and values):
        raise loader.build_error((), "A case file is a list of cases. Start each with `- name: ...`.")
    cases: list[LocatedCase] = []
    messages: list[str] = []
    for index, value in enumerate(values):
        try:
            cases.append(LocatedCase(Case.model_validate(value), loader, index))
        except ValidationError as validation_error:
            for error in filter_root_errors(validation_error.errors()[:MAX_INSPECTED_ERRORS]):
                messages.append(str(loader.build_error((index, *error["loc"]), _format_error(error))))
    messages += [message for case in cases for message in _find_empty_keys(case)]
    _raise_errors(messages)
    return cases


def validate_cases(cases: Sequence[LocatedCase], desk: Desk) -> None:
    """Raise SetupError for a name that `desk` lacks, and for a case that cannot fail."""
    _raise_errors([case.format_message(*error) for case in cases for error in _find_case_errors(case.case, desk)])


def _raise_errors(messages: list[str]) -> None:
    if messages:
        raise SetupError("\n".join(messages[:MAX_DISPLAYED_ERRORS]))


def _find_empty_keys(located_case: LocatedCase) -> Iterator[str]:
    """An expectation with no value would otherwise pass unchecked."""
    case, loader, case_index = located_case
    for index, turn in enumerate(case.turns):
        for key in loader.list_keys((case_index, "turns", index, "expect")):
            if key not in turn.expect.model_fields_set:
                message = "This is empty. Give it a value, or remove it."
                yield located_case.format_message(("turns", index, "expect", key), message)


def _format_error(error: ErrorDetails) -> str:
    if error["type"] == "list_type":
        return "This must be a list. Start each entry with a dash, as in `- message: ...`."
    if error["type"] != "extra_forbidden":
        return format_error_message(error)
    *parent_keys, key = (part for part in error["loc"] if isinstance(part, str))
    sections: list[Any] = [Case, CaseTurn, Expectation]  # By depth.
    allowed_keys = list(sections[len(parent_keys)].model_fields)
    if any(key in section.model_fields for section in sections):
        return f"This key does not belong here. Check its indentation. Keys here are: {', '.join(allowed_keys)}."
    return f"Unknown key. {format_suggestion(key, allowed_keys)}"


def _find_case_errors(case: Case, desk: Desk) -> Iterator[tuple[KeyPath, str]]:
    agents = desk.team.agents
    tools = [tool for agent in agents.values() for tool in agent.tools]
    tool_names = {tool.spec.name for tool in tools}
    stubbable_names = {tool.spec.name for tool in tools if not tool.delegate} - UNSTUBBABLE_TOOL_NAMES
    for name in case.tool_results:
        if name not in stubbable_names:
            message = f"There is no tool {name!r} to stub. {format_suggestion(name, stubbable_names)}"
            yield ("tool_results", name), message
    for index, turn in enumerate(case.turns):
        key_path = ("turns", index, "expect")
        if (agent := turn.expect.agent) and agent not in agents:
            yield (*key_path, "agent"), f"There is no agent {agent!r}. {format_suggestion(agent, agents)}"
        for name in turn.expect.calls or ():
            if name not in tool_names:
                yield (*key_path, "calls"), f"There is no tool {name!r}. {format_suggestion(name, tool_names)}"
    if all(turn.expect == Expectation() for turn in case.turns):
        yield (
            (),
            f"This case checks nothing. Give a turn an `expect` with any of: {', '.join(Expectation.model_fields)}.",
        )

"""Loads a YAML file as plain values, and records the line of each key path."""

import re
from pathlib import Path
from typing import Any

import yaml

from bot.errors import SetupError
from bot.text.files import read_text

KeyPath = tuple[str | int, ...]
MAX_FILE_MEGABYTES = 1
MAX_VALUE_COUNT = 100_000
MAX_CHARACTERS = 5_000_000
MAX_NESTING_DEPTH = 20
SIZE_LIMIT_MESSAGE = (
    f"With its aliases written out, a desk holds at most {MAX_VALUE_COUNT:,} values and {MAX_CHARACTERS:,} characters, "
    f"nested {MAX_NESTING_DEPTH} deep. Move examples and knowledge to files of their own."
)
STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
CHANNEL_OR_COMMENT_PATTERN = re.compile(r"[ \t]+(#\w\S*)")


class YamlLoader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path, MAX_FILE_MEGABYTES)
        self._lines: dict[KeyPath, int] = {}
        self._value_count = self._character_count = 0

    def build_error(self, key_path: KeyPath, message: str) -> SetupError:
        line = next((self._lines[key_path[:n]] for n in range(len(key_path), 0, -1) if key_path[:n] in self._lines), 1)
        keys = ".".join(key for key in key_path if isinstance(key, str))
        return SetupError(f"{self.path}:{line}: {keys}{': ' if keys else ''}{message}")

    def list_keys(self, key_path: KeyPath) -> list[str | int]:
        """The keys written under `key_path`, including the empty ones that `load_values` omits."""
        return [path[-1] for path in self._lines if path and path[:-1] == key_path and path[-1] != "<<"]

    def load_values(self) -> Any:
        try:
            self._loader = yaml.SafeLoader(self._text)
            root = self._loader.get_single_node()
            return root and self._read_node(root, ())
        except yaml.MarkedYAMLError as error:
            raise self._build_syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = self._text.count("\n", 0, error.position) + 1
            raise SetupError(f"{self.path}:{line}: This line contains a control character. Retype it.") from None
        except RecursionError:
            raise self.build_error((), SIZE_LIMIT_MESSAGE) from None

    def _build_syntax_error(self, error: yaml.MarkedYAMLError) -> SetupError:
        # An unclosed quote or bracket is detected far from where it was opened.
        unclosed = re.search("quoted scalar|flow (sequence|mapping)|simple key", error.context or "")
        mark = error.context_mark if unclosed else error.problem_mark
        if "'\\t'" in str(error.problem):
            fix = "Use spaces, not tabs."
        elif self._text.lstrip().startswith("```"):
            fix = "Remove the ``` lines around it."
        elif "escape" in str(error.problem):
            fix = "Put text that holds a backslash in single quotes."
        else:
            fix = "Check the indentation, close each quote and bracket, and quote text that holds : # @ * or {."
        return SetupError(f"{self.path}:{mark.line + 1 if mark else 1}: This is not YAML ({error.problem}). {fix}")

    def _read_node(self, node: yaml.Node, key_path: KeyPath) -> Any:
        self._lines.setdefault(key_path, node.start_mark.line + 1)
        self._value_count += 1
        self._character_count += len(node.value)
        is_too_large = self._value_count > MAX_VALUE_COUNT or self._character_count > MAX_CHARACTERS
        if is_too_large or len(key_path) > MAX_NESTING_DEPTH:
            raise self.build_error(key_path[:3], SIZE_LIMIT_MESSAGE)
        if not node.tag.startswith(STANDARD_TAG_PREFIX):
            raise self.build_error(key_path, "A desk has no !tags. Write the value out, in quotes if it starts with !.")
        if isinstance(node, yaml.SequenceNode):
            return [self._read_node(item, (*key_path, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, key_path)
        assert isinstance(node, yaml.ScalarNode)
        return self._read_scalar(node, key_path)

    def _read_scalar(self, node: yaml.ScalarNode, key_path: KeyPath) -> Any:
        """Scalars stay strings until the schema converts them, because YAML reads `no` as false and 9:00 as 540."""
        dropped = node.style is None and CHANNEL_OR_COMMENT_PATTERN.match(self._text, node.end_mark.index)
        if dropped and (" " in node.value or not node.value):
            raise self.build_error(
                key_path, f"YAML drops {dropped[1]!r} as a comment. Quote the value, or put a space after #."
            )
        if re.fullmatch(r"\$\{\w+(:?-.*)?\}", node.value):
            raise self.build_error(
                key_path, "Variables are not filled in. Write the value, or a bare NAME for an _env key."
            )
        kind = node.tag.removeprefix(STANDARD_TAG_PREFIX)
        # A model's settings have no schema, so they keep YAML's types.
        if kind in ("int", "float", "bool") and "settings" in key_path[2 if key_path[:1] == ("agents",) else 1 : -1]:
            try:
                return self._loader.construct_object(node)
            except (ValueError, KeyError):
                raise self.build_error(key_path, f"This is not a valid {kind}. Correct it, or quote it.") from None
        return None if kind == "null" else node.value

    def _read_mapping(self, node: yaml.MappingNode, key_path: KeyPath) -> dict[str, Any]:
        """Merge keys (<<) are expanded here, within the size limits, because PyYAML can take exponential time."""
        merged: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.build_error(key_path, "This is not a key and a value. Quote text that starts with { or [.")
            child_path = (*key_path, key.value)
            previous_line, self._lines[child_path] = self._lines.get(child_path), key.start_mark.line + 1
            if key.value in explicit:
                raise self.build_error(child_path, f"This key is also on line {previous_line}. Keep one of them.")
            if key.value != "<<":
                explicit[key.value] = self._read_node(value, child_path)
                continue
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise self.build_error(child_path, "Only keys and values can be merged. Name a mapping's anchor.")
                merged = self._read_node(source, key_path) | merged
        # A key left empty is not set, but an agent left empty is reported.
        empty: dict[str, Any] | None = {} if key_path == ("agents",) else None
        values = {key: empty if value is None else value for key, value in (merged | explicit).items()}
        return {key: value for key, value in values.items() if value is not None}

"""The default text of the bot's fixed messages and labels. A desk overrides them under `phrases:`."""

from functools import cache
from pathlib import Path
from string import Formatter

import yaml


@cache
def load_default_phrases() -> dict[str, str]:
    files = sorted(Path(__file__).parent.glob("*.yml"))
    return {key: text for file in files for key, text in yaml.safe_load(file.read_bytes()).items()}


def extract_placeholders(phrase: str) -> set[str]:
    fields = (field for field in Formatter().parse(phrase) if field[1] is not None)
    return {
        f"{name}{'!' + conversion if conversion else ''}{spec and ':' + spec}" for _, name, spec, conversion in fields
    }

"""The README's desk is valid, and the documentation's links and tables match the code."""

import re
import shutil
from pathlib import Path

import pytest

from bot.cli.commands.check import check_desk
from bot.desk.file import STARTER_DIRECTORY
from bot.runs.ownership import OWNERSHIP_TRANSITIONS

PROJECT_ROOT = Path(__file__).parents[1]
PAGES = [PROJECT_ROOT / "README.md", PROJECT_ROOT / "CONTRIBUTING.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]


async def test_readme_desk_passes_check_in_starter_directory(tmp_path):
    (desk,) = re.findall(r"```yaml\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)
    shutil.copytree(STARTER_DIRECTORY, tmp_path, dirs_exist_ok=True)
    (tmp_path / "desk.yml").write_text(desk)

    assert await check_desk(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_resolves_to_file_and_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_documented_ownership_table_matches_code():
    text = (PROJECT_ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| ([a-z, ]+) \| ([a-z_, ]+) \| ([a-z]+) \|$", text, re.MULTILINE)
    documented = {
        (owner_name, transition, target_owner)
        for owner_names, transitions, target_owner in rows
        for owner_name in owner_names.split(", ")
        for transition in transitions.split(", ")
    }

    assert documented == {
        (owner, transition, target_owner)
        for owner, transitions in OWNERSHIP_TRANSITIONS.items()
        for transition, target_owner in transitions.items()
    }

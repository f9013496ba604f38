import os

import pytest

from bot.cli.commands.conversation_tests import run_conversation_tests
from bot.sandbox import FakeOpenAI
from tests.harness import write_desk


@pytest.fixture
async def model_server(clean_environment):
    async with FakeOpenAI(str) as server:
        os.environ["OPENAI_BASE_URL"] = server.url
        yield server
        assert not server.rejection_reasons


@pytest.fixture
def run_cases(tmp_path, capsys, model_server):
    """Run the YAML `cases` on the harness's desk. Returns whether they passed, and the output."""

    async def run(cases, changes=None, tools="", **options):
        (write_desk(tmp_path, changes, tools) / "tests").mkdir(exist_ok=True)
        (tmp_path / "tests" / "cases.yml").write_text(cases, "utf-8")
        capsys.readouterr()
        is_passed = await run_conversation_tests(tmp_path, **options)
        return is_passed, capsys.readouterr().out

    return run

from unittest.mock import Mock

import pytest

from bot.knowledge import Document
from bot.knowledge.connectors import directory
from bot.knowledge.connectors.directory import DirectorySource
from bot.knowledge.connectors.function import FunctionSource
from bot.knowledge.sources import SourceError
from tests.knowledge.helpers import create_scanned_pdf

RUNBOOK = Document("1", "Restart", "https://example.com/1", "Press the button.")


async def test_directory_sync_reads_only_changed_files(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "TIMESTAMP_RESOLUTION_SECONDS", 0)
    for name in "abc":
        (tmp_path / f"{name}.md").write_text("Old")
    await runner.fetch_texts(DirectorySource(tmp_path))
    (tmp_path / "b.md").write_text("Edited")
    (tmp_path / "c.md").unlink()
    monkeypatch.setattr(directory, "parse_file", parse_file := Mock(wraps=directory.parse_file))
    assert await runner.fetch_texts(DirectorySource(tmp_path)) == {"a": "Old", "b": "Edited"}
    parse_file.assert_called_once_with(b"Edited", "b.md")


@pytest.mark.parametrize(("placeholder", "expected_path"), [("{path}", "it/a%20b.md"), ("{slug}", "it/a%20b")])
async def test_url_template_receives_the_escaped_path(runner, tmp_path, placeholder, expected_path):
    (tmp_path / "it").mkdir()
    (tmp_path / "it" / "a b.md").write_text("Text")
    await runner.fetch_texts(DirectorySource(tmp_path, f"https://example.com/{placeholder}"))
    assert runner.documents["it/a b.md"].passages[0].url == f"https://example.com/{expected_path}"


async def test_each_unreadable_file_is_reported_and_the_rest_is_indexed(runner, tmp_path):
    for name, text in {"good.md": "Text", "a.exe": "x", "bad.pdf": "x", "empty.md": "", ".DS_Store": ""}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "scan.pdf").write_bytes(create_scanned_pdf())
    (tmp_path / "loop").symlink_to(tmp_path)
    assert await runner.fetch_texts(DirectorySource(tmp_path)) == {"good": "Text"}
    causes = {"a.exe": "type", "bad.pdf": "cannot be read", "empty.md": "no text", "loop": "link", "scan.pdf": "OCR"}
    for warning, (name, cause) in zip(runner.warnings, causes.items(), strict=True):
        assert warning.startswith(f"{tmp_path / name} ")
        assert cause in warning
    assert await runner.fetch_texts(DirectorySource(tmp_path / "good.md")) == {"good": "Text"}


async def test_empty_directory_is_a_warning_and_a_missing_one_is_an_error(runner, tmp_path):
    assert await runner.fetch_texts(DirectorySource(tmp_path)) == {}
    assert "no documents" in runner.warnings[0]
    with pytest.raises(SourceError, match="missing does not exist"):
        await runner.fetch_texts(DirectorySource(tmp_path / "missing"))


async def test_function_may_be_sync_or_async_and_may_return_or_yield(runner):
    async def return_documents():
        return [RUNBOOK]

    async def yield_documents():
        yield RUNBOOK

    for function in (lambda: iter([RUNBOOK]), return_documents, yield_documents):
        assert await runner.fetch_texts(FunctionSource(function)) == {"Restart": "Press the button."}


def fail_after_one_document():
    yield RUNBOOK
    raise ConnectionError


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (fail_after_one_document, "ConnectionError"),
        (list, "no documents"),
        (lambda: [RUNBOOK, RUNBOOK], "twice"),
        (lambda: [Document(1, "", "", "")], "str in each field"),
    ],
)
async def test_invalid_function_result_fails_the_sync(runner, function, cause):
    await runner.fetch_texts(FunctionSource(lambda: [RUNBOOK]))
    with pytest.raises(SourceError, match=cause):
        await runner.fetch_texts(FunctionSource(function))

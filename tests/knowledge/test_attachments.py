import pytest

from bot.knowledge import attachments
from bot.knowledge.attachments import ParseError, extract_attachment_text, is_document
from bot.knowledge.parsers import parse_file
from tests.knowledge.helpers import create_docx, create_pdf, create_pptx, create_xlsx

FILES = {
    "a.docx": create_docx("Error E42"),
    "a.pptx": create_pptx("Error E42"),
    "a.xlsx": create_xlsx([["Status"], ["Error E42"]]),
    "a.csv": b"status;count\nError E42;3\n",
    "a.pdf": create_pdf("Error E42"),
}


@pytest.mark.parametrize("name", FILES)
async def test_document_is_read_in_a_child_process(name):
    assert is_document(name, "")
    assert "Error E42" in await extract_attachment_text(FILES[name], name, "", 1_000)


def test_pdf_pages_after_the_needed_length_are_not_read():
    text = parse_file(create_pdf("First page", "Second page", "Third page"), "a.pdf", needed_length=30).text
    assert "Second page" in text and "Third page" not in text


async def test_corrupt_document_is_a_parse_error():
    with pytest.raises(ParseError, match="cannot be read"):
        await extract_attachment_text(b"not a zip archive", "a.docx", "", 1_000)


async def test_parser_is_killed_at_the_time_limit(monkeypatch):
    monkeypatch.setattr(attachments, "TIMEOUT_SECONDS", 0)
    with pytest.raises(ParseError, match="takes more than"):
        await extract_attachment_text(FILES["a.pdf"], "a.pdf", "", 1_000)


async def test_attached_documents_reach_the_prompt(harness):
    harness.queue_model_replies("An answer.")
    await harness.start_thread("See these.", files={name: FILES[name] for name in ("a.docx", "a.pdf")})
    assert harness.get_prompt().count("Error E42") == 2

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.errors import SetupError
from bot.text.files import read_examples, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", ["", "é", "The café won’t take £5 – why?\nnaïve\n"])
def test_file_decodes_identically_in_any_encoding(tmp_path, text, encoding, newline):
    (tmp_path / "page").write_text(text, encoding=encoding, newline=newline)
    assert read_text(tmp_path / "page") == text


@settings(derandomize=True, deadline=None)
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\xa0\ufeff"), max_size=8))
def test_short_utf8_file_is_decoded_as_utf8(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "short.txt"
    path.write_bytes(text.encode())
    assert read_text(path) == text


def test_examples_are_read_one_per_line_and_stripped(tmp_path):
    (tmp_path / "examples").write_bytes(" I was\xa0charged  twice \r\n\r\n#1190 is wrong".encode())
    assert read_examples(tmp_path / "examples") == ["I was charged twice", "#1190 is wrong"]


def test_missing_binary_or_oversized_file_is_rejected_with_its_name(tmp_path):
    (tmp_path / "sheet.xlsx").write_bytes(b"PK\x03\x04\x14\x00\x06\x00")
    (tmp_path / "huge.txt").touch()
    os.truncate(tmp_path / "huge.txt", 21_000_000)
    for name, cause in {"gone.txt": "No such file", "sheet.xlsx": "not plain text", "huge.txt": "20 MB"}.items():
        with pytest.raises(SetupError, match=f"{name}.*{cause}"):
            read_text(tmp_path / name)

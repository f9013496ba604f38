from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfWriter

from bot.knowledge.chunking import MAX_PASSAGE_LENGTH, chunk_document, chunk_text
from bot.knowledge.parsers import ParseError, office, parse_file
from tests.knowledge.helpers import (
    create_document,
    create_docx,
    create_pdf,
    create_pptx,
    create_scanned_pdf,
    create_xlsx,
)

REFUNDS = "Refunds reach your card within five days."
ROWS = [("Country", "Allowance"), *((f"Country {n}", f"{n} euros") for n in range(200))]


def get_passages(name, content):
    return [
        (passage.title, passage.heading, passage.text) for passage in chunk_document(create_document(name, content))
    ]


@pytest.mark.parametrize("line_end", ["\n", " \n", "\r\n"])
def test_markdown_is_split_at_real_headings_only(line_end):
    page = "---\nid: x\n---\nIntro\n\nGuide\n===\n## Setup\n```\n# a comment\n```\n<!-- draft -->\n## No parking\n"
    assert get_passages("it/vpn.md", page.replace("\n", line_end)) == [
        ("vpn", "", "Intro"),
        ("vpn", "Guide > Setup", "```\n# a comment\n```"),
        ("vpn", "Guide > No parking", "No parking"),
    ]


@pytest.mark.parametrize(
    "front_matter", ["---\ntitle: 'VPN: setup'\n---", "---\ntitle: VPN: setup\n---", '+++\ntitle = "VPN: setup"\n+++']
)
def test_title_is_read_from_front_matter(front_matter):
    assert get_passages("a.md", f"{front_matter}\nConnect.") == [("VPN: setup", "", "Connect.")]


def test_mdx_keeps_its_structure_without_its_syntax():
    page = (
        "import Tabs from '@theme/Tabs';\n\n# VPN {#vpn}\n{/* draft */}\n<Tabs values={[1, 2]}>\n"
        '  <TabItem value="mac" label="macOS">\n    ## Install\n    Run `<Setup />`.\n  </TabItem>\n</Tabs>\n'
        "```js\nimport x from 'y';\n```\n"
    )
    first, second = get_passages("a.mdx", page)
    assert first == ("VPN", "", "**macOS**")
    assert (second[1], " ".join(second[2].split())) == ("Install", "Run `<Setup />`. ```js import x from 'y'; ```")


@given(st.lists(st.sampled_from(["word", " ", ". ", "\n", "\n\n", "x" * 300, "y" * 900])).map("".join))
def test_chunking_loses_no_text_and_respects_the_length_limit(text):
    chunks = list(chunk_text(text))
    assert "".join("".join(chunks).split()) == "".join(text.split())
    assert all(0 < len(chunk) <= MAX_PASSAGE_LENGTH for chunk in chunks)


def test_html_is_read_without_navigation_or_scripts():
    html = f"<title>Site</title><nav>Home</nav><script>go()</script><h1>Money</h1><p>{REFUNDS}</p>"
    assert get_passages("faq.html", html) == [("Money", "", REFUNDS)]
    assert get_passages("faq.html", f"<div>Menu</div><main>{html}</main>") == [("Money", "", REFUNDS)]


def test_title_with_inline_code_is_not_repeated_as_a_heading():
    assert get_passages("a.html", "<h1><code>json</code> module</h1><p>Text</p>") == [("json module", "", "Text")]


def test_merged_cells_keep_values_in_their_columns():
    html = (
        "<table><tr><th rowspan=2>Region</th><th colspan=2>Days</th></tr><tr><th>Leave</th><th>Notice</th></tr>"
        "<tr><td rowspan=2>Europe</td><td>25</td><td>30</td></tr><tr><td><b>a|b</b></td><td>60</td></tr></table>"
    )
    assert parse_file(html.encode(), "a.html").text.split("\n") == [
        "| Region | Days Leave | Days Notice |",
        "| --- | --- | --- |",
        "| Europe | 25 | 30 |",
        "| Europe | **a\\|b** | 60 |",
    ]


def test_merged_spreadsheet_cells_keep_values_in_their_columns():
    data = create_xlsx([("Region", "Leave", "Notice"), ("Europe", 25, 30), ("", 28, 60)], "A2:A3")
    assert [cell.strip() for cell in parse_file(data, "a.xlsx").text.splitlines()[-1].split("|")[2:4]] == ["28", "60"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", "\n".join(f"| {a} | {b} |" for a, b in [ROWS[0], ("---", "---"), *ROWS[1:]])),
        ("a.html", "<table>" + "".join(f"<tr><td>{a}</td><td>{b}</td></tr>" for a, b in ROWS) + "</table>"),
        ("a.csv", "\n".join(map(",".join, ROWS))),
        ("semicolons.csv", "\n".join(map(";".join, ROWS))),
        ("a.xlsx", create_xlsx(ROWS)),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_every_passage_of_a_long_table_has_the_header(name, content):
    tables = [text.split("\n") for _, _, text in get_passages(name, content)]
    assert len(tables) > 1
    assert {lines[0] for lines in tables} == {"| Country | Allowance |"}
    assert [row for lines in tables for row in lines[2:]] == [f"| {a} | {b} |" for a, b in ROWS[1:]]


@pytest.mark.parametrize(
    ("encoding", "text"), [("windows-1250", "Zażółć gęślą"), ("gbk", "退款会在十九个工作日内退回")]
)
def test_declared_encoding_is_used(encoding, text):
    assert parse_file(f'<meta charset="{encoding}"><p>{text}'.encode(encoding), "a.html").text == text
    assert parse_file(text.encode(encoding), media_type=f"text/plain; charset={encoding}").text == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_unicode_and_western_text_need_no_declaration(encoding):
    assert parse_file("The café won’t take £5 – why?".encode(encoding), "a.txt").text == "The café won’t take £5 – why?"


@pytest.mark.parametrize(("encoding", "text"), [("gbk", "VPN 退款"), ("shift_jis", "できます"), ("cp1251", "пароль")])
def test_undeclared_legacy_encoding_is_refused(encoding, text):
    with pytest.raises(ParseError, match="UTF-8"):
        parse_file(text.encode(encoding), "a.txt")


@pytest.mark.parametrize(
    ("name", "create_file", "heading"),
    [("terms.docx", create_docx, ""), ("terms.pptx", create_pptx, ""), ("terms.PDF", create_pdf, "page 1")],
)
def test_binary_formats_are_read(name, create_file, heading):
    assert get_passages(name, create_file(REFUNDS)) == [("terms", heading, REFUNDS)]


def test_partly_scanned_pdf_is_read_with_a_warning():
    writer, output = PdfWriter(clone_from=BytesIO(create_pdf(REFUNDS))), BytesIO()
    writer.append(BytesIO(create_scanned_pdf()))
    writer.write(output)
    parsed = parse_file(output.getvalue(), media_type="application/pdf")
    assert REFUNDS in parsed.text
    assert "page 2" in parsed.warnings[0]


@pytest.mark.parametrize(
    ("name", "create_data", "cause"),
    [
        ("a.exe", lambda: b"x", "unsupported file type"),
        ("a.docx", lambda: b"x", "cannot be read"),
        ("a.csv", lambda: b"," * 3_000 + b"\na" * 3_000, "5,000,000 cells"),
        ("a.xlsx", lambda: create_xlsx([("a", "b")], "A1:XFD1048576"), "converter's limit"),
        ("a.txt", lambda: b"x" * 20_000_001, "limit of 20 MB"),
        ("a.html", lambda: b"<table>" + b"<tr><td colspan=1000>x</td></tr>" * 600, "500,000 cells"),
    ],
)
def test_bad_file_is_refused_with_its_cause(name, create_data, cause):
    with pytest.raises(ParseError, match=cause):
        parse_file(create_data(), name)


def test_archive_is_refused_by_its_decompressed_size(monkeypatch):
    monkeypatch.setattr(office, "MAX_UNCOMPRESSED_BYTES", 1_000_000)
    with pytest.raises(ParseError, match="when decompressed"):
        parse_file(create_docx("x" * 1_000_000), "a.docx")


def test_hidden_slide_is_skipped():
    assert "Layoffs" in parse_file(create_pptx("Layoffs", 'show="1"'), "a.pptx").text
    with pytest.raises(ParseError, match="has no text"):
        parse_file(create_pptx("Layoffs", 'show="0"'), "a.pptx")


@pytest.mark.parametrize("first_name", ["Country", ""])
@pytest.mark.parametrize("title_rows", [[], [["Leave policy"], [""]], [["sep=,"]], [["Exported"], ["By", "HR"]]])
@pytest.mark.parametrize("file_name", ["a.csv", "a.xlsx"])
def test_each_passage_of_a_sheet_has_the_header_below_its_title_rows(file_name, title_rows, first_name):
    rows = [*title_rows, [first_name, "Leave days", "Notes"], *([f"Land {n}", str(n), "None"] for n in range(100))]
    content = "\n".join(map(",".join, rows)) if file_name == "a.csv" else create_xlsx(rows)
    passages = [passage for passage in chunk_document(create_document(file_name, content)) if "Land" in passage.text]
    assert len(passages) > 1
    assert all("Leave days" in passage.text for passage in passages)

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.integrations.tickets.markup import convert_html_to_text, format_markdown, format_title, format_zendesk_html

FRAGMENTS = ["`", "```", "~~~", "\n", "\n\n", " ", "  ", "@a", "#1", "<!--", "-->", "<b>", "&lt;", "{{", "}}", "é", "a"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=20).map(lambda fragments: f"a{''.join(fragments)}z")


@given(texts)
def test_markdown_is_one_code_block_that_holds_the_text(text):
    [token] = MarkdownIt().parse(format_markdown(text))
    assert (token.type, token.content) == ("fence", f"{text}\n")


@given(texts)
def test_html_converts_back_to_the_same_words_and_lines(text):
    def split_words(value):
        return [line.split() for line in value.split("\n")]

    assert split_words(convert_html_to_text(format_zendesk_html(text))) == split_words(text)


@given(st.text(st.sampled_from("a 🙂\n@"), min_size=190, max_size=300))
def test_title_is_one_line_within_the_limit(text):
    title = format_title(text)
    assert "\n" not in title
    assert len(title.encode("utf-16-le")) <= 2 * 255


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<p>One</p>\n\n<p>Two<br/>\nthree</p>", "One\nTwo\nthree"),
        ("<ul>\n<li>a</li>\n<li>b</li></ul>", "- a\n- b"),
        ("Run:<pre>if a:\n    b</pre>", "Run:\nif a:\n    b"),
        ('<a href="https://example.com/x">your bank</a>', "your bank (https://example.com/x)"),
        ('<a href="https://example.com">https://example.com</a>', "https://example.com"),
        ("<style>p {}</style><!-- hidden\n -->a &lt; b <img src='x.png'>", "a < b [image]"),
    ],
)
def test_html_becomes_its_visible_text(markup, expected):
    assert convert_html_to_text(markup) == expected

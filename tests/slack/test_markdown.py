from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.sandbox.slack.mentions import find_mentions
from bot.slack.views.markdown import escape_markdown
from bot.text.markdown import split_markdown, strip_emphasis

TEXT_FRAGMENTS = [
    "<",
    ">",
    "!here",
    "@U1",
    "@channel",
    "!subteam^S1",
    "`",
    "```",
    "~~~",
    "\n",
    "    ",
    "\\",
    "|",
    " ",
    "a",
    "\r",
]
MAX_BLOCK_LENGTH = 12_000


@given(st.lists(st.sampled_from(TEXT_FRAGMENTS), max_size=30).map("".join))
def test_escaped_markdown_contains_no_mentions(text):
    assert find_mentions({"blocks": [{"type": "markdown", "text": escape_markdown(text)}]}) == []


@given(
    st.lists(
        st.tuples(st.sampled_from(["word ", "x", "<", "@here ", "line\n", "\n"]), st.integers(1, 6000)), max_size=5
    )
)
def test_split_parts_respect_limit_and_preserve_content(runs):
    text = "start " + "".join(piece * count for piece, count in runs)
    parts = split_markdown(text)

    assert max(len(escape_markdown(part)) for part in parts) <= MAX_BLOCK_LENGTH
    assert "".join("".join(parts).split()) == "".join(text.split())


def test_code_is_not_escaped():
    code = "Use `a < b && c`:\n\n```html\n<b>&amp;</b> me@example.com\n```"

    assert escape_markdown(code) == code


def test_split_code_block_is_fenced_in_every_part():
    lines = [f"print({number})  # a line of code" for number in range(1000)]
    parts = split_markdown("\n".join(["```python", *lines, "```"]))

    tokens = [token for part in parts for token in MarkdownIt().parse(part)]
    assert len(parts) > 1
    assert {(token.type, token.info) for token in tokens} == {("fence", "python")}
    assert "".join(token.content for token in tokens).splitlines() == lines


def test_split_table_repeats_header_in_every_part():
    parts = split_markdown(
        "\n".join(["| Invoice | Total |", "|---|---|", *(f"| INV-{n} | {n} |" for n in range(1500))])
    )

    assert len(parts) > 1
    assert all(part.startswith("| Invoice | Total |\n|---|---|\n| INV-") for part in parts)


def test_emphasis_markers_are_removed_only_outside_code():
    text = "# Title\nUse **force** with `f(**a, **b)`:\n```\n# comment\n```"

    assert strip_emphasis(text) == "Title\nUse force with `f(**a, **b)`:\n```\n# comment\n```"

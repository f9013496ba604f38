"""Converts plain text to each tracker's markup, so that it renders literally, and a tracker's HTML to plain text."""

import html
import json
import re

from bot.integrations.tickets.http import Json

ZERO_WIDTH_SPACE = "\u200b"
MAX_TITLE_LENGTH = 200  # Trackers accept 255 characters.
MAX_ADF_JSON_LENGTH = 30_000  # Jira accepts 32,767 characters after conversion.
HTML_BLOCK_TAGS = ("p", "div", "li", "tr", "pre", "blockquote", "h1", "h2", "h3", "h4", "h5", "h6")


def format_title(text: str) -> str:
    """Return one line with no mention, issue reference or placeholder. A title has no code span to hold them."""
    line = re.sub(r"[@#](?=\w)|\{(?=[{%])", rf"\g<0>{ZERO_WIDTH_SPACE}", " ".join(text.split()))
    encoded = line.encode("utf-16-le", "replace")  # Jira counts UTF-16 code units.
    if len(encoded) <= 2 * MAX_TITLE_LENGTH:
        return line
    return encoded[: 2 * MAX_TITLE_LENGTH - 2].decode("utf-16-le", "ignore") + "…"


def format_markdown(text: str) -> str:
    """Fence `text`. GitHub parses no mention, issue reference or HTML inside a code block."""
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def format_wiki_markup(text: str) -> str:
    escaped = re.sub(r"(?i)\{(?=noformat)|\[(?=~)", rf"\g<0>{ZERO_WIDTH_SPACE}", text)
    return f"{{noformat}}\n{escaped}\n{{noformat}}"


def build_adf_document(text: str, url: str = "") -> Json:
    """Build an Atlassian document of text nodes, which never mention anyone, followed by a link to `url`."""
    nodes: list[Json] = []
    for line in text.split("\n"):
        nodes += [{"type": "text", "text": line}, {"type": "hardBreak"}] if line else [{"type": "hardBreak"}]
    blocks = [{"type": "paragraph", "content": nodes[:-1]}]
    if len(json.dumps(blocks, ensure_ascii=False)) > MAX_ADF_JSON_LENGTH:  # Many short lines: a code block is one node.
        blocks = [{"type": "codeBlock", "content": [{"type": "text", "text": text}]}]
    if url:
        link = {"type": "text", "text": url, "marks": [{"type": "link", "attrs": {"href": url}}]}
        blocks.append({"type": "paragraph", "content": [link]})
    return {"type": "doc", "version": 1, "content": blocks}


def format_zendesk_html(text: str) -> str:
    """Zendesk expands `{{placeholders}}` except inside <code>. Nothing documents that for `{% tags %}`."""
    lines = []
    for line in html.escape(text, quote=False).replace("{%", f"{{{ZERO_WIDTH_SPACE}%").split("\n"):
        spaced_line = re.sub(r"(?<![^ ]) ", "&nbsp;", line)
        lines.append(f"<code>{spaced_line}</code>" if "{{" in line else spaced_line)
    return f"<p>{'<br>'.join(lines)}</p>"


def convert_html_to_text(markup: str) -> str:
    """Return the visible text. A link shows its URL, so that a label cannot disguise it."""
    from bs4 import BeautifulSoup

    document = BeautifulSoup(f"<div>{markup}</div>", "html.parser")
    for element in document(["script", "style"]):
        element.decompose()
    for string in document.find_all(string=True):
        if "\n" in string and not string.find_parent("pre") and not string.PREFIX:  # A comment has a PREFIX.
            string.replace_with(re.sub(r"\s*\n\s*", " ", string))
    for link in document.select("a[href^=http]:not(.user-hover)"):
        if link["href"] != link.get_text():
            link.append(f" ({link['href']})")
    for image in document("img"):
        image.replace_with(f"[{image.get('alt') or 'image'}]")
    for line_break in document("br"):
        line_break.replace_with("\n")
    for cell in document(["td", "th"]):
        cell.append(" ")
    for list_item in document("li"):
        list_item.insert(0, "- ")
    for block in document(HTML_BLOCK_TAGS):
        block.insert_before("\0")
        block.append("\0")
    text = re.sub(r"[ \0]*\0[ \0]*", "\n", document.get_text())
    return re.sub(r" *\n ?(?! )", "\n", text).replace("\xa0", " ").strip()

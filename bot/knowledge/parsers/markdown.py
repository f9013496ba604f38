"""Markdown and MDX as documentation site generators write them."""

import re
import tomllib

import yaml

from bot.knowledge.parsers.common import ParsedFile

FRONT_MATTER = re.compile(r"\A\s*(---|\+\+\+) *\n(\s*(?:#.*\n\s*)*[\w-]+ *[:=](?s:.{0,20000}?))\n\1 *(?:\n|\Z)")
CODE = re.compile(r"(^[ \t]*(?:```|~~~)(?s:.*?)(?:^[ \t]*(?:```|~~~)[ \t]*$|\Z)|`[^`\n]+`)", re.MULTILINE)
MDX_STATEMENT = re.compile(
    r"""^import (?:(?:\{[^}]{0,2000}\}|[\w*, {}]+) from )?["'].*$|^export (?:const|default|function) .*(?:\n.+)*"""
    r"|\{/\*(?s:.{0,5000}?)\*/\}",
    re.MULTILINE,
)
COMPONENT_TAG = re.compile(r"</?[A-Z][\w.]*(\s(?:[^<>{}]|\{[^\n]{0,500}?\}(?!\})){0,2000}+)?/?>")
COMPONENT_LABEL = re.compile(r"""\b(?:title|label)=(["'])(.*?)\1""")


def parse_markdown(text: str, is_mdx: bool = False) -> ParsedFile:
    title = ""
    if match := FRONT_MATTER.match(text):
        title, text = _read_title(match[1], match[2]), text[match.end() :]
    if is_mdx or "from '@theme/" in text.replace('"', "'"):  # Docusaurus compiles .md files as MDX.
        text = "".join(_convert_mdx_part(part, is_code=index % 2 == 1) for index, part in enumerate(CODE.split(text)))
    return ParsedFile(text, title)


def _read_title(delimiter: str, front_matter: str) -> str:
    try:
        fields = yaml.load(front_matter, yaml.BaseLoader) if delimiter == "---" else tomllib.loads(front_matter)
    except (yaml.YAMLError, tomllib.TOMLDecodeError):  # Typically an unquoted colon, as in "title: VPN: setup".
        fields = dict(re.findall(r"^(title): *(.*)", front_matter, re.MULTILINE))
    title = fields.get("title") if isinstance(fields, dict) else None
    return title.strip() if isinstance(title, str) else ""


def _convert_mdx_part(text: str, is_code: bool) -> str:
    """MDX has no indented code blocks, so a heading or a fence inside a component may be indented."""
    if is_code:
        return re.sub(r"(?m)^[ \t]+(?=```|~~~)", "", text)
    text = COMPONENT_TAG.sub(_format_component_label, MDX_STATEMENT.sub("", text))
    return re.sub(r"(?<=\n)[ \t]+(?=#{1,6} |\|)", "", text)


def _format_component_label(tag: re.Match[str]) -> str:
    label = COMPONENT_LABEL.search(tag[1] or "")
    return f"**{label[2]}**\n" if label else ""

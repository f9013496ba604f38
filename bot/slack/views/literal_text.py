"""Renders text from a tracker with no formatting or mentions, but with clickable URLs."""

import re

from bot.slack.views.blocks import Block

URL_PATTERN = re.compile(r"(https?://[^\s<>()\"]{0,1999}[^\s<>()\".,;:!?'])")


def render_literal_text(text: str) -> Block:
    elements = [
        {"type": "link", "url": segment} if index % 2 else {"type": "text", "text": segment}
        for index, segment in enumerate(URL_PATTERN.split(text))
        if segment
    ]
    return {"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": elements}]}

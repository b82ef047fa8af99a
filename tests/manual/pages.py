"""The manual's pages, taken apart by a Markdown parser."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")]}


class Block(NamedTuple):
    language: str
    text: str
    lead_in: str
    """The paragraph just before it, on one line."""

    @property
    def lines(self):
        """With the continued lines of a command joined."""
        return (re.sub(r"\\?\n +", " ", self.text) if self.language == "sh" else self.text).splitlines()


@cache
def _tokens(path):
    return MarkdownIt().enable("table").parse(path.read_text("utf-8"))


def _spans(path):
    return [child for token in _tokens(path) for child in token.children or []]


def blocks(path):
    lead_in = ""
    for token in _tokens(path):
        if token.type == "inline":
            lead_in = " ".join(token.content.split())
        elif token.type in ("fence", "code_block"):
            yield Block(token.info if token.type == "fence" else "indented", token.content, lead_in)
            lead_in = ""


def inline_code(path):
    return [span.content for span in _spans(path) if span.type == "code_inline"]


def links(path):
    return [span.attrs[key] for span in _spans(path) for key in ("href", "src") if key in span.attrs]


def anchors(path):
    """As GitHub makes them of the headings."""
    tokens = _tokens(path)
    headings = [tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

"""The manual's pages, read as Markdown."""

import functools
import re
from collections import Counter
from pathlib import Path

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[1]
PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])


@functools.cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def _all_tokens(page):
    return [each for token in _tokens(page) for each in (token, *(token.children or ()))]


def code_of(page):
    """Its blocks of code, and its spans."""
    return [
        [token.content for token in _all_tokens(page) if token.type == kind]
        for kind in ("fence", "code_inline")
    ]


def links_of(page):
    """The targets of its links and pictures that are in this repository."""
    targets = []
    for token in _all_tokens(page):
        targets += [token.attrs[name] for name in ("href", "src") if name in token.attrs]
        if token.type.startswith("html"):
            targets += re.findall(r'(?:href|src|srcset)="([^"]+)"', token.content)
    return [target for target in targets if "://" not in target]


def anchors_of(page):
    """As GitHub makes them from its headings."""
    tokens, seen, anchors = _tokens(page), Counter(), set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(part.content for part in tokens[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return anchors

"""Puts generated text between a page's markers. All else on the page is written by hand."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from load_tests.chat.results import BenchmarkError

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("performance.md", "fleet-benchmarks.md")

_MARKED = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Block(NamedTuple):
    text: str
    plots: Mapping[str, str] = {}
    """SVG by file name."""


def marked_names(page: str) -> list[str]:
    return [match[2] for match in _MARKED.finditer(page)]


def fill(page: str, blocks: Mapping[str, Block]) -> str:
    """A place with no block keeps what it has, so a part can be measured alone."""

    def filled(match: re.Match[str]) -> str:
        block = blocks.get(match[2])
        return f"{match[1]}\n{block.text}\n\n{match[3]}" if block else match[0]

    return _MARKED.sub(filled, page)


def write_pages(docs: Path, blocks: Mapping[str, Block]) -> None:
    unplaced = set(blocks)
    for name in PAGES:
        page = (docs / name).read_text()
        (docs / name).write_text(fill(page, blocks))
        unplaced -= set(marked_names(page))
    for block in blocks.values():
        for name, svg in block.plots.items():
            (docs / name).write_text(svg)
    if unplaced:
        raise BenchmarkError(f"no page has markers for {', '.join(sorted(unplaced))}")

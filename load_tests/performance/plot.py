"""Rows of bar charts, as an SVG that follows the reader's light or dark theme."""

from collections.abc import Callable, Iterator, Sequence
from html import escape
from statistics import median
from typing import NamedTuple

_WIDTH, _LABELS_WIDTH, _VALUE_WIDTH = 880, 190, 58
_TITLE_HEIGHT, _LINE_HEIGHT, _BAR_HEIGHT, _GAP = 30, 18, 12, 12

# It has its own background, as a page's theme need not be the system's.
_STYLE = """<style>
svg { font: 12px sans-serif; --paper: #fff; --ink: #1f2328; --ours: #3b8be0; --peer: #b1b8c1 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --ours: #2f78c8; --peer: #59626d }
}
text { fill: var(--ink) }
.title { font-weight: bold }
.paper { fill: var(--paper) }
.ours { fill: var(--ours) }
.peer { fill: var(--peer) }
.range { stroke: var(--ink) }
.mark { stroke: #e8790c; stroke-width: 2.5 }
</style>"""


class Bar(NamedTuple):
    value: float
    least: float
    most: float
    is_ours: bool
    mark: float | None
    """A limit or a goal."""

    @classmethod
    def of(cls, samples: Sequence[float], is_ours: bool, mark: float | None) -> "Bar":
        return cls(median(samples), min(samples), max(samples), is_ours, mark)


class Panel(NamedTuple):
    title: str
    bars: dict[str, Bar]
    """By label."""


class Row(NamedTuple):
    """Its panels share their labels, and each has a scale of its own from zero."""

    title: str
    panels: Sequence[Panel]
    show: Callable[[float], str]


def plot(rows: Sequence[Row], legend: str) -> str:
    parts, top = [], 0
    for row in rows:
        labels = list(dict.fromkeys(label for panel in row.panels for label in panel.bars))
        parts += [f'<g transform="translate(0 {top})">', *_draw_row(row, labels), "</g>"]
        top += _TITLE_HEIGHT + _LINE_HEIGHT * len(labels) + _GAP
    height = top + 2 * _GAP
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
            f'width="{_WIDTH}">',
            _STYLE,
            f'<rect class="paper" width="{_WIDTH}" height="{height}" fill="white"/>',
            *parts,
            _text(_GAP, top + _GAP, legend),
            "</svg>\n",
        ]
    )


def _draw_row(row: Row, labels: list[str]) -> Iterator[str]:
    middles = {
        label: _TITLE_HEIGHT + _LINE_HEIGHT * (line + 0.5) for line, label in enumerate(labels)
    }
    yield _text(_GAP, _TITLE_HEIGHT - _GAP, row.title, 'class="title"')
    yield from (_text(_GAP, y, label) for label, y in middles.items())
    width = (_WIDTH - _LABELS_WIDTH) / len(row.panels)
    for place, panel in enumerate(row.panels):
        left = _LABELS_WIDTH + place * width + _VALUE_WIDTH
        yield _text(left, _TITLE_HEIGHT - _GAP, panel.title, 'class="title"')
        largest = max((max(bar.most, bar.mark or 0) for bar in panel.bars.values()), default=1)
        scale = (width - _VALUE_WIDTH - _GAP) / largest
        for label, bar in panel.bars.items():
            yield _text(left - 6, middles[label], row.show(bar.value), 'text-anchor="end"')
            yield from _draw_bar(bar, left, middles[label], scale)


def _draw_bar(bar: Bar, left: float, y: float, scale: float) -> Iterator[str]:
    yield (
        f'<rect class="{"ours" if bar.is_ours else "peer"}" x="{left:.1f}" '
        f'y="{y - _BAR_HEIGHT / 2}" width="{bar.value * scale:.1f}" height="{_BAR_HEIGHT}"/>'
    )
    if bar.least < bar.most:
        begin, end = left + bar.least * scale, left + bar.most * scale
        yield f'<path class="range" d="M{begin:.1f} {y}H{end:.1f}"/>'
    if bar.mark:
        x = left + bar.mark * scale
        yield f'<path class="mark" d="M{x:.1f} {y - _LINE_HEIGHT / 2}v{_LINE_HEIGHT}"/>'


def _text(x: float, middle: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{middle + 4:.1f}" {attributes}>{escape(words)}</text>'

"""Markdown for the results."""

from collections.abc import Callable, Sequence
from statistics import median


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def median_and_range(values: Sequence[float], show: Callable[[float], str]) -> str:
    """A single value has no range."""
    middle, least, most = map(show, (median(values), min(values), max(values)))
    return f"{middle} ({least} to {most})" if len(values) > 1 else middle


def verdict(goal: str, met: bool) -> str:
    return f"{goal}: {'met' if met else '**missed**'}"


def with_disturbances(text: str, disturbed: Sequence[str]) -> str:
    if not disturbed:
        return text
    return f"{text}\n\nOther work shared the cores during: {'; '.join(disturbed)}."

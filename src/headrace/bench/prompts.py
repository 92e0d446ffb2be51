"""Prompts that no server has seen, yet are the same for every server."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

# After a space, each is one token in the usual vocabularies, so no tokenizer is needed.
_COMMON_WORDS = """
    water river stone field house road city night light power wind rain tree door wall floor table
    paper letter number order point place world story voice music color market money school family
    friend child mother father people animal horse bird fish food bread glass metal wood fire earth
    land hill island sea ship train car engine machine line circle center side end morning summer
    winter year month week hour minute question answer reason idea plan work game team law war
    open close begin turn move carry build break find keep leave bring hold read write speak learn
    walk run stand fall rise grow change follow meet watch wait send pay sell long short high low
    old young new small large heavy dark clear cold warm deep wide early late strong simple green
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Prompts:
    words: Sequence[str] = tuple(_COMMON_WORDS)

    def text(self, *place: object, words: int) -> str:
        """The prompt for one place in a benchmark, such as (seed, round, request)."""
        return " ".join(random.Random(repr(place)).choices(self.words, k=words))

"""The `[drift]` table of serving.toml."""

from typing import Annotated

import msgspec

MAX_ELEMENTS = 1024
"""Of a larger row, this many are drawn. Of strings, only about the first so many are looked at."""


class DriftSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    window: Annotated[int, msgspec.Meta(ge=50, le=10_000)] = 1000
    samples_per_sec: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 20.0
    threshold: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.15
    max_features: Annotated[int, msgspec.Meta(ge=8, le=MAX_ELEMENTS)] = 256
    ignore: tuple[str, ...] = ()

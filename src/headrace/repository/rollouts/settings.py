"""The tables [rollout] and [objectives] of serving.toml."""

from typing import Annotated, Literal

import msgspec

Mode = Literal["canary", "shadow"]
Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
Version = Annotated[int, msgspec.Meta(ge=0)]

_Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
_Time = Annotated[float, msgspec.Meta(gt=0, le=10**9)]


class RolloutSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    mode: Mode = "canary"
    percent: Percent = 10.0
    stable: Version | None = None
    candidate: Version | None = None
    tolerance: Annotated[float, msgspec.Meta(ge=0, le=10**9)] = 1e-5


class Objectives(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    error_rate: _Share | None = None
    latency_ms: _Time | None = None
    first_token_ms: _Time | None = None
    difference_rate: _Share | None = None
    percentile: Annotated[float, msgspec.Meta(ge=50, le=100)] = 95.0
    min_requests: Annotated[int, msgspec.Meta(ge=1, le=10**6)] = 20
    window_secs: Annotated[float, msgspec.Meta(ge=1, le=86400)] = 300.0


class Wish(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What an operator asks of a rollout. None leaves a setting as it is."""

    mode: Mode | None = None
    percent: Percent | None = None
    stable: Version | None = None
    candidate: Version | None = None

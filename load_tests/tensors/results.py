"""What is measured, and the raw results, as they are kept in the JSON file."""

from typing import Literal

import msgspec

Protocol = Literal["http", "grpc"]


class Load(msgspec.Struct, frozen=True):
    model: str
    protocol: Protocol
    clients: int
    batching: bool = True

    @property
    def goal(self) -> float:
        """Of Headrace's requests/s over Triton's."""
        return 1.5 if (self.model, self.protocol) == ("tiny", "http") else 1.0


class Figures(msgspec.Struct, frozen=True):
    requests_s: float
    p50_ms: float
    p99_ms: float
    mean_batch: float


class Run(msgspec.Struct, frozen=True):
    server: str
    load: Load
    figures: Figures
    disturbed: bool = False
    """Other work had a share of the cores."""

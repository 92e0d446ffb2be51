"""What a run of one target comes to."""

import msgspec


class Result(msgspec.Struct):
    target: str
    inputs: int = 0
    accepted: int = 0
    """Those that passed every check of the product's, and so went all the way."""

    seconds: float = 0.0
    coverage: float | None = None
    """Of the lines in the functions of the target's modules."""

    findings: dict[str, str] = {}
    """For each kind of fault, the first input that showed it."""

"""Other models, as a pipeline sees them."""

import contextlib
from collections.abc import Sequence
from typing import Protocol

from headrace.core.caller import Caller
from headrace.core.errors import RequestError
from headrace.core.inference import InferRequest, Inferrer
from headrace.core.signature import Signature


class Callee(Inferrer, Protocol):
    name: str
    version: int
    signature: Signature
    may_answer_once: bool
    """A call with room for only one response can be made."""

    @property
    def is_ready(self) -> bool: ...

    @property
    def steps(self) -> Sequence[tuple[str, str]]:
        """The names and versions of the models to which it hands its work."""


class Models(Protocol):
    def find(self, name: str, version: str = "") -> Callee:
        """Raises RequestError. The request must be submitted in the same turn of the loop."""

    def route(self, name: str, version: str, request: InferRequest | None) -> Callee:
        """As `find`, for a request: during a canary, it may be given another version."""

    def reachable(self, name: str, version: str) -> Sequence[Callee]:
        """All that `route` may give."""

    def seen_by(self, caller: Caller) -> "Models":
        """Those that it may not call do not exist."""


def models_under(model: Callee, models: Models) -> list[Callee]:
    """Its steps, and theirs, as far as they are being served."""
    found = []
    for step in model.steps:
        with contextlib.suppress(RequestError):
            for callee in models.reachable(*step):
                found += [callee, *models_under(callee, models)]
    return found

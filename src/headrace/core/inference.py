"""A request with tensors, and the interface of a model that answers it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import msgspec

from headrace.core.caller import ANYONE, Caller
from headrace.core.errors import RequestError

Buffer = bytes | bytearray | memoryview
Parameters = Mapping[str, bool | int | float | str]


# Structs rather than dataclasses: several are made for each request, and these cost a fifth.
class Tensor(msgspec.Struct, frozen=True, gc=False):
    name: str
    datatype: str
    shape: tuple[int, ...]
    data: Buffer
    """As the protocol's binary form has it, and as many elements as the shape."""


class InferRequest(msgspec.Struct, frozen=True, gc=False):
    inputs: Sequence[Tensor]
    outputs: Sequence[str] = ()
    """None stands for all."""

    id: str = ""
    parameters: Parameters = {}
    priority: int = 0
    """1 is the highest, and 0 leaves it to the model."""

    timeout_us: int = 0
    origin: object = None
    """What waits for it, if another model has made it."""

    caller: Caller = ANYONE


class InferResponse(msgspec.Struct, frozen=True, gc=False):
    outputs: Sequence[Tensor]
    parameters: Parameters | None = None
    is_cached: bool = False


Outcome = InferResponse | RequestError | None
Receiver = Callable[[Outcome, bool], None]
"""Given each response of a request, and whether it is the last, which comes exactly once.

A decoupled model may go on after an error, and may end with None."""


class Call(Protocol):
    def cancel(self) -> None:
        """Unless it has ended, its receiver gets CancelledRequestError as the last."""


class Inferrer(Protocol):
    def submit(self, request: InferRequest, receiver: Receiver) -> Call:
        """Admits the request or raises RequestError. The receiver is not called from here."""

"""A connection's last infer request and its answer, which most of the next ones repeat.

A message that differs from it only in its tensors' bytes means the same, so it is not parsed. The
same goes for writing an answer. No precedent is shared, so the time taken tells nothing of others.
"""

from collections.abc import Callable

from msgspec.structs import replace

from headrace.api.v2.inference import Asked
from headrace.core.inference import Buffer, InferRequest, InferResponse, Tensor
from headrace.repository.served import ServedModel

_MAX_KEPT_BYTES = 4096
# Not every run of bytes is such a tensor.
_CHECKED_DATATYPES = ("BYTES", "BOOL")

Framing = Callable[[int], bytes] | None
"""What a wire puts before a tensor of so many bytes, if anything. It is a part of its own."""


class Precedent:
    def __init__(self, message: Buffer, asked: Asked, framing: Framing) -> None:
        """The message must end in its inputs, in their order, and `can_be_one` must hold."""
        inputs = asked.request.inputs
        self.asked = replace(asked, request=replace(asked.request, inputs=()))
        self._size = len(message)
        gaps = [len(framing(len(each.data))) if framing else 0 for each in inputs]
        at, end = 0, len(message) - sum(gaps) - sum(len(each.data) for each in inputs)
        self._inputs = []
        for each, gap in zip(inputs, gaps, strict=True):
            start, end = end + gap, end + gap + len(each.data)
            before = bytes(message[at:start])
            self._inputs.append((before, at, start, end, each.name, each.datatype, each.shape))
            at = end
        self._parts_per_output = 2 if framing else 1
        self._answer_form: list[object] = []
        self._answer: list[Buffer] = []

    def request_in(self, message: Buffer) -> InferRequest | None:
        if len(message) != self._size:
            return None
        inputs = []
        for before, at, start, end, name, datatype, shape in self._inputs:
            if bytes(message[at:start]) != before:
                return None
            inputs.append(Tensor(name, datatype, shape, message[start:end]))
        return replace(self.asked.request, inputs=inputs)

    def answer_for(self, model: ServedModel, response: InferResponse) -> list[Buffer] | None:
        form, data = _form_and_data(model, response)
        if form != self._answer_form or response.parameters:
            return None
        parts, step = self._answer.copy(), self._parts_per_output
        parts[step::step] = data
        return parts

    def note_answer(self, model: ServedModel, response: InferResponse, parts: list[Buffer]) -> None:
        """It is kept if its first part describes the outputs, and the bytes of all follow."""
        count, step = len(response.outputs), self._parts_per_output
        is_all_binary = len(parts) == 1 + step * count
        if is_all_binary and not response.parameters and len(parts[0]) <= _MAX_KEPT_BYTES:
            self._answer_form, self._answer = _form_and_data(model, response)[0], parts.copy()
            self._answer[step::step] = [b""] * count


def can_be_one(message: Buffer, asked: Asked) -> bool:
    inputs = asked.request.inputs
    return (
        # The next would have another id.
        not asked.request.id
        and len(inputs) > 0
        # An empty one may lie in a region of shared memory, which must be looked up each time.
        and all(each.data and each.datatype not in _CHECKED_DATATYPES for each in inputs)
        and not any(wish.classes or wish.span for wish in asked.wishes.values())
        and len(message) - sum(len(each.data) for each in inputs) <= _MAX_KEPT_BYTES
    )


def _form_and_data(
    model: ServedModel, response: InferResponse
) -> tuple[list[object], list[Buffer]]:
    form: list[object] = [model.name, model.version]
    data = []
    for each in response.outputs:
        form += each.name, each.datatype, each.shape, len(each.data)
        data.append(each.data)
    return form, data

"""A connection's last infer request and its answer, which most of the next ones repeat.

A message that differs from it only in its tensors' bytes means the same, so it is not parsed. The
same goes for writing an answer. No precedent is shared, so the time taken tells nothing of others.
"""

from collections.abc import Sequence
from typing import Self

from msgspec.structs import replace

from headrace.api.v2.inference import Asked
from headrace.core.inference import Buffer, InferRequest, InferResponse, Tensor
from headrace.repository.served import ServedModel

_MAX_KEPT_BYTES = 4096
# Not every run of bytes is such a tensor.
_CHECKED_DATATYPES = ("BYTES", "BOOL")


class Precedent:
    def __init__(self, message: Buffer, asked: Asked, starts: Sequence[int]) -> None:
        self.asked = replace(asked, request=replace(asked.request, inputs=()))
        self._size, at = len(message), 0
        self._inputs = []
        for each, start in zip(asked.request.inputs, starts, strict=True):
            before, end = bytes(message[at:start]), start + len(each.data)
            self._inputs.append((before, at, start, end, each.name, each.datatype, each.shape))
            at = end
        self._answer_form: list[object] = []
        self._answer: list[Buffer] = []

    @classmethod
    def of(cls, message: Buffer, asked: Asked, gaps: Sequence[int]) -> Self | None:
        """The message must end in its inputs' bytes, each after a gap of so many others."""
        inputs, starts, end = asked.request.inputs, [], len(message)
        if (
            not inputs
            or any(not each.data or each.datatype in _CHECKED_DATATYPES for each in inputs)
            or any(wish.classes or wish.span for wish in asked.wishes.values())
            or len(message) - sum(len(each.data) for each in inputs) > _MAX_KEPT_BYTES
        ):
            return None
        for each, gap in zip(reversed(inputs), reversed(gaps), strict=True):
            starts.append(start := end - len(each.data))
            end = start - gap
        return cls(message, asked, starts[::-1])

    def request_in(self, message: Buffer) -> InferRequest | None:
        if len(message) != self._size:
            return None
        inputs = []
        for before, at, start, end, name, datatype, shape in self._inputs:
            if bytes(message[at:start]) != before:
                return None
            inputs.append(Tensor(name, datatype, shape, message[start:end]))
        return replace(self.asked.request, inputs=inputs)

    def answer_for(
        self, model: ServedModel, response: InferResponse, stride: int
    ) -> list[Buffer] | None:
        """Its parts, of which every `stride`th after the first is an output's bytes."""
        form, data = _form_and_data(model, response)
        if form != self._answer_form or response.parameters:
            return None
        parts = self._answer.copy()
        parts[stride::stride] = data
        return parts

    def note_answer(
        self, model: ServedModel, response: InferResponse, parts: list[Buffer], stride: int
    ) -> None:
        count = len(response.outputs)
        if len(parts) == 1 + stride * count and not response.parameters:
            self._answer_form, self._answer = _form_and_data(model, response)[0], parts.copy()
            self._answer[stride::stride] = [b""] * count


def _form_and_data(
    model: ServedModel, response: InferResponse
) -> tuple[list[object], list[Buffer]]:
    form: list[object] = [model.name, model.version]
    data = []
    for each in response.outputs:
        form += each.name, each.datatype, each.shape, len(each.data)
        data.append(each.data)
    return form, data

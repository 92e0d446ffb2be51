"""Has a tensor model embed texts or score pairs, by `contract.encoders`. Any backend will do."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headrace.core.callee import Callee
from headrace.core.caller import Caller
from headrace.core.errors import InvalidRequestError, ModelFailedError
from headrace.core.inference import Buffer, InferRequest, InferResponse, Parameters, Tensor
from headrace.core.responses import response_in, submit_for_one
from headrace.core.signature import Signature, TensorSpec, shape_for
from headrace_backends.contract import encoders
from headrace_backends.contract.datatypes import STRUCT_CODES, join_strings
from headrace_backends.contract.encoders import EMBEDDING, SCORES, TEXT, TEXT_PAIR, TOKEN_IDS

Item = str | Sequence[int]


@dataclass(frozen=True)
class Rows:
    rows: list[Buffer]
    """Of float32, in the order of the items."""

    prompt_tokens: int


def why_no_embeddings(signature: Signature) -> str | None:
    return _lack(signature, (TEXT,), EMBEDDING)


def why_no_ranking(signature: Signature) -> str | None:
    lack = _lack(signature, (TEXT, TEXT_PAIR), SCORES)
    if lack is None and (width := signature.outputs[SCORES].shape[-1]) > 1:
        return f"it gives {width} scores for a pair, not one"
    return lack


def embeds_or_ranks(signature: Signature) -> bool:
    return why_no_embeddings(signature) is None or why_no_ranking(signature) is None


async def embed(
    model: Callee, items: Sequence[Item], parameters: Parameters, caller: Caller
) -> Rows:
    if lack := why_no_embeddings(model.signature):
        raise InvalidRequestError(f"The model {model.name!r} does not embed text: {lack}.", "model")
    ids = model.signature.inputs.get(TOKEN_IDS)
    if not isinstance(items[0], str) and (ids is None or ids.datatype not in ("INT32", "INT64")):
        raise InvalidRequestError(f"The model {model.name!r} takes text, not token ids.", "input")
    return await _rows(
        model,
        {TEXT if isinstance(items[0], str) else TOKEN_IDS: items},
        EMBEDDING,
        parameters,
        caller,
    )


async def score(
    model: Callee, query: str, documents: Sequence[str], parameters: Parameters, caller: Caller
) -> Rows:
    if lack := why_no_ranking(model.signature):
        raise InvalidRequestError(f"The model {model.name!r} does not rerank: {lack}.", "model")
    columns = {TEXT: [query] * len(documents), TEXT_PAIR: documents}
    return await _rows(model, columns, SCORES, parameters, caller)


def _lack(signature: Signature, inputs: Sequence[str], output: str) -> str | None:
    for name in inputs:
        if name not in signature.inputs or signature.inputs[name].datatype != "BYTES":
            return f"it has no BYTES input {name!r}"
    if output not in signature.outputs or signature.outputs[output].datatype != "FP32":
        return f"it has no FP32 output {output!r}"
    for name, spec in signature.inputs.items():
        if not (spec.optional or name in inputs):
            return f"it needs the input {name!r}"
    return "it is decoupled" if signature.decoupled else None


async def _rows(
    model: Callee,
    columns: Mapping[str, Sequence[Item]],
    output: str,
    parameters: Parameters,
    caller: Caller,
) -> Rows:
    """All is submitted before the first wait, as the catalog asks."""
    signature, last = model.signature, list(columns.values())[-1]
    # Items of like length go together, for the models that pad.
    order = sorted(range(len(last)), key=lambda at: len(last[at]))
    size = signature.max_batch_size or 1
    batches = [order[begin : begin + size] for begin in range(0, len(order), size)]
    rows: list[Buffer] = [b""] * len(order)
    calls, prompt_tokens = [], 0
    try:
        for batch in batches:
            inputs = [
                _tensor(signature, signature.inputs[name], [items[at] for at in batch])
                for name, items in columns.items()
            ]
            request = InferRequest(inputs, (output,), "", parameters, caller=caller)
            calls.append(submit_for_one(model, request))
        for batch, (_, outcome) in zip(batches, calls, strict=True):
            response = response_in(await outcome)
            for at, row in zip(batch, _cut(response, output, len(batch)), strict=True):
                rows[at] = row
            counted = (response.parameters or {}).get(encoders.PROMPT_TOKENS)
            prompt_tokens += counted if isinstance(counted, int) else 0
    except BaseException:
        for call, _ in calls:
            call.cancel()
        raise
    finally:
        caller.charge(prompt_tokens)
    return Rows(rows, prompt_tokens)


def _tensor(signature: Signature, spec: TensorSpec, items: Sequence[Item]) -> Tensor:
    width = 1
    if spec.datatype == "BYTES":
        data = join_strings(str(item).encode() for item in items)
    else:
        width = max(map(len, items))
        ids = [id for item in items for id in (*item, *[encoders.PADDING_ID] * (width - len(item)))]
        data = struct.pack(f"<{len(ids)}{STRUCT_CODES[spec.datatype]}", *ids)
    batch = (len(items),) if signature.max_batch_size else ()
    shape = shape_for(spec.name, width, spec.shape[len(batch) :])
    return Tensor(spec.name, spec.datatype, (*batch, *shape), data)


def _cut(response: InferResponse, name: str, count: int) -> list[Buffer]:
    tensor = next((each for each in response.outputs if each.name == name), None)
    if (
        tensor is None
        or tensor.datatype != "FP32"
        or not tensor.data
        or len(tensor.data) % (4 * count)
    ):
        raise ModelFailedError(f"The model did not give {count} rows of FP32 as {name!r}.")
    size = len(tensor.data) // count
    return [tensor.data[at * size : (at + 1) * size] for at in range(count)]

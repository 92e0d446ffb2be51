"""/v1/embeddings, and /v1/rerank in the shape that Jina, Cohere and vLLM share."""

import asyncio
import math
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from headrace.api.exchange import Exchange
from headrace.api.route import Route, body_as, parsed
from headrace.api.services import Services
from headrace.core.errors import InvalidRequestError, ModelFailedError
from headrace.core.inference import Buffer, Parameters
from headrace.core.json_body import convert
from headrace.repository import encoder_calls
from headrace.text.unsupported import unsupported
from headrace_backends.contract import encoders

# As at OpenAI.
_MAX_ITEMS = 2048
_MAX_TOKEN_IDS = 300_000
# A query is sent to the model once for each document.
_MAX_PAIR_CHARACTERS = 1 << 26
# Of floats, which are written in about a millisecond.
_INLINE_BYTES = 1 << 16
_UNIT_TOLERANCE = 1e-2

_TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _EncoderBody(msgspec.Struct, kw_only=True):
    model: str
    truncate_prompt_tokens: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] | None = None
    truncation_side: Literal["left", "right"] | None = None
    use_activation: bool | None = None
    normalize: bool | None = None

    def __post_init__(self) -> None:
        """The model's own files decide these."""
        if self.use_activation is False or self.normalize is not None:
            raise unsupported("use_activation" if self.normalize is None else "normalize")

    @property
    def parameters(self) -> Parameters:
        side = {encoders.TRUNCATION_SIDE: self.truncation_side} if self.truncation_side else {}
        return {encoders.TRUNCATE: self.truncate_prompt_tokens or encoders.NEVER, **side}


class EmbeddingBody(_EncoderBody):
    input: str | list[Any]
    """Texts, one text's token ids, or lists of token ids."""

    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, msgspec.Meta(ge=1)] | None = None
    # vLLM's, of which only the defaults are built.
    embed_dtype: Literal["float32"] | None = None
    endianness: Literal["native", "little"] | None = None


class RerankDocument(msgspec.Struct):
    text: str


class RerankBody(_EncoderBody):
    query: str
    documents: str | list[str | RerankDocument]
    top_n: Annotated[int, msgspec.Meta(ge=0)] | None = None
    return_documents: bool | None = None


class _Texts(msgspec.Struct):
    input: list[str]


class _Ids(msgspec.Struct):
    input: list[list[_TokenId]]


def _read_embedding(data: bytes) -> tuple[EmbeddingBody, Sequence[encoder_calls.Item]]:
    body = body_as(EmbeddingBody, data, adds_special_tokens=True, lacks=("messages",))
    given = body.input
    if isinstance(given, str) or (given and isinstance(given[0], int)):
        given = [given]
    _check_count("input", len(given))
    items: Sequence[encoder_calls.Item]
    if isinstance(given[0], str):
        items = convert({"input": given}, _Texts).input
    else:
        items = convert({"input": given}, _Ids).input
        if not all(items) or sum(map(len, items)) > _MAX_TOKEN_IDS:
            raise InvalidRequestError(
                f"Each input must have a token, and all together at most {_MAX_TOKEN_IDS}.", "input"
            )
    return body, items


def _read_rerank(data: bytes) -> tuple[RerankBody, list[str]]:
    lacks = ("max_tokens_per_doc", "max_tokens_per_query", "max_chunks_per_doc", "instruction")
    body = body_as(RerankBody, data, adds_special_tokens=True, lacks=(*lacks, "rank_fields"))
    given = [body.documents] if isinstance(body.documents, str) else body.documents
    _check_count("documents", len(given))
    if len(body.query) * len(given) > _MAX_PAIR_CHARACTERS:
        raise InvalidRequestError(f"The query is too long for {len(given)} documents.", "query")
    return body, [each if isinstance(each, str) else each.text for each in given]


def _check_count(field: str, count: int) -> None:
    if not 0 < count <= _MAX_ITEMS:
        raise InvalidRequestError(
            f"'{field}' must have 1 to {_MAX_ITEMS} items; got {count}.", field
        )


async def _embed(services: Services, exchange: Exchange, data: bytes) -> None:
    body, items = await parsed(_read_embedding, data)
    async with exchange.watching_for_hang_up():
        result = await encoder_calls.embed(
            services.catalog.route(body.model, "", None), items, body.parameters, services.caller
        )
    write = partial(_embeddings_json, body, result)
    is_small = len(result.rows) * len(result.rows[0]) <= _INLINE_BYTES
    await exchange.respond(200, write() if is_small else await asyncio.to_thread(write))


def _embeddings_json(body: EmbeddingBody, result: encoder_calls.Rows) -> bytes:
    data = []
    for at, row in enumerate(result.rows):
        vector = _floats(row)
        if body.dimensions not in (None, len(vector)):
            vector = _shortened(vector, body.dimensions or 0)
        # msgspec writes bytes as base64. Row by row, so that the loop's thread gets its turns.
        values = vector.tobytes() if body.encoding_format == "base64" else vector.tolist()
        embedding = msgspec.Raw(msgspec.json.encode(values))
        data.append({"object": "embedding", "index": at, "embedding": embedding})
    document = {"object": "list", "model": body.model, "data": data, "usage": _usage(result)}
    return msgspec.json.encode(document)


def _shortened(vector: "array[float]", dimensions: int) -> "array[float]":
    """A vector of length 1 keeps that length."""
    if dimensions > len(vector):
        raise InvalidRequestError(
            f"'dimensions' is {dimensions}, but the model's embeddings have {len(vector)}.",
            "dimensions",
        )
    start = vector[:dimensions]
    if abs(math.hypot(*vector) - 1) > _UNIT_TOLERANCE or not (length := math.hypot(*start)):
        return start
    return array("f", [value / length for value in start])


async def _rerank(services: Services, exchange: Exchange, data: bytes) -> None:
    body, texts = await parsed(_read_rerank, data)
    async with exchange.watching_for_hang_up():
        model = services.catalog.route(body.model, "", None)
        result = await encoder_calls.score(
            model, body.query, texts, body.parameters, services.caller
        )
    if len(scores := _floats(b"".join(result.rows))) != len(texts):
        raise ModelFailedError("The model gave more than one score for a document.")
    results = [
        {"index": at, "relevance_score": scores[at]}
        | ({} if body.return_documents is False else {"document": RerankDocument(texts[at])})
        for at in sorted(range(len(texts)), key=lambda at: -scores[at])[: body.top_n or None]
    ]
    head = {"id": f"rerank-{exchange.request_id}", "model": body.model}
    document = {**head, "results": results, "usage": _usage(result)}
    await exchange.respond(200, msgspec.json.encode(document))


def _floats(data: Buffer) -> "array[float]":
    values = array("f", bytes(data))
    if not math.isfinite(sum(values)):
        raise ModelFailedError("The model gave a number that is not finite.")
    return values


def _usage(result: encoder_calls.Rows) -> dict[str, int]:
    return {"prompt_tokens": result.prompt_tokens, "total_tokens": result.prompt_tokens}


EMBEDDINGS = Route("Embed texts", EmbeddingBody, _embed)
RERANK = Route("Order documents by their relevance to a query", RerankBody, _rerank)

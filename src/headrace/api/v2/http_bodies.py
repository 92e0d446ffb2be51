"""Request bodies in the forms that Triton takes: compressed, and JSON that may have NaN."""

import asyncio
import codecs
import contextlib
import json
import math
import zlib
from typing import Any, TypeVar

import msgspec

from headrace.api.compression import WINDOW_BITS, inflate
from headrace.api.exchange import INLINE_BYTES, Exchange, read_body, too_large
from headrace.core import json_body, json_pieces
from headrace.core.errors import BodyTooLargeError, InvalidRequestError
from headrace.core.inference import Buffer

_T = TypeVar("_T")
_WHAT = "The request's JSON"


async def read_plain_body(exchange: Exchange, limit_bytes: int) -> bytes:
    body = await read_body(exchange.scope, exchange.receive, limit_bytes)
    if (encoding := exchange.header(b"content-encoding")) in (None, b"identity"):
        return body
    try:
        return await asyncio.to_thread(inflate, body, (encoding or b"").lower(), limit_bytes)
    except BodyTooLargeError:
        raise too_large(limit_bytes) from None


async def compressed(body: bytes, accepted: bytes) -> tuple[bytes, list[tuple[bytes, bytes]]]:
    """In the encoding that the client likes best, if any, with the header that says so."""
    weights = {}
    for entry in accepted.lower().replace(b" ", b"").split(b","):
        name, _, weight = entry.partition(b";q=")
        if name in WINDOW_BITS or name == b"identity":
            weights[name] = float(weight) if weight.replace(b".", b"", 1).isdigit() else 1.0
    best = max(weights, key=weights.__getitem__, default=b"identity")
    if best == b"identity" or not weights[best]:
        return body, []
    # Many clients accept gzip unasked, and tensors gain little from a higher level.
    if len(body) > INLINE_BYTES // 4:
        body = await asyncio.to_thread(zlib.compress, body, 1, WINDOW_BITS[best])
    else:
        body = zlib.compress(body, 1, WINDOW_BITS[best])
    return body, [(b"content-encoding", best)]


def decode(data: Buffer, decoder: msgspec.json.Decoder[_T]) -> _T:
    if len(data) <= json_pieces.PIECE_BYTES:
        if len(data) > 2 * json_pieces.MAX_DEPTH:
            json_pieces.check_depth(bytes(data), _WHAT)
        try:
            return decoder.decode(data)
        except (msgspec.MsgspecError, UnicodeError):
            pass
    document = json_pieces.parse(bytes(data).removeprefix(codecs.BOM_UTF8), _parse_whole, _WHAT)
    if not isinstance(document, dict):
        raise InvalidRequestError("The request must be a JSON object.")
    shape: Any = decoder.type
    converted: _T = json_body.convert(document, shape)
    return converted


def _parse_whole(text: bytes) -> Any:
    with contextlib.suppress(msgspec.MsgspecError, UnicodeError):
        return msgspec.json.decode(text)
    # Python's own parser is slower, but it takes NaN and Infinity.
    try:
        document = json.loads(text.decode(), parse_float=_finite)
        msgspec.json.encode(document)
    except UnicodeError:
        raise InvalidRequestError(f"{_WHAT} is not valid Unicode.") from None
    except ValueError as error:
        raise InvalidRequestError(f"The request is not valid JSON: {str(error)[:200]}.") from None
    return document


def _finite(number: str) -> float:
    if math.isinf(value := float(number)):
        raise InvalidRequestError(f"No datatype can hold the number {number[:40]}.")
    return value

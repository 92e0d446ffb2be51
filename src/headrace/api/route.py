"""A POST route that is answered with no framework in its way."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from headrace.access.rights import Right
from headrace.api.exchange import Exchange
from headrace.api.services import Services

_T = TypeVar("_T")

# A body of this size parses in about a millisecond. A larger one must not hold up the streams.
_INLINE_BODY_BYTES = 1 << 17


@dataclass(frozen=True)
class Route:
    summary: str
    body: type
    """The request's shape, for the OpenAPI document."""

    answer: Callable[[Services, Exchange, bytes], Awaitable[None]]
    """Given the whole body, once the key has been checked. It may raise RequestError."""

    right: Right = Right.INFER
    streams: bool = False


async def parsed(parse: Callable[[bytes], _T], body: bytes) -> _T:
    return parse(body) if len(body) <= _INLINE_BODY_BYTES else await asyncio.to_thread(parse, body)

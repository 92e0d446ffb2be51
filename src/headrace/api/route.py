"""A POST route that is answered with no framework in its way."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from headrace.access.rights import RUN, Rule
from headrace.api.exchange import INLINE_BYTES, Exchange
from headrace.api.openai.errors import OPENAI_ERRORS, ErrorShape
from headrace.api.services import Services
from headrace.core import json_body
from headrace.text.unsupported import refuse_unsupported, unsupported

_T = TypeVar("_T")
_Body = TypeVar("_Body", bound=msgspec.Struct)


@dataclass(frozen=True)
class Route:
    summary: str
    body: type
    """The request's shape, for the OpenAPI document."""

    answer: Callable[[Services, Exchange, bytes], Awaitable[None]]
    """Given the whole body, once the key has been checked. It may raise RequestError."""

    rule: Rule = RUN
    streams: bool = False
    errors: ErrorShape = OPENAI_ERRORS


async def parsed(parse: Callable[[bytes], _T], body: bytes) -> _T:
    return parse(body) if len(body) <= INLINE_BYTES else await asyncio.to_thread(parse, body)


def body_as(
    shape: type[_Body], body: bytes, *, adds_special_tokens: bool = False, lacks: Iterable[str] = ()
) -> _Body:
    """`lacks` has the format's own fields that are not built, and may only be empty or false."""
    document = json_body.parse_object(body)
    refuse_unsupported(
        document, adds_special_tokens=adds_special_tokens, reads=shape.__struct_encode_fields__
    )
    for field in lacks:
        if document.get(field):
            raise unsupported(field)
    return json_body.convert(document, shape)

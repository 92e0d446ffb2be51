"""The parsers that atheris is aimed at."""

import zlib
from collections.abc import Callable, Sequence
from typing import AnyStr, NamedTuple

GAP = b"\xff\xfe\xfd"
"""Stands between the parts of an input. The target adds the lengths and signatures, which a blind
change would nearly always break."""

# Each is made by the function of its name, in this module.
MODULES = {
    **dict.fromkeys(("http_tensors", "grpc_tensors"), "tensors"),
    "tool_calls": "answers",
    **dict.fromkeys(("tensor_channel", "join_link"), "workers"),
    **dict.fromkeys(("http1", "http2"), "connections"),
    **dict.fromkeys(("json_bodies", "text_requests"), "bodies"),
}


class Target(NamedTuple):
    check: Callable[[bytes], bool]
    """Says whether the product accepted the input. Whatever it raises is a finding."""

    seeds: Sequence[bytes]
    modules: Sequence[str]
    """Those whose branches guide the search. A package stands for all of its own."""

    words: Sequence[bytes] = ()


def cut(whole: AnyStr) -> list[AnyStr]:
    """In three, or now and then at every place. The same input is always cut alike."""
    number = zlib.crc32(ascii(whole).encode())
    if number % 128 == 0:
        return [whole[at : at + 1] for at in range(len(whole) + 1)]
    first, second = sorted((number >> shift) % (len(whole) + 1) for shift in (7, 19))
    return [whole[:first], whole[first:second], whole[second:]]

"""A large protobuf message, parsed a piece at a time.

The parser holds the GIL until it returns, so even on a thread it would stall every stream. But
messages that are merged add up, and so do runs of packed numbers.
"""

import contextlib
from collections.abc import Mapping
from typing import cast

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from headrace.api.v2.raw_contents import field_head

# A multiple of every number's size.
PIECE_BYTES = 1 << 16

_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_FLOATS = (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE)


def merge(message: Message, data: memoryview) -> None:
    """Raises DecodeError."""
    known = cast("Mapping[int, FieldDescriptor]", message.DESCRIPTOR.fields_by_number)
    start = at = 0
    # What cannot be followed is left to protobuf, to take or to refuse.
    with contextlib.suppress(LookupError):
        while len(data) - start > PIECE_BYTES:
            head, (tag, body, at) = at, _field_at(data, at)
            field = at - body > PIECE_BYTES and known.get(tag >> 3)
            if field and tag & 7 == _SIZED and at <= len(data) and _can_be_cut(field):
                message.MergeFromString(bytes(data[start:head]))
                _merge_field(message, field, data[body:at])
                start = at
            elif at - start > PIECE_BYTES:
                message.MergeFromString(bytes(data[start:at]))
                start = at
    message.MergeFromString(bytes(data[start:]))


def _can_be_cut(field: FieldDescriptor) -> bool:
    inner = field.message_type
    return field.is_packed if inner is None else not inner.GetOptions().map_entry


def _merge_field(message: Message, field: FieldDescriptor, body: memoryview) -> None:
    if field.message_type is not None:
        inner = getattr(message, field.name)
        merge(inner.add() if field.is_repeated else inner, body)
        return
    while body:
        end = PIECE_BYTES
        while field.type not in _FLOATS and end < len(body) and body[end - 1] & 0x80:
            end += 1
        run, body = body[:end], body[end:]
        message.MergeFromString(field_head(field.number << 3 | _SIZED, len(run)) + run)


def _field_at(data: memoryview, at: int) -> tuple[int, int, int]:
    """Its tag, and where its value starts and ends."""
    tag, at = _varint(data, at, 5)
    if tag & 7 == _SIZED:
        size, at = _varint(data, at, 5)
        return tag, at, at + size
    return tag, at, _varint(data, at, 10)[1] if tag & 7 == _VARINT else at + _FIXED_BYTES[tag & 7]


def _varint(data: memoryview, start: int, most_bytes: int) -> tuple[int, int]:
    value = 0
    for place in range(most_bytes):
        value |= (data[start + place] & 0x7F) << 7 * place
        if data[start + place] < 0x80:
            return value, start + place + 1
    raise IndexError

"""Tensors' bytes in gRPC's messages, handled beside protobuf, which would copy them twice."""

from headrace.core.inference import Buffer

_SIZED = 2
INPUT_TAG = 7 << 3 | _SIZED
OUTPUT_TAG = 6 << 3 | _SIZED
INFER_RESPONSE_TAG = 2 << 3 | _SIZED
# A message with more is left to protobuf, which goes through them faster.
_MAX_FIELDS = 256


def split_request(data: Buffer) -> tuple[Buffer, list[Buffer]]:
    """A ModelInferRequest without its raw_input_contents, and those. One that is at all unusual
    comes back whole."""
    view, at = memoryview(data), 0
    others: list[Buffer] = []
    raw: list[Buffer] = []
    try:
        for _ in range(_MAX_FIELDS):
            if at == len(view):
                return b"".join(others) if raw else data, raw
            start, tag = at, view[at]
            if tag & 0x87 != _SIZED:
                break
            size, shift, at = 0, 0, at + 1
            while view[at] & 0x80 and shift < 28:
                size, shift, at = size | (view[at] & 0x7F) << shift, shift + 7, at + 1
            size, at = size | view[at] << shift, at + 1
            if tag == INPUT_TAG:
                raw.append(view[at : at + size])
            else:
                others.append(view[start : at + size])
            at += size
    except IndexError:
        pass
    return data, []


def field_head(tag: int, size: int) -> bytes:
    """What stands before a field of that many bytes."""
    head = [tag]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])

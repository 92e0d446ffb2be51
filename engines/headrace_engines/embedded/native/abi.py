"""The structures of kernels/abi.h, field by field."""

from ctypes import POINTER, Structure, c_float, c_int32, c_int64, c_void_p
from enum import IntEnum

VERSION = 6
PADDING = 64
ROW_HEADER = 16
MAX_HEAD_DIM = 256


def padded(width: int) -> int:
    return -(-width // PADDING) * PADDING


class Storage(IntEnum):
    float32 = 0
    bfloat16 = 1
    int8 = 2
    float16 = 3
    int4 = 4

    def bytes_for(self, elements: int) -> int:
        """In a checkpoint, which holds only floats."""
        return elements * (4 if self is Storage.float32 else 2)


class Finish(IntEnum):
    store = 0
    add = 1
    swiglu = 2


class Rows(Structure):
    _fields_ = (("data", c_void_p), ("stride", c_int64))


class Matrix(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("storage", c_int32),
        ("depth", c_int32),
        ("columns", c_int32),
        ("balance", c_void_p),
    )


class Factors(Structure):
    _fields_ = (("down", Matrix), ("up", Matrix))


class Segment(Structure):
    _fields_ = (
        ("sites", POINTER(Factors)),
        ("row", c_int32),
        ("tokens", c_int32),
        ("kept_row", c_int32),
        ("kept", c_int32),
    )


class Batch(Structure):
    _fields_ = (
        ("token_ids", c_void_p),
        ("spans", c_void_p),
        ("blocks", c_void_p),
        ("kept_rows", c_void_p),
        ("token_count", c_int32),
        ("span_count", c_int32),
        ("kept_count", c_int32),
        ("segment_count", c_int32),
        ("segments", POINTER(Segment)),
    )


class Embed(Structure):
    _fields_ = (("table", Matrix), ("out", Rows))


class Linear(Structure):
    _fields_ = (
        ("weights", Matrix),
        ("source", Rows),
        ("out", Rows),
        ("bias", c_void_p),
        ("norm", c_void_p),
        ("scratch", c_void_p),
        ("epsilon", c_float),
        ("norm_width", c_int32),
        ("finish", c_int32),
        ("kept_only", c_int32),
    )


class Attention(Structure):
    _fields_ = (
        ("qkv", Rows),
        ("out", Rows),
        ("cos", Rows),
        ("sin", Rows),
        ("cache", c_void_p),
        ("query_norm", c_void_p),
        ("key_norm", c_void_p),
        ("key_centre", c_void_p),
        ("queries", Rows),
        ("parts", Rows),
        ("part_count", c_int32),
        ("element_bytes", c_int32),
        ("heads", c_int32),
        ("kv_heads", c_int32),
        ("head_dim", c_int32),
        ("window", c_int32),
        ("epsilon", c_float),
    )


class Keep(Structure):
    _fields_ = (("rows", Rows),)


class Adapt(Structure):
    _fields_ = (("base", POINTER(Linear)), ("low", Rows), ("scratch", c_void_p), ("site", c_int32))


class Gate(Structure):
    _fields_ = (("source", Rows), ("out", Rows), ("columns", c_int32), ("kept_only", c_int32))


KINDS: tuple[type[Structure], ...] = (Embed, Linear, Attention, Keep, Adapt, Gate)


class Operation(Structure):
    _fields_ = (("kind", c_int32), ("arguments", c_void_p))

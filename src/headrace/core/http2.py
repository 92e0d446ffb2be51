"""HTTP/2's frames and header blocks."""

import enum
import struct

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEAD = struct.Struct(">IBI")
"""The length in 24 bits and the type in 8; the flags; the stream."""

WORD = struct.Struct(">I")
SETTING = struct.Struct(">HI")

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS = range(5)
PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(5, 10)
END_STREAM = ACK = 1
END_HEADERS, PADDED, HAS_PRIORITY = 4, 8, 32
MAX_CONCURRENT_STREAMS, INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE, MAX_HEADER_LIST_SIZE = range(3, 7)

DEFAULT_WINDOW = 65_535
DEFAULT_FRAME_BYTES = 16_384
LARGEST = 2**31 - 1
"""Of windows and stream ids."""

MAX_HEADER_BYTES = 1 << 16
_REMEMBERED_BLOCKS = 16
_LONGEST_REMEMBERED_BLOCK = 1024

Headers = dict[bytes, bytes]


class Reason(enum.IntEnum):
    NO_ERROR = 0
    PROTOCOL_ERROR = 1
    INTERNAL_ERROR = 2
    FLOW_CONTROL_ERROR = 3
    STREAM_CLOSED = 5
    FRAME_SIZE_ERROR = 6
    REFUSED_STREAM = 7
    CANCEL = 8
    COMPRESSION_ERROR = 9
    ENHANCE_YOUR_CALM = 11


class ProtocolError(Exception):
    """It ends the connection."""

    def __init__(self, message: str, reason: Reason = Reason.PROTOCOL_ERROR) -> None:
        super().__init__(message)
        self.reason = reason


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


def header_block(*fields: tuple[bytes, bytes]) -> bytes:
    """It uses no table, so it can be made once and sent on any connection."""
    return hpack.Encoder().encode(
        [hpack.NeverIndexedHeaderTuple(*f) for f in fields], huffman=False
    )


class HeaderDecoder:
    """A client soon sends the same block with every call, and that is decoded only once."""

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(MAX_HEADER_BYTES)
        self._remembered: dict[bytes, Headers] = {}

    def decode(self, block: bytes) -> Headers:
        """The result is shared."""
        if (headers := self._remembered.get(block)) is not None:
            return headers
        table = self._decoder.header_table
        before = table.maxsize, list(table.dynamic_entries)
        try:
            fields = self._decoder.decode(block, raw=True)
        except hpack.HPACKError:
            raise ProtocolError(
                "a header block is malformed, or too large", Reason.COMPRESSION_ERROR
            ) from None
        headers = {bytes(name): bytes(value) for name, value in fields}
        # A block means the same only while the table that it refers to does.
        if before != (table.maxsize, list(table.dynamic_entries)):
            self._remembered.clear()
        elif len(block) <= _LONGEST_REMEMBERED_BLOCK:
            if len(self._remembered) >= _REMEMBERED_BLOCKS:
                self._remembered.clear()
            self._remembered[block] = headers
        return headers

"""gzip and deflate, as HTTP and gRPC both have them."""

import contextlib
import zlib
from collections.abc import Iterator

from headrace.core.errors import BodyTooLargeError, InvalidRequestError, quoted
from headrace.core.inference import Buffer

WINDOW_BITS = {b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS}
# A step inflates about a thousandfold at most.
_STEP_BYTES = 1 << 13
# A larger result is first only measured, so that one beyond the limit takes little memory.
_KEPT_BYTES = 16 << 20


def inflate(data: Buffer, encoding: bytes, limit_bytes: int) -> bytes:
    if encoding not in WINDOW_BITS:
        shown = quoted(encoding.decode("latin-1"))
        raise InvalidRequestError(f"A request's encoding must be gzip or deflate; got {shown}.")
    kept, size = [], 0
    for part in _inflated_parts(memoryview(data), encoding):
        if (size := size + len(part)) > limit_bytes:
            raise BodyTooLargeError(f"The request inflates to more than {limit_bytes} bytes.")
        if size <= _KEPT_BYTES:
            kept.append(part)
    if size <= _KEPT_BYTES:
        return b"".join(kept)
    return zlib.decompress(data, WINDOW_BITS[encoding], size)


def _inflated_parts(data: memoryview, encoding: bytes) -> Iterator[bytes]:
    inflater, at = zlib.decompressobj(WINDOW_BITS[encoding]), 0
    with contextlib.suppress(zlib.error):
        while at < len(data) and not inflater.eof:
            yield inflater.decompress(data[at : (at := at + _STEP_BYTES)])
    if not inflater.eof or inflater.unused_data or at < len(data):
        raise InvalidRequestError(f"The request is not one whole {encoding.decode()} stream.")

"""An image from a client's bytes. `path` names the field, for an error."""

import binascii
import re

from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Image

MAX_IMAGE_BYTES = 20 << 20

# An image is known by its first bytes, so that no other file reaches a worker's decoders.
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


def image_from_base64(text: str, path: str) -> Image:
    try:
        data = binascii.a2b_base64(text.replace("\r", "").replace("\n", ""), strict_mode=True)
    except ValueError:
        raise InvalidRequestError(f"The image in '{path}' is not valid base64.", path) from None
    return image_of(data, path)


def image_of(data: bytes, path: str) -> Image:
    check_size(len(data), path)
    for mime_type, signature in _SIGNATURES.items():
        if signature.match(data):
            return Image(mime_type, data)
    raise InvalidRequestError(f"'{path}' is not a PNG, JPEG, GIF or WebP image.", path)


def check_size(size: int, path: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise InvalidRequestError(
            f"The image in '{path}' is larger than {MAX_IMAGE_BYTES} bytes.", path
        )

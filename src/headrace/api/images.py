"""The images of a request: those that it holds, and those that it only points to."""

import re
from dataclasses import dataclass

from headrace.core.errors import InvalidRequestError
from headrace.core.generation import Image
from headrace.core.images import image_from_base64

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class RemoteImage(Image):
    """It stands in a message until it has been fetched."""

    url: str
    path: str


def image_at(url: str, path: str) -> Image:
    """`path` names the field for an error."""
    if head := _DATA_URL.match(url):
        return image_from_base64(url[head.end() :], path)
    if not url[:8].lower().startswith(("http://", "https://")):
        raise InvalidRequestError(f"'{path}' must be a base64 data URL, or an HTTP URL.", path)
    return RemoteImage("", b"", url, path)

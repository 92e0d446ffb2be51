"""From a client's bytes to pixels, with every limit checked before the pixels are unpacked."""

import io

from PIL import Image, ImageOps, UnidentifiedImageError

from headrace_engines.contract.refusal import RefusedError

# Pillow knows many more, and runs other programs for some.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_MAX_PIXELS = 50_000_000
# Processors scale the short side up, which would make a thin image enormous.
_MAX_ASPECT = 100


def decode_image(data: bytes) -> Image.Image:
    """Raises RefusedError, whose message goes on from "the image"."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            _check_size(*image.size)
            return ImageOps.exif_transpose(image).convert("RGB")
    except RefusedError:
        raise
    except UnidentifiedImageError:
        raise RefusedError(f"is in none of the formats {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise RefusedError(f"has more than the limit of {_MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Each decoder fails in its own way.
        raise RefusedError(f"is broken: {error}") from None


def _check_size(width: int, height: int) -> None:
    if width * height > _MAX_PIXELS:
        raise RefusedError(f"is {width}x{height}, more than the limit of {_MAX_PIXELS:,} pixels")
    if max(width, height) > _MAX_ASPECT * min(width, height):
        raise RefusedError(f"is {width}x{height}: one side is over {_MAX_ASPECT} times the other")

"""Runs a vision model on encoded images."""

from __future__ import annotations

import io
from typing import Any

import transformers

from ..interface import Array, ModelError
from .checkpoint import Checkpoint

# Some of Pillow's other formats start programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF")
_MAX_PIXELS = 64_000_000
# A processor scales the shorter side up, so a thin image of a few bytes can fill the memory.
_MAX_ASPECT = 100


class Images:
    def __init__(self, checkpoint: Checkpoint) -> None:
        load: Any = transformers.AutoImageProcessor.from_pretrained
        self._processor = load(checkpoint.folder, **checkpoint.options)
        self._checkpoint = checkpoint

    def sample(self) -> Any:
        from PIL import Image

        return self._rows([Image.new("RGB", (224, 224))])

    def run(self, encoded: Array) -> Any:
        """For each, a classifier's logits or else its pooled state, in float32 on the CPU."""
        return self._rows(list(map(_decode, encoded.ravel())))

    def _rows(self, images: list[Any]) -> Any:
        checkpoint = self._checkpoint
        result = checkpoint.run(self._processor(images, return_tensors="pt"))
        if checkpoint.classifies:
            return result.logits.float().cpu()
        if checkpoint.has_pooler and result.get("pooler_output") is not None:
            return result.pooler_output.flatten(1).float().cpu()
        states = result.last_hidden_state.float()
        # A transformer's class token, or the mean of a convolution's map.
        return (states[:, 0] if states.dim() == 3 else states.flatten(2).mean(2)).cpu()


def _decode(data: bytes) -> Any:
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        short, long = sorted(image.size)
        if short * long > _MAX_PIXELS or long > short * _MAX_ASPECT:
            raise ValueError(f"at {image.width} by {image.height}, it is too large or too thin")
        return ImageOps.exif_transpose(image).convert("RGB")
    except UnidentifiedImageError:
        raise ModelError(f"input 'image' is none of {', '.join(_FORMATS)}", "invalid") from None
    except Exception as error:  # each decoder has errors of its own
        raise ModelError(f"input 'image' cannot be read: {error}", "invalid") from None

"""Images in a prompt: each placeholder becomes the processor's tokens, and some of those get the
vision tower's output for an embedding. The rest of the model cannot tell them from text.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from headrace_engines.contract.block_hash import media_digest
from headrace_engines.contract.refusal import RefusedError
from headrace_engines.embedded.general.image_file import decode_image
from headrace_engines.embedded.general.model import Embeddings
from headrace_engines.embedded.runner import Expanded

# A chat sends its images again with every turn, and the tower costs more than the prompt.
_REMEMBERED_BYTES = 128 << 20
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


@dataclass(frozen=True)
class _Image:
    token_ids: list[int]
    rows: torch.Tensor
    """One for each image token among them."""


class Images:
    def __init__(self, model: Any, processor: Any, max_model_len: int) -> None:
        self._model = model
        self._processor = processor
        self._max_model_len = max_model_len
        self._placeholder: int = model.config.image_token_id
        self._seen: OrderedDict[str, _Image] = OrderedDict()
        # One image at a time bounds the memory, and lets a twin find the first one's result.
        self._turn = threading.Lock()

    def expand(
        self, token_ids: Sequence[int], media: Sequence[bytes], between: Callable[[], None]
    ) -> Expanded:
        if (count := list(token_ids).count(self._placeholder)) != len(media):
            raise RefusedError(f"the prompt has {count} image placeholders for {len(media)} images")
        files, tokens, rows = enumerate(media, 1), list[int](), []
        room = self._max_model_len - len(token_ids)
        for token in token_ids:
            if token != self._placeholder:
                tokens.append(token)
                continue
            number, data = next(files)
            try:
                image = self._image(data, room)
            except RefusedError as refusal:
                raise RefusedError(f"image {number} {refusal}") from None
            room -= len(image.token_ids) - 1
            tokens += image.token_ids
            rows.append(image.rows)
            between()
        positions = (torch.tensor(tokens) == self._placeholder).nonzero().flatten()
        return Expanded(tokens, Embeddings(positions, torch.cat(rows)))

    def _image(self, data: bytes, room: int) -> _Image:
        digest = media_digest(data)
        with self._turn:
            if image := self._seen.get(digest):
                self._seen.move_to_end(digest)
                self._check_room(image.token_ids, room)
                return image
            image = self._seen[digest] = self._encode(data, room)
            while sum(each.rows.nbytes for each in self._seen.values()) > _REMEMBERED_BYTES:
                self._seen.popitem(last=False)
            return image

    def _encode(self, data: bytes, room: int) -> _Image:
        pixels, processor = decode_image(data), self._processor
        try:
            inputs = processor(
                images=[pixels],
                text=[processor.image_token],
                add_special_tokens=False,
                return_tensors="pt",
            )
        except (ValueError, ArithmeticError) as error:
            raise RefusedError(f"is refused by the model's processor: {error}") from None
        token_ids = inputs["input_ids"][0].tolist()
        self._check_room(token_ids, room)
        inputs = inputs.to(self._model.dtype)
        seen = {name: value for name, value in inputs.items() if name not in _TEXT_INPUTS}
        with torch.inference_mode():
            parts = self._model.get_image_features(**seen).pooler_output
        rows = torch.cat([part.flatten(end_dim=-2) for part in parts])
        if len(rows) != (places := token_ids.count(self._placeholder)):
            raise RefusedError(
                f"gets {places} tokens from the model's processor, but {len(rows)} from its "
                "vision tower: the checkpoint's files disagree"
            )
        return _Image(token_ids, rows)

    def _check_room(self, token_ids: list[int], room: int) -> None:
        if len(token_ids) > room:
            raise RefusedError(
                f"takes {len(token_ids)} tokens, and the rest of the prompt leaves it "
                f"{max(room, 0)} of a context of {self._max_model_len}"
            )

"""Runs a checkpoint on texts or images, for its embeddings or its scores."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import accumulate

import torch
import transformers

from .. import arrays, declared
from ..contract.encoders import PROMPT_TOKENS, TOKEN_IDS
from ..interface import Array, Config, ModelError, ModelSpec, Request, Response
from ..joined import JoinedBatches
from .checkpoint import Checkpoint
from .heads import Classifier
from .images import Images
from .packed import Packed, can_pack
from .padded import Padded
from .sentences import Embedder
from .texts import Texts, Tokens

_DEFAULT_BATCH = 32


class Backend:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            checkpoint = Checkpoint(spec)
            head = Classifier(checkpoint) if checkpoint.classifies else Embedder(checkpoint, spec)
            kind = _ImageModel if checkpoint.takes_images else _TextModel
            self._model = kind(checkpoint, spec, head)
            # The outputs' widths, and whether it runs at all, are known only by running it.
            sample = self._model.sample()
        except (ModelError, ModuleNotFoundError):
            raise
        except Exception as error:
            raise ModelError(f"transformers cannot load {spec.file}: {error}") from None
        self._outputs = [
            declared.Declared(name, arrays.datatype_of(array), [-1, *array.shape[1:]])
            for name, array in sample.items()
        ]

    def complete_config(self) -> Config:
        config, inputs = copy.deepcopy(self._spec.config), self._model.inputs
        config["input"] = config["input"] or [
            {"name": each.name, "optional": each.optional, "dims": [], "data_type": "TYPE_INVALID"}
            for each in inputs
        ]
        config = declared.complete(config, inputs, self._outputs, _DEFAULT_BATCH)
        for entry in config["input"]:
            if entry["name"] == TOKEN_IDS and config["max_batch_size"]:
                entry["allow_ragged_batch"] = True
        return config

    def start(self, config: Config) -> None:
        declared.check(config, self._model.inputs, self._outputs)
        model = self._model
        self._batches = (
            model if isinstance(model, _TextModel) else JoinedBatches(config, model.predict)
        )

    def execute(self, requests: Sequence[Request]) -> Sequence[Response]:
        return self._batches.execute(requests)

    def stop(self) -> None:
        del self._model, self._batches


class _TextModel:
    def __init__(
        self, checkpoint: Checkpoint, spec: ModelSpec, head: Classifier | Embedder
    ) -> None:
        self._texts = Texts(checkpoint, spec)
        self._passes = Packed(checkpoint) if can_pack(checkpoint) else Padded(checkpoint)
        self._head = head
        self.inputs = self._texts.inputs

    def sample(self) -> dict[str, Array]:
        return self._run(self._texts.read({"text": arrays.object_array([b"text"])}, {}))

    def execute(self, requests: Sequence[Request]) -> list[Response]:
        """Each is read by its own parameters, and one that is refused costs the others nothing."""
        responses = [Response({}) for _ in requests]
        parts: list[list[Tokens]] = []
        for request, response in zip(requests, responses):
            try:
                parts.append(self._texts.read(request.inputs, request.parameters))
            except ModelError as error:
                response.error = error
                parts.append([])
        outputs = self._run([each for part in parts for each in part]) if any(parts) else {}
        for response, part, end in zip(responses, parts, accumulate(map(len, parts))):
            response.outputs = {name: rows[end - len(part) : end] for name, rows in outputs.items()}
            response.parameters = {PROMPT_TOKENS: sum(len(each.ids) for each in part)}
        return responses

    def _run(self, sequences: list[Tokens]) -> dict[str, Array]:
        head, rows = self._head, self._passes.run(sequences)
        if isinstance(head, Embedder):
            rows = [
                head.pooled(states, each.prompt_length) for states, each in zip(rows, sequences)
            ]
        return head.outputs(torch.stack(rows))


class _ImageModel:
    def __init__(
        self, checkpoint: Checkpoint, spec: ModelSpec, head: Classifier | Embedder
    ) -> None:
        self._images = Images(checkpoint)
        self._head = head
        self.inputs = [declared.Declared("image", "BYTES", [-1, 1])]

    def sample(self) -> dict[str, Array]:
        return self._head.outputs(self._images.sample())

    def predict(self, inputs: dict[str, Array], wanted: list[str]) -> dict[str, Array]:
        if not inputs["image"].size:
            raise ModelError("the input must not be empty", "invalid")
        outputs = self._head.outputs(self._images.run(inputs["image"]))
        return {name: outputs[name] for name in wanted}

"""From a classifier's logits to a response's tensors."""

from __future__ import annotations

from typing import Any

from .. import arrays
from ..contract.encoders import SCORES
from ..interface import Array
from .checkpoint import Checkpoint, activation_named


class Classifier:
    def __init__(self, checkpoint: Checkpoint) -> None:
        config = checkpoint.config
        self._labels = config.id2label
        self._problem = config.problem_type
        # Where a cross-encoder names its activation, by the age of its files.
        named = (
            checkpoint.sentence_settings.get("activation_fn")
            or getattr(config, "sentence_transformers", {}).get("activation_fn")
            or getattr(config, "sbert_ce_default_activation_function", None)
        )
        self._activate = activation_named(named) if named and len(self._labels) == 1 else None

    def outputs(self, logits: Any) -> dict[str, Array]:
        if self._activate is not None:
            scores = self._activate(logits)
        elif self._problem == "regression":
            scores = logits
        elif self._problem == "multi_label_classification" or len(self._labels) == 1:
            scores = logits.sigmoid()
        else:
            scores = logits.softmax(-1)
        outputs = {SCORES: scores.numpy(), "logits": logits.numpy()}
        if len(self._labels) > 1:
            best = [self._labels[index] for index in logits.argmax(-1).tolist()]
            outputs["label"] = arrays.object_array(best).reshape(-1, 1)
        return outputs

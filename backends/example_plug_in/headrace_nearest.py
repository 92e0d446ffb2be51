"""The backend "nearest": the rows of a version's vectors.npy that are most like each query."""

from collections.abc import Callable
from typing import Any

import numpy as np

Tensors = dict[str, Any]


def load(model: Any) -> Callable[[Tensors], Tensors]:
    vectors = np.load(model.path / "vectors.npy").astype(np.float32)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    count = int(model.parameters.get("count", "1"))

    def predict(inputs: Tensors) -> Tensors:
        lengths = np.linalg.norm(inputs["query"], axis=1, keepdims=True)
        if not lengths.all():
            raise ValueError("a query of zeros is like nothing")
        cosines = inputs["query"] / lengths @ vectors.T
        rows = np.argsort(-cosines, axis=1)[:, :count]
        return {"rows": rows, "cosines": np.take_along_axis(cosines, rows, axis=1)}

    return predict

"""XGBoost's and LightGBM's models behind one face. Only the library that is needed is imported."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Protocol

import numpy as np

from ..interface import Array, ModelError, ModelSpec
from . import ubjson


class Forest(Protocol):
    features: int

    def scores(self, rows: Array) -> Array:
        """For each row, its value, or the probability of the positive class or of each class."""

    def contributions(self, rows: Array) -> Array:
        """Shapley values: for each row and class, one for each feature and then the bias."""


class XGBoost:
    def __init__(self, data: bytes, threads: int) -> None:
        import xgboost

        if data.startswith(b"{L"):
            ubjson.check_whole(data)
        self._booster = xgboost.Booster({"nthread": threads}, model_file=bytearray(data))
        self._threads = threads
        self.features = self._booster.num_features()
        objective = json.loads(self._booster.save_config())["learner"]["objective"]["name"]
        self._gives_classes = objective == "multi:softmax"

    def scores(self, rows: Array) -> Array:
        kind = "margin" if self._gives_classes else "value"
        scores: Array = self._booster.inplace_predict(
            rows, predict_type=kind, validate_features=False
        )
        if self._gives_classes:
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores /= scores.sum(axis=1, keepdims=True)
        return scores

    def contributions(self, rows: Array) -> Array:
        import xgboost

        matrix = xgboost.DMatrix(rows, nthread=self._threads)
        return self._booster.predict(matrix, pred_contribs=True, validate_features=False)


class LightGBM:
    def __init__(self, data: bytes, threads: int) -> None:
        import lightgbm

        # Its parser aborts the process, or reads past the end, on a file that is cut short.
        if b"\nend of trees" not in data:
            raise ValueError("it is not a whole LightGBM text model")
        self._booster = lightgbm.Booster(model_str=data.decode())
        self._threads = threads
        self.features = self._booster.num_feature()

    def scores(self, rows: Array) -> Array:
        return np.asarray(self._booster.predict(rows, num_threads=self._threads))

    def contributions(self, rows: Array) -> Array:
        return np.asarray(self._booster.predict(rows, pred_contrib=True, num_threads=self._threads))


_LIBRARIES: dict[str, type[XGBoost | LightGBM]] = {
    **dict.fromkeys(("xgboost", "xgboost_json", "xgboost_ubj"), XGBoost),
    "lightgbm": LightGBM,
}


def open_forest(spec: ModelSpec) -> Forest:
    if not (data := Path(spec.file).read_bytes()):
        raise ModelError(f"{spec.file} is empty: copy the model again")
    named = spec.parameter("model_type") or ("lightgbm" if data.startswith(b"tree") else "xgboost")
    if (library := _LIBRARIES.get(named)) is None:
        raise ModelError(f"the model_type {named!r} is not one of {', '.join(_LIBRARIES)}")
    try:
        return library(data, spec.threads)
    except ImportError:
        raise
    except Exception as error:
        # XGBoost puts a time and a line of its source in front, and its stack behind.
        cause = re.sub(r"^\[.*?\] \S+: ", "", str(error).partition("Stack trace:")[0].strip())
        raise ModelError(f"{library.__name__} cannot load {spec.file}: {cause}") from None

"""Runs an ONNX model on whole batches."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from .. import arrays, declared
from ..interface import Array, Config, ModelError, ModelSpec, Request, Response
from ..joined import JoinedBatches
from ..scalars import with_scalars
from ..texts import texts_of
from .session import open_session, run_options

_DATATYPES = {
    **{f"tensor({name.lower()})": name for name in arrays.DTYPES if "INT" in name},
    "tensor(bool)": "BOOL",
    "tensor(float16)": "FP16",
    "tensor(float)": "FP32",
    "tensor(double)": "FP64",
    "tensor(bfloat16)": "BF16",
    "tensor(string)": "BYTES",
}
_BF16 = arrays.DTYPES["BF16"]
_ONNX_BFLOAT16 = 16


class Backend:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._session = session = open_session(spec)
        self._options = run_options(spec)
        self._inputs = [_declared(each) for each in session.get_inputs()]
        self._inputs += [_declared(each, True) for each in session.get_overridable_initializers()]
        # Such as the maps that scikit-learn's classifiers give beside their labels.
        self._outputs = [_declared(o) for o in session.get_outputs() if o.type in _DATATYPES]

    def complete_config(self) -> Config:
        spec = self._spec
        return declared.complete(
            spec.config, self._inputs, self._outputs, spec.default_max_batch_size
        )

    def start(self, config: Config) -> None:
        declared.check(config, self._inputs, self._outputs)
        # The usual call gives NumPy arrays, which have no BF16. The other takes no strings.
        self._gives_bf16 = any(each["data_type"] == "TYPE_BF16" for each in config["output"])
        if self._gives_bf16 and any(each["data_type"] == "TYPE_STRING" for each in config["input"]):
            raise ModelError(
                "ONNX Runtime's Python API cannot run a model with both string inputs and BF16 "
                "outputs: cast the outputs to FP32 in the graph"
            )
        # A tensor whose rank is not known has no shape either, and in a batch it is no scalar.
        rankless = {each.name for each in (*self._inputs, *self._outputs) if not each.shape}
        scalars = () if config["max_batch_size"] else rankless
        self._batches = JoinedBatches(config, with_scalars(config, scalars, self._predict))

    def execute(self, requests: Sequence[Request]) -> Sequence[Response]:
        return self._batches.execute(requests)

    def stop(self) -> None:
        del self._session

    def _predict(self, inputs: dict[str, Array], wanted: list[str]) -> dict[str, Array]:
        feed = {name: _fed(name, array) for name, array in inputs.items()}
        try:
            if self._gives_bf16:
                values = {name: _ort_value(value) for name, value in feed.items()}
                run = self._session.run_with_ort_values(wanted, values, self._options)
                results = list(map(_array, run))
            else:
                results = self._session.run(wanted, feed, self._options)
        except InvalidArgument as error:
            raise ModelError(f"ONNX Runtime refused the inputs: {error}", "invalid") from None
        except (Fail, RuntimeException) as error:
            raise ModelError(f"ONNX Runtime failed: {error}") from None
        return dict(zip(wanted, results))


def _fed(name: str, array: Array) -> Any:
    if array.dtype == _BF16:
        bits = array.view(np.uint16)
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _ONNX_BFLOAT16)
    if array.dtype == object:
        array = arrays.object_array(texts_of(name, array)).reshape(array.shape)
    return array


def _declared(node: Any, optional: bool = False) -> declared.Declared:
    kind = node.type
    if kind.startswith("optional("):
        kind, optional = kind.removeprefix("optional(")[:-1], True
    if kind not in _DATATYPES:
        raise ModelError(f"input {node.name!r} is a {node.type}, which the protocol cannot carry")
    shape = [size if isinstance(size, int) else -1 for size in node.shape or ()]
    return declared.Declared(node.name, _DATATYPES[kind], shape, optional)


def _ort_value(fed: Any) -> Any:
    return ort.OrtValue.ortvalue_from_numpy(fed) if isinstance(fed, np.ndarray) else fed


def _array(value: Any) -> Array:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    size = 2 * math.prod(value.shape())
    return arrays.decode("BF16", value.shape(), ctypes.string_at(value.data_ptr(), size))

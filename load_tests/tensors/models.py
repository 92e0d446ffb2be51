"""The models that are measured, their inputs, and their folders in a repository."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from headrace.core.inference import Tensor
from load_tests.chat.machine import allowed_cores
from load_tests.tensors.resnet import resnet18_file

PYTHON_MODELS = Path(__file__).with_name("python_models")
IMAGE = (3, 224, 224)
TOKENS = 32


@dataclass(frozen=True)
class Model:
    name: str
    inputs: dict[str, np.ndarray]
    """One request's, without the batch dimension."""

    output: str
    output_dims: tuple[int, ...]
    max_batch_size: int
    onnx_file: Callable[[], Path] | None = None
    """Fetches it."""

    source: str = "echo.py"
    """Its model.py, if it has no ONNX file."""

    floods_client: bool = False
    """It moves more bytes in a second than perf_analyzer can keep its books on."""

    has_steps: bool = False
    """It passes its input through three Python echoes."""

    @property
    def tensors(self) -> list[Tensor]:
        """One request's."""
        return [
            Tensor(name, datatype_of(array), (1, *array.shape), array.tobytes())
            for name, array in self.inputs.items()
        ]

    def served_name(self, batching: bool) -> str:
        return self.name if batching else f"{self.name}_unbatched"

    def write(self, repository: Path, batching: bool, has_onnx_backend: bool) -> None:
        version = repository / self.served_name(batching) / "1"
        version.mkdir(parents=True)
        backend = "onnxruntime" if self.onnx_file and has_onnx_backend else "python"
        if self.onnx_file:
            (version / "model.onnx").symlink_to(self.onnx_file())
        if backend == "python":
            source = "onnx_session.py" if self.onnx_file else self.source
            shutil.copy(PYTHON_MODELS / source, version / "model.py")
        version.with_name("config.pbtxt").write_text(self._config(backend, batching))

    def _config(self, backend: str, batching: bool) -> str:
        lines = [
            f'backend: "{backend}"',
            # A backend may turn batching on where it is merely left out, so the size is 1 too.
            f"max_batch_size: {self.max_batch_size if batching else 1}",
            "dynamic_batching {}" if batching else "",
            "instance_group { kind: KIND_CPU count: 1 }",
            *(
                _declare("input", name, datatype_of(array), array.shape)
                for name, array in self.inputs.items()
            ),
            _declare("output", self.output, "FP32", self.output_dims),
        ]
        if self.onnx_file:
            threads = f'string_value: "{len(allowed_cores())}"'
            lines.append(f'parameters {{ key: "intra_op_thread_count" value {{ {threads} }} }}')
        return "\n".join(lines)


class Ensemble(Model):
    def write(self, repository: Path, batching: bool, has_onnx_backend: bool) -> None:
        tensors = ("INPUT", "A", "B", "OUTPUT")
        steps = [
            f'step {{ model_name: "{name}" model_version: -1 '
            f'input_map {{ key: "INPUT" value: "{given}" }} '
            f'output_map {{ key: "OUTPUT" value: "{taken}" }} }}'
            for name, given, taken in zip(
                _write_steps(repository), tensors, tensors[1:], strict=False
            )
        ]
        lines = [
            f'platform: "ensemble" max_batch_size: {self.max_batch_size}',
            _declare("input", "INPUT", "FP32", self.output_dims),
            _declare("output", "OUTPUT", "FP32", self.output_dims),
            f"ensemble_scheduling {{ {' '.join(steps)} }}",
        ]
        (repository / self.name / "1").mkdir(parents=True)
        (repository / self.name / "config.pbtxt").write_text("\n".join(lines))


class Script(Model):
    def write(self, repository: Path, batching: bool, has_onnx_backend: bool) -> None:
        _write_steps(repository)
        super().write(repository, batching, has_onnx_backend)
        shutil.copy(PYTHON_MODELS / "three_calls.py", repository / self.name / "1" / "model.py")


def _write_steps(repository: Path) -> list[str]:
    names = ["step1", "step2", "step3"]
    for name in names:
        replace(MODELS["tiny"], name=name).write(repository, True, False)
    return names


def datatype_of(array: np.ndarray) -> str:
    return {"float32": "FP32", "int64": "INT64"}[array.dtype.name]


def _declare(side: str, name: str, datatype: str, dims: tuple[int, ...]) -> str:
    return f'{side} {{ name: "{name}" data_type: TYPE_{datatype} dims: {list(dims)} }}'


def _minilm_file() -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _floats(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


_SENTENCE = {
    "input_ids": np.random.default_rng(0).integers(1000, 30000, TOKENS, np.int64),
    "attention_mask": np.ones(TOKENS, np.int64),
    "token_type_ids": np.zeros(TOKENS, np.int64),
}

MODELS = {
    model.name: model
    for model in (
        Model("tiny", {"INPUT": _floats(16)}, "OUTPUT", (16,), 64),
        Model("echo", {"INPUT": _floats(*IMAGE)}, "OUTPUT", IMAGE, 8, floods_client=True),
        Model("minilm", _SENTENCE, "last_hidden_state", (TOKENS, 384), 16, _minilm_file),
        Model("resnet18", {"image": _floats(*IMAGE)}, "logits", (1000,), 4, resnet18_file),
        Ensemble("ensemble", {"INPUT": _floats(16)}, "OUTPUT", (16,), 64, has_steps=True),
        Script("bls", {"INPUT": _floats(16)}, "OUTPUT", (16,), 64, has_steps=True),
    )
}

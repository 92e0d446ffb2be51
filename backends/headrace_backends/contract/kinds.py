"""The tensor backends: all that the server knows of one without importing it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

PLUG_IN_GROUP = "headrace.backends"


@dataclass(frozen=True)
class BackendKind:
    title: str
    module: str
    """In headrace_backends. It has a class `Backend`."""

    files: tuple[str, ...] = ()
    """A version's model is the first of these that it has. With none, it is the version itself."""

    platforms: Mapping[str, str] = field(default_factory=dict)
    """Triton's, each with the one file that it stands for."""

    extra: str = ""
    imports: tuple[str, ...] = ()
    """What the extra installs. A model needs one of them."""

    fields: tuple[str, ...] = ()
    """Of config.pbtxt, that it acts on beyond every tensor model's. Each covers all below it."""

    parameters: tuple[str, ...] = ()
    """The keys that it acts on. `*` stands for any text."""

    gpu_builds: tuple[str, ...] | None = None
    """KIND_AUTO takes a GPU if one of these distributions is installed. With None, always."""

    @property
    def not_installed(self) -> str:
        install = f"in Headrace's folder, run pip install '.[{self.extra}]'"
        return f"{self.title} is not installed: {install}"


_RAGGED = ("batch_input", "batch_output")
# Only torch's CUDA builds bring these.
_TORCH_FOR_GPUS = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")

# Where a version has the files of several, the first counts.
BACKENDS = {
    "onnxruntime": BackendKind(
        "ONNX Runtime",
        "onnx",
        files=("model.onnx",),
        platforms={"onnxruntime_onnx": "model.onnx"},
        extra="onnx",
        imports=("onnxruntime",),
        fields=(
            *(*_RAGGED, "model_operations"),
            *("optimization.graph", "optimization.execution_accelerators"),
        ),
        parameters=(
            *("intra_op_thread_count", "inter_op_thread_count", "execution_mode", "session.*"),
            *("enable_mem_arena", "enable_mem_pattern", "memory.enable_memory_arena_shrinkage"),
            *("cudnn_conv_algo_search", "gpu_mem_limit", "arena_extend_strategy"),
            "do_copy_in_default_stream",
        ),
        gpu_builds=("onnxruntime-gpu",),
    ),
    "python": BackendKind("Python", "python", files=("model.py",), parameters=("*",)),
    "pytorch": BackendKind(
        "PyTorch",
        "pytorch",
        files=("model.pt", "model.pt2"),
        platforms={"pytorch_libtorch": "model.pt", "torch_aoti": "model.pt2"},
        extra="pytorch",
        imports=("torch",),
        fields=(*_RAGGED, "model_operations"),
        parameters=(
            *("INFERENCE_MODE", "DISABLE_OPTIMIZED_EXECUTION", "DISABLE_CUDNN"),
            *("ENABLE_JIT_EXECUTOR", "ENABLE_JIT_PROFILING", "ENABLE_TENSOR_FUSER"),
            *("ENABLE_CACHE_CLEANING", "INTRA_OP_THREAD_COUNT", "INTER_OP_THREAD_COUNT"),
        ),
        gpu_builds=_TORCH_FOR_GPUS,
    ),
    "tensorflow": BackendKind(
        "TensorFlow",
        "tensorflow",
        files=("model.savedmodel", "model.graphdef"),
        platforms={
            "tensorflow_savedmodel": "model.savedmodel",
            "tensorflow_graphdef": "model.graphdef",
        },
        extra="tensorflow",
        imports=("tensorflow",),
        fields=(*_RAGGED, "model_operations"),
        parameters=(
            *("TF_SIGNATURE_DEF", "TF_GRAPH_TAG", "TF_INIT_OPS_FILE"),
            *("TF_NUM_INTRA_THREADS", "TF_NUM_INTER_THREADS"),
        ),
        gpu_builds=("tensorflow",),
    ),
    "jax": BackendKind(
        "JAX",
        "jax",
        files=("model.jax",),
        extra="jax",
        imports=("jax",),
        fields=_RAGGED,
        parameters=("batch_sizes",),
        gpu_builds=("jax-cuda12-plugin", "jax-cuda13-plugin"),
    ),
    "dali": BackendKind(
        "DALI",
        "dali",
        files=("model.dali", "dali.py"),
        extra="dali",
        imports=("nvidia.dali",),
        parameters=("num_threads", "split_along_outer_axis"),
    ),
    "tensorrt": BackendKind(
        "TensorRT",
        "tensorrt",
        files=("model.plan",),
        platforms={"tensorrt_plan": "model.plan"},
        extra="tensorrt",
        imports=("tensorrt",),
        fields=(*_RAGGED, "model_operations", "instance_group.profile"),
        parameters=("execution_context_allocation_strategy",),
    ),
    "fil": BackendKind(
        "XGBoost or LightGBM",
        "trees",
        files=("xgboost.ubj", "xgboost.json", "xgboost.model", "model.txt"),
        extra="trees",
        imports=("xgboost", "lightgbm"),
        parameters=("model_type", "is_classifier", "output_class", "predict_proba", "threshold"),
        gpu_builds=(),
    ),
    "huggingface": BackendKind(
        "transformers",
        "huggingface",
        extra="huggingface",
        imports=("transformers",),
        parameters=(
            *("pooling", "normalize", "max_length", "dtype"),
            *("trust_remote_code", "allow_pickle"),
        ),
        gpu_builds=_TORCH_FOR_GPUS,
    ),
}

PLUG_IN = BackendKind("a plug-in", "plug_in", fields=_RAGGED, parameters=("*",))


def kind_of(backend: str) -> BackendKind:
    return BACKENDS.get(backend, PLUG_IN)
